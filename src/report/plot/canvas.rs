//! One panel's SVG, and the parts that all kinds of chart share. Its units are CSS pixels.

use crate::text::printable;

use super::panel::{DrawnPanel, LegendEntry};
use super::style::Style;
use corvid_tasks::chart::{Axis, Measurement, Point, Series};

/// A wide panel fits a phone, and three fit side by side on a desktop.
pub const WIDE: f64 = 344.0;
/// Four narrow panels fit side by side.
pub const NARROW: f64 = 254.0;

/// The room under a plot for its ticks and label.
pub const FOOT: f64 = 38.0;

/// Makes any text safe in an element, or in a quoted attribute.
pub fn escape(text: &str) -> String {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")];
    entities.iter().fold(printable(text), |text, (mark, entity)| text.replace(*mark, entity))
}

/// Estimates the width generously, since the font is the reader's.
pub fn text_width(text: &str) -> f64 {
    let width = |letter: char| match letter {
        'i' | 'j' | 'l' | 'f' | 't' | 'r' | ' ' | '.' | ',' | '-' | '\'' => 3.9,
        'm' | 'w' | 'M' | 'W' | '%' => 9.8,
        'A'..='Z' => 7.8,
        '\u{1100}'.. => 11.5,
        _ => 6.5,
    };
    printable(text).chars().map(width).sum()
}

/// Cuts from the middle, since names tend to differ at their ends.
pub fn shorten(text: &str, room: f64) -> String {
    if text_width(text) <= room {
        return text.into();
    }
    let letters = Vec::from_iter(text.chars());
    let cut = |kept: usize| {
        let (start, end) = (&letters[..kept.div_ceil(2)], &letters[letters.len() - kept / 2..]);
        String::from_iter(start.iter().chain(&['…']).chain(end))
    };
    let mut cuts = (0..letters.len().min(60)).rev().map(cut);
    cuts.find(|cut| text_width(cut) <= room).unwrap_or_default()
}

/// The plot's area lies between `left` and `right`, and `top` and `bottom`.
pub struct Canvas {
    pub left: f64,
    pub right: f64,
    pub top: f64,
    pub bottom: f64,
    pub width: f64,
    body: String,
    pub legend: Vec<LegendEntry>,
}

impl Canvas {
    /// Makes a canvas with room on the left for a vertical axis.
    pub fn upright(width: f64, plot_height: f64) -> Self {
        let (body, legend) = Default::default();
        let (left, right, top) = (54.0, width - 16.0, 10.0);
        Self { left, right, top, bottom: top + plot_height, width, body, legend }
    }

    /// Makes a canvas with room on the left for the names of rows.
    pub fn sideways<'a>(names: impl Iterator<Item = &'a String>, plot_height: f64) -> Self {
        let left = names.map(|name| text_width(name)).fold(10.0, f64::max).min(205.0) + 11.0;
        // Long names widen the panel, which then shrinks a little on a phone.
        let width = WIDE.max(left.ceil() + 175.0);
        Self { left, top: 4.0, bottom: 4.0 + plot_height, ..Self::upright(width, 0.0) }
    }

    /// Makes a canvas for rows that have their names above them.
    pub fn full_width(plot_height: f64) -> Self {
        Self { left: 10.0, top: 4.0, bottom: 4.0 + plot_height, ..Self::upright(WIDE, 0.0) }
    }

    pub fn x(&self, axis: &Axis, value: f64) -> f64 {
        self.left + axis.share(value) * (self.right - self.left)
    }

    pub fn y(&self, axis: &Axis, value: f64) -> f64 {
        self.bottom - axis.share(value) * (self.bottom - self.top)
    }

    pub fn push(&mut self, element: String) {
        self.body += &element;
    }

    pub fn segment(&mut self, class: &str, [x1, y1]: [f64; 2], [x2, y2]: [f64; 2]) {
        self.push(format!(r#"<path class="{class}" d="M{x1:.1} {y1:.1}L{x2:.1} {y2:.1}"/>"#));
    }

    pub fn rectangle(&mut self, class: &str, [x, y]: [f64; 2], [width, height]: [f64; 2]) {
        self.push(format!(
            r#"<rect class="{class}" x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}"/>"#
        ));
    }

    /// Writes text that is centred on `y`. The class holds its alignment: `start`, `middle` or
    /// `end`.
    pub fn text(&mut self, class: &str, [x, y]: [f64; 2], text: &str) {
        let (y, text) = (y + 3.8, escape(text));
        self.push(format!(r#"<text class="{class}" x="{x:.1}" y="{y:.1}">{text}</text>"#));
    }

    pub fn row_name(&mut self, y: f64, name: &str) {
        self.push(format!("<g><title>{}</title>", escape(name)));
        self.text("end", [self.left - 9.0, y], &shorten(name, self.left - 10.0));
        self.push("</g>".into());
    }

    pub fn row_heading(&mut self, y: f64, name: &str) {
        self.text("start halo", [self.left + 4.0, y], &shorten(name, self.right - self.left));
    }

    pub fn mark(&mut self, series: Series, [x, y]: [f64; 2], tip: &str) {
        self.push(Style::of(series).mark(x, y, &escape(tip)));
    }

    /// Draws a point on a vertical axis, with its error bar.
    pub fn upright_point(&mut self, axis: &Axis, x: f64, point: &Point) {
        let (style, measurement) = (Style::of(point.series), point.measurement);
        if let Some([low, high]) =
            measurement.interval.map(|ends| ends.map(|end| self.y(axis, end)))
        {
            self.segment(&format!("whisker {}", style.colour), [x, low], [x, high]);
        }
        self.mark(point.series, [x, self.y(axis, measurement.value)], &tip(axis, point));
    }

    pub fn x_axis(&mut self, axis: &Axis) {
        for (value, text) in axis.ticks() {
            let x = self.x(axis, value);
            self.segment("rule", [x, self.top], [x, self.bottom]);
            self.text("soft middle", [x, self.bottom + 11.0], &text);
        }
        self.x_label(&axis.label);
    }

    pub fn x_label(&mut self, label: &str) {
        self.segment("spine", [self.left, self.bottom], [self.right, self.bottom]);
        let middle = (self.left + self.right) / 2.0;
        let label = shorten(label, 2.0 * (self.width - middle));
        self.text("middle", [middle, self.bottom + 27.0], &label);
    }

    pub fn y_axis(&mut self, axis: &Axis) {
        for (value, text) in axis.ticks() {
            let y = self.y(axis, value);
            self.segment("rule", [self.left, y], [self.right, y]);
            self.text("soft end", [self.left - 8.0, y], &text);
        }
        let middle = (self.top + self.bottom) / 2.0;
        self.push(format!(r#"<g transform="translate(7 {middle:.1}) rotate(-90)">"#));
        self.text("middle", [0.0, 0.0], &shorten(&axis.label, self.bottom + 10.0));
        self.push("</g>".into());
    }

    /// Draws a dashed line to read the data against.
    pub fn guide(&mut self, name: &str, from: [f64; 2], to: [f64; 2]) {
        self.segment("chance", from, to);
        self.legend.push(LegendEntry::guide(name, "chance"));
    }

    pub fn finish(self, title: &str, foot: f64) -> DrawnPanel {
        let Self { width, body, bottom, legend, .. } = self;
        let svg = format!(
            r#"<svg viewBox="0 0 {width} {:.0}" role="img" aria-label="{}">{body}</svg>"#,
            bottom + foot,
            escape(title)
        );
        DrawnPanel { title: title.into(), width, svg, legend }
    }
}

pub fn tip(
    axis: &Axis,
    Point { who, measurement: Measurement { value, interval }, .. }: &Point,
) -> String {
    let ends = interval.map(|ends| format!(" ({})", ends.map(|end| axis.text(end)).join(" to ")));
    format!("{who}: {}{}", axis.text(*value), ends.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_name_keeps_both_its_ends() {
        assert_eq!(shorten("SmolLM2-360M-Instruct q4_k_m", 100.0), "SmolLM…q4_k_m");
        assert_eq!(shorten("日本語の名前", 40.0), "日…前");
        assert_eq!(shorten("near", 40.0), "near");
    }
}
