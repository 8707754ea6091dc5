//! Drawing a whole chart: its panels, with one legend and one caption.

use corvid_tasks::chart::{Chart, Panel, Plot};
use itertools::Itertools;
use serde::Serialize;

use super::bars::{bars, stacked_bars};
use super::canvas::{NARROW, WIDE};
use super::distribution::{histogram, strips};
use super::heat_map::heat_map;
use super::lines::lines;
use super::panel::{DrawnPanel, LegendEntry};
use super::scatter::share_scatter;

/// A chart as the page's `<figure>` shows it.
#[derive(Serialize)]
pub struct Figure {
    legend: Vec<LegendEntry>,
    panels: Vec<DrawnPanel>,
    caption: String,
}

impl Figure {
    /// Returns `None` if there is no panel.
    pub fn new(panels: Vec<DrawnPanel>, caption: &str) -> Option<Self> {
        let entries = panels.iter().flat_map(|panel| &panel.legend).sorted_by_key(|own| own.kind);
        let legend = entries.unique_by(|entry| (&entry.name, entry.style)).cloned().collect();
        (!panels.is_empty()).then(|| Self { legend, panels, caption: caption.into() })
    }

    pub fn draw(chart: &Chart) -> Option<Self> {
        Self::new(chart.panels.iter().map(draw_panel).collect(), &chart.caption)
    }
}

fn draw_panel(Panel { title, plot, in_legend }: &Panel) -> DrawnPanel {
    let mut drawn = match plot {
        Plot::Bars { axis, groups, chance } => bars(title, axis, groups, *chance),
        Plot::Lines { factor, axis, groups, chance, narrow } => {
            lines(title, factor, axis, groups, *chance, if *narrow { NARROW } else { WIDE })
        }
        Plot::StackedBars { label, parts, rows } => stacked_bars(title, label, parts, rows),
        Plot::Histogram { axis, counted, counts, tallest, chance, series } => {
            histogram(title, axis, counted, counts, *tallest, *chance, *series)
        }
        Plot::Strips { axis, rows } => strips(title, axis, rows),
        Plot::HeatMap { columns, rows } => heat_map(title, columns, rows),
        Plot::Scatter { x_label, y_label, dots } => share_scatter(title, x_label, y_label, dots),
    };
    drawn.legend.retain(|_| *in_legend);
    drawn
}
