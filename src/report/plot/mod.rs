//! Drawing, as inline SVG. Nothing here knows about tasks, and the page's style sheet holds the
//! colours.

mod axis;
mod bars;
mod canvas;
mod distribution;
mod gauge;
mod grid;
mod lines;
mod look;
mod scatter;

use itertools::Itertools;
use serde::Serialize;

pub use axis::Axis;
pub use bars::{bars, stacks};
pub use canvas::{NARROW, WIDE, escape};
pub use distribution::{histogram, swarms};
pub use gauge::Gauge;
pub use grid::{Cell, grid};
pub use lines::lines;
pub use look::Look;
pub use scatter::{Dot, labelled_scatter, share_scatter};

/// A value, with the ends of its error bar.
#[derive(Clone, Copy)]
pub struct Reading {
    pub value: f64,
    pub interval: Option<[f64; 2]>,
}

impl Reading {
    pub fn exact(value: f64) -> Self {
        Self { value, interval: None }
    }

    /// All that an axis must span to show it.
    pub fn reach(self) -> impl Iterator<Item = f64> {
        self.interval.into_iter().flatten().chain([self.value])
    }
}

#[derive(Clone)]
pub struct Point {
    pub who: String,
    pub look: Look,
    pub reading: Reading,
}

/// The points at one level of a factor.
pub struct Group {
    pub name: String,
    pub points: Vec<Point>,
}

#[derive(Serialize)]
pub struct Panel {
    title: String,
    width: f64,
    svg: String,
    /// What its marks stand for, unless it labels them itself.
    #[serde(skip)]
    legend: Vec<LegendEntry>,
}

#[derive(Clone, Serialize)]
pub struct LegendEntry {
    name: String,
    svg: String,
    /// Of two entries for one name, the earlier kind says more.
    #[serde(skip)]
    kind: Symbol,
    #[serde(skip)]
    look: Option<Look>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Symbol {
    Line,
    Mark,
    Guide,
}

/// One legend for all the panels.
pub fn legend(panels: &[Panel]) -> Vec<LegendEntry> {
    let mut entries = Vec::from_iter(panels.iter().flat_map(|panel| &panel.legend));
    entries.sort_by_key(|entry| entry.kind);
    entries.into_iter().unique_by(|entry| (&entry.name, entry.look)).cloned().collect()
}

impl Panel {
    pub fn without_legend(self) -> Self {
        Self { legend: Vec::new(), ..self }
    }
}
