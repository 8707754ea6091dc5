//! The kinds of chart, and the values that they show.

use super::axis::Axis;
use crate::Metric;

/// Panels that share a legend and a caption. The report leaves out a chart with no panel.
pub struct Chart {
    pub panels: Vec<Panel>,
    pub caption: String,
}

impl Chart {
    pub fn new(panels: impl IntoIterator<Item = Panel>, caption: &str) -> Self {
        Self { panels: panels.into_iter().collect(), caption: caption.into() }
    }
}

pub struct Panel {
    pub title: String,
    pub plot: Plot,
    /// A panel that names its own series stays out of the chart's legend.
    pub in_legend: bool,
}

impl Panel {
    pub fn new(title: impl Into<String>, plot: Plot) -> Self {
        Self { title: title.into(), plot, in_legend: true }
    }

    pub fn without_legend(self) -> Self {
        Self { in_legend: false, ..self }
    }
}

pub enum Plot {
    /// Horizontal bars, with one bar for each point of each group.
    Bars { axis: Axis, groups: Vec<Group>, chance: Option<f64> },
    /// One line for each series over the levels of an ordered factor. Four `narrow` panels fit side
    /// by side, and three of the others do.
    Lines { factor: String, axis: Axis, groups: Vec<Group>, chance: Option<f64>, narrow: bool },
    /// Named rows of a share for each of up to three parts. They add up to one at most.
    StackedBars { label: String, parts: &'static [&'static str], rows: Vec<(String, Vec<f64>)> },
    /// Counts in bins that divide `axis` evenly. Panels with the same `tallest` share a scale.
    Histogram {
        axis: Axis,
        counted: String,
        counts: Vec<f64>,
        tallest: f64,
        chance: f64,
        series: Series,
    },
    /// One row of jittered values for each point, which marks their mean.
    Strips { axis: Axis, rows: Vec<(Point, Vec<f64>)> },
    /// Named rows of shaded cells.
    HeatMap { columns: Vec<String>, rows: Vec<(String, Vec<Cell>)> },
    /// One share against another, with the diagonal on which they are equal.
    Scatter { x_label: String, y_label: String, dots: Vec<Dot> },
}

/// Whose values a point shows. The report gives each series its own mark.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Series {
    /// The run, or the variant, with this index.
    Run(usize),
    /// The paper's model with this index.
    Published(usize),
    People,
    /// A rule that needs no model.
    Baseline,
}

/// A value, with the ends of its error bar.
#[derive(Debug, Clone, Copy)]
pub struct Measurement {
    pub value: f64,
    pub interval: Option<[f64; 2]>,
}

impl Measurement {
    pub fn exact(value: f64) -> Self {
        Self { value, interval: None }
    }

    /// Returns all the values that an axis must span to show this one.
    pub fn extent(self) -> impl Iterator<Item = f64> {
        self.interval.into_iter().flatten().chain([self.value])
    }
}

impl From<&Metric> for Measurement {
    fn from(metric: &Metric) -> Self {
        Self { value: metric.value, interval: metric.ci95 }
    }
}

#[derive(Debug, Clone)]
pub struct Point {
    /// The name of the series.
    pub who: String,
    pub series: Series,
    pub measurement: Measurement,
}

/// The points at one level of a factor.
pub struct Group {
    pub name: String,
    pub points: Vec<Point>,
}

/// One point of a scatter plot, which gives the height.
pub struct Dot {
    pub x: f64,
    /// The name of what was measured, if the dots differ in that.
    pub name: String,
    pub point: Point,
}

/// One cell of a heat map.
pub struct Cell {
    pub text: String,
    /// The shade, from -1 to 1.
    pub heat: f64,
}
