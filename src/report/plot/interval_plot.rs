//! One measurement in a table's cell. It is placed in percent, so it stretches with its column.

use super::style::Style;
use corvid_tasks::chart::{Axis, Measurement, Series};

pub struct IntervalPlot {
    pub axis: Axis,
    /// The value that is drawn as a dashed line: chance, or no change.
    pub guide: Option<f64>,
}

impl IntervalPlot {
    /// `band` is shaded, and `outer` is a second, wider interval.
    pub fn draw(
        &self,
        series: Series,
        measurement: Measurement,
        [band, outer]: [Option<[f64; 2]>; 2],
    ) -> String {
        let style = Style::of(series);
        let level = |class: &str, ends: [f64; 2]| {
            let ([from, to], colour) = (ends.map(|end| self.x(end)), style.colour);
            format!(r#"<line class="{class} {colour}" x1="{from}" x2="{to}" y1="50%" y2="50%"/>"#)
        };
        let mut body = self.rules();
        body.extend(band.map(|[low, high]| {
            let (x, width) = (self.x(low), 100.0 * (self.axis.share(high) - self.axis.share(low)));
            format!(
                r#"<rect class="tint grey" x="{x}" width="{:.1}%" height="100%"/>"#,
                width.abs()
            )
        }));
        body.extend(outer.map(|ends| level("whisker", ends)));
        body.extend(measurement.interval.map(|ends| level("whisker bold", ends)));
        let (x, mark) = (self.x(measurement.value), style.mark(0.0, 0.0, ""));
        wrap(&format!(r#"{body}<svg x="{x}" y="50%">{mark}</svg>"#))
    }

    pub fn blank(&self) -> String {
        wrap(&self.rules())
    }

    /// Draws the scale for the column's heading. It may be narrow, so only the two ends and zero
    /// are written.
    pub fn scale(&self) -> String {
        let ticks = self.axis.ticks();
        let written = ticks
            .iter()
            .enumerate()
            .filter(|&(index, &(value, _))| index == 0 || index + 1 == ticks.len() || value == 0.0);
        wrap(&String::from_iter(written.map(|(_, (value, text))| {
            format!(
                r#"<text class="small soft middle" x="{}" y="15">{text}</text>"#,
                self.x(*value)
            )
        })))
    }

    fn rules(&self) -> String {
        let ticks = self.axis.ticks().into_iter().map(|(value, _)| ("rule", value));
        let rules = ticks.chain(self.guide.map(|value| ("chance", value)));
        String::from_iter(rules.map(|(class, value)| {
            format!(r#"<line class="{class}" x1="{0}" x2="{0}" y2="100%"/>"#, self.x(value))
        }))
    }

    fn x(&self, value: f64) -> String {
        format!("{:.1}%", 100.0 * self.axis.share(value))
    }
}

fn wrap(body: &str) -> String {
    format!(r#"<svg class="gauge" aria-hidden="true">{body}</svg>"#)
}
