//! Bars that lie on their side, so that their names can be read on a phone.

use super::canvas::{Canvas, FOOT, text_width, tip};
use super::panel::{DrawnPanel, LegendEntry};
use super::style::Style;
use corvid_tasks::chart::{Axis, Group, Point};

const LANE: f64 = 13.0;

/// Each bar has its mark, its interval and its value.
pub fn bars(title: &str, axis: &Axis, groups: &[Group], chance: Option<f64>) -> DrawnPanel {
    let gap = if groups.len() > 12 { 6.0 } else { 12.0 };
    let height = |group: &Group| group.points.len() as f64 * LANE + gap;
    let names = groups.iter().map(|group| &group.name);
    let mut canvas = Canvas::sideways(names, groups.iter().map(height).sum());
    canvas.right = canvas.width - 43.0;
    canvas.x_axis(axis);

    let mut top = canvas.top;
    for group in groups {
        canvas.row_name(top + height(group) / 2.0, &group.name);
        for (lane, point) in group.points.iter().enumerate() {
            bar(&mut canvas, axis, top + gap / 2.0 + (lane as f64 + 0.5) * LANE, point);
        }
        top += height(group);
    }
    if let Some(x) = chance.map(|chance| canvas.x(axis, chance)) {
        canvas.guide("chance", [x, canvas.top], [x, canvas.bottom]);
    }
    canvas.finish(title, FOOT)
}

fn bar(canvas: &mut Canvas, axis: &Axis, y: f64, point: &Point) {
    let (style, measurement) = (Style::of(point.series), point.measurement);
    let [zero, x] = [0.0, measurement.value].map(|value| canvas.x(axis, value));
    let class = format!("tint {}", style.colour);
    canvas.rectangle(&class, [zero.min(x), y - 5.5], [(x - zero).abs(), 11.0]);
    if let Some([low, high]) = measurement.interval.map(|ends| ends.map(|end| canvas.x(axis, end)))
    {
        canvas.segment(&format!("whisker {}", style.colour), [low, y], [high, y]);
    }
    canvas.mark(point.series, [x, y], &tip(axis, point));
    canvas.text("small soft end", [canvas.width - 2.0, y], &axis.text(measurement.value));
    canvas.legend.push(LegendEntry::mark(point));
}

/// A row's shares differ in lightness, which needs no colour vision.
pub fn stacked_bars(
    title: &str,
    label: &str,
    parts: &[&str],
    rows: &[(String, Vec<f64>)],
) -> DrawnPanel {
    const ROW: f64 = 42.0;
    let axis = Axis::percent(label);
    let mut canvas = Canvas::full_width(rows.len() as f64 * ROW);
    canvas.x_axis(&axis);
    for (row, (name, shares)) in rows.iter().enumerate() {
        let (y, mut start) = (canvas.top + (row + 1) as f64 * ROW - 15.0, 0.0);
        canvas.row_heading(y - 19.0, name);
        for (part, share) in shares.iter().enumerate().filter(|(_, share)| **share > 0.0) {
            let [from, to] = [start, start + share].map(|end| canvas.x(&axis, end));
            canvas.rectangle(&format!("part{part}"), [from, y - 10.0], [to - from, 20.0]);
            if to - from >= 7.0 * axis.text(*share).len() as f64 {
                let class = format!("small middle on-part{part}");
                canvas.text(&class, [(from + to) / 2.0, y], &axis.text(*share));
            }
            start += share;
        }
        if start == 0.0 {
            canvas.text("small start", [canvas.left + 4.0, y], &axis.text(0.0));
        }
    }
    let (mut x, y) = (canvas.right, canvas.bottom + FOOT + 8.0);
    for (part, name) in parts.iter().enumerate().rev() {
        x -= text_width(name);
        canvas.text("start", [x, y], name);
        canvas.rectangle(&format!("part{part}"), [x - 17.0, y - 5.0], [13.0, 10.0]);
        x -= 27.0;
    }
    canvas.finish(title, FOOT + 18.0)
}
