//! A drawn panel, and the entries of its legend.

use corvid_tasks::chart::Point;
use serde::Serialize;

use super::style::{Style, swatch};

#[derive(Serialize)]
pub struct DrawnPanel {
    pub(super) title: String,
    pub(super) width: f64,
    pub(super) svg: String,
    /// The entries say what the panel's marks stand for.
    #[serde(skip)]
    pub(super) legend: Vec<LegendEntry>,
}

#[derive(Clone, Serialize)]
pub(super) struct LegendEntry {
    pub name: String,
    svg: String,
    /// Of two entries for one name, the one of the earlier kind says more.
    #[serde(skip)]
    pub kind: Symbol,
    #[serde(skip)]
    pub style: Option<Style>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Symbol {
    Line,
    Mark,
    Guide,
}

impl LegendEntry {
    pub fn mark(point: &Point) -> Self {
        let style = Style::of(point.series);
        Self { name: point.who.clone(), svg: style.icon(), kind: Symbol::Mark, style: Some(style) }
    }

    pub fn line(point: &Point) -> Self {
        let style @ Style { colour, dashes, .. } = Style::of(point.series);
        let line =
            format!(r#"<path class="line {colour}" stroke-dasharray="{dashes}" d="M0 6h38"/>"#);
        let svg = swatch(38, &(line + &style.mark(19.0, 6.0, "")));
        Self { name: point.who.clone(), svg, kind: Symbol::Line, style: Some(style) }
    }

    pub fn guide(name: &str, class: &str) -> Self {
        let svg = swatch(20, &format!(r#"<path class="{class}" d="M0 6h20"/>"#));
        Self { name: name.into(), svg, kind: Symbol::Guide, style: None }
    }
}
