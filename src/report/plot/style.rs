//! How a series is told apart: by its shape and its dashes, with colour only as a help.

use corvid_tasks::chart::Series;

const CIRCLE: &str = "M-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0";
const SQUARE: &str = "M-3.5-3.5h7v7h-7z";
const UP: &str = "M0-4.8L4.6 3.5H-4.6z";
const DOWN: &str = "M0 4.8L4.6-3.5H-4.6z";
const PLUS: &str = "M-1.5-4.6h3v3.1h3.1v3H1.5v3.1h-3V1.5h-3.1v-3h3.1z";
const LEFT: &str = "M-4.8 0L3.5 4.6V-4.6z";
const RIGHT: &str = "M4.8 0L-3.5 4.6V-4.6z";
const DIAMOND: &str = "M0-5L4.6 0L0 5L-4.6 0z";

const SHAPES: [&str; 7] = [CIRCLE, SQUARE, UP, DOWN, PLUS, LEFT, RIGHT];
const COLOURS: [&str; 6] = ["c0", "c1", "c2", "c3", "c4", "c5"];
const DASHES: [&str; 5] = ["none", "7 3", "2 2", "8 3 2 3", "4 4"];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Style {
    /// A class of the style sheet.
    pub colour: &'static str,
    pub dashes: &'static str,
    shape: &'static str,
    hollow: bool,
}

impl Style {
    const PEOPLE: Self = Self { colour: "ink", dashes: "none", shape: DIAMOND, hollow: false };

    pub fn of(series: Series) -> Self {
        match series {
            Series::Run(index) => Self::run(index),
            Series::Published(index) => Self::published(index),
            Series::People => Self::PEOPLE,
            Series::Baseline => Self { colour: "grey", hollow: true, ..Self::PEOPLE },
        }
    }

    /// A run's marks are solid and coloured.
    fn run(index: usize) -> Self {
        Self {
            colour: COLOURS[index % COLOURS.len()],
            dashes: DASHES[index % DASHES.len()],
            shape: SHAPES[index % SHAPES.len()],
            hollow: index / SHAPES.len() % 2 == 1,
        }
    }

    /// The marks of a paper's model are hollow and grey.
    fn published(index: usize) -> Self {
        let dashes = DASHES[DASHES.len() - 1 - index % (DASHES.len() - 1)];
        Self { colour: "grey", dashes, shape: SHAPES[index % SHAPES.len()], hollow: true }
    }

    /// Draws the mark with `tip`, which must be escaped already, as its tooltip.
    pub fn mark(self, x: f64, y: f64, tip: &str) -> String {
        let Self { colour, shape, hollow, .. } = self;
        let fill = if hollow { "hollow" } else { "solid" };
        let tip = if tip.is_empty() { String::new() } else { format!("<title>{tip}</title>") };
        format!(
            r#"<path class="{fill} {colour}" transform="translate({x:.1} {y:.1})" d="{shape}">{tip}</path>"#
        )
    }

    pub fn icon(self) -> String {
        swatch(12, &self.mark(6.0, 6.0, ""))
    }
}

/// Draws a series' mark by itself, to stand in a line of text.
pub fn icon(series: Series) -> String {
    Style::of(series).icon()
}

pub fn swatch(width: usize, body: &str) -> String {
    format!(r#"<svg class="icon" width="{width}" height="12" aria-hidden="true">{body}</svg>"#)
}
