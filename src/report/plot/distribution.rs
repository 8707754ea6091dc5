//! Charts of how values spread.

use super::canvas::{Canvas, FOOT, WIDE, tip};
use super::panel::DrawnPanel;
use super::style::Style;
use corvid_tasks::chart::{Axis, Point, Series};

/// The bins divide the axis evenly. Histograms with the same `tallest` have the same scale.
pub fn histogram(
    title: &str,
    across: &Axis,
    counted: &str,
    counts: &[f64],
    tallest: f64,
    chance: f64,
    series: Series,
) -> DrawnPanel {
    // From 3 up, the ticks are whole numbers.
    let up = Axis::spanning(counted, [0.0, tallest.max(3.0)]);
    let mut canvas = Canvas::upright(WIDE, 84.0);
    canvas.y_axis(&up);
    canvas.x_axis(across);
    let width = (canvas.right - canvas.left) / counts.len() as f64;
    for (bin, &count) in counts.iter().enumerate().filter(|(_, count)| **count > 0.0) {
        let corner = [canvas.left + bin as f64 * width, canvas.y(&up, count)];
        let size = [width, canvas.bottom - corner[1]];
        canvas.rectangle(&format!("solid {}", Style::of(series).colour), corner, size);
    }
    let x = canvas.x(across, chance);
    canvas.guide("chance", [x, canvas.top], [x, canvas.bottom]);
    canvas.finish(title, FOOT)
}

/// Draws every value as a jittered dot, in one row for each point, which marks their mean.
pub fn strips(title: &str, axis: &Axis, rows: &[(Point, Vec<f64>)]) -> DrawnPanel {
    const ROW: f64 = 72.0;
    /// More dots would only make a blot, and a large file.
    const MOST_DOTS: usize = 2000;
    const SPREAD: f64 = 44.0;
    let mut canvas = Canvas::full_width(rows.len() as f64 * ROW);
    canvas.x_axis(axis);
    for (row, (mean, values)) in rows.iter().enumerate() {
        let y = canvas.top + (row + 1) as f64 * ROW - SPREAD / 2.0 - 7.0;
        canvas.row_heading(y - SPREAD / 2.0 - 13.0, &mean.who);
        let shown = values.iter().step_by(values.len().div_ceil(MOST_DOTS).max(1));
        let dots = String::from_iter(shown.enumerate().map(|(index, &value)| {
            // Multiples of these two fill a square evenly, and draw the same chart every time.
            let [dx, dy] =
                [0.754_877_67, 0.569_840_29].map(|step| (step * index as f64 + 0.5) % 1.0 - 0.5);
            format!("M{:.1} {:.1}h0", canvas.x(axis, value) + 14.0 * dx, y + SPREAD * dy)
        }));
        let size = if values.len() > 300 { 1.6 } else { 3.2 };
        let colour = Style::of(mean.series).colour;
        canvas.push(format!(r#"<path class="dots {colour}" stroke-width="{size}" d="{dots}"/>"#));
        let x = canvas.x(axis, mean.measurement.value);
        canvas.segment("mean", [x, y - SPREAD / 2.0], [x, y + SPREAD / 2.0]);
        canvas.mark(mean.series, [x, y], &tip(axis, mean));
    }
    canvas.finish(title, FOOT)
}
