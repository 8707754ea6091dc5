//! Lines over the levels of an ordered factor.

use itertools::Itertools;

use super::canvas::{Canvas, FOOT};
use super::panel::{DrawnPanel, LegendEntry};
use super::style::Style;
use corvid_tasks::chart::{Axis, Group};

pub fn lines(
    title: &str,
    factor: &str,
    axis: &Axis,
    groups: &[Group],
    chance: Option<f64>,
    width: f64,
) -> DrawnPanel {
    let mut canvas = Canvas::upright(width, 0.67 * width);
    canvas.y_axis(axis);
    canvas.x_label(factor);
    let (left, slot) = (canvas.left, (canvas.right - canvas.left) / groups.len() as f64);
    let centre = |place: usize| left + (place as f64 + 0.5) * slot;
    for (place, group) in groups.iter().enumerate() {
        canvas.text("soft middle", [centre(place), canvas.bottom + 11.0], &group.name);
    }

    let points = groups
        .iter()
        .enumerate()
        .flat_map(|(place, group)| group.points.iter().map(move |point| (centre(place), point)));
    canvas.legend.extend(points.clone().map(|(_, point)| LegendEntry::line(point)));
    if let Some(y) = chance.map(|chance| canvas.y(axis, chance)) {
        canvas.guide("chance", [canvas.left, y], [canvas.right, y]);
    }
    let series =
        Vec::from_iter(points.clone().map(|(_, point)| (&point.who, point.series)).unique());
    // The series stand side by side, so that no error bar hides another. The first is drawn last,
    // on top.
    let stride = (0.5 * slot / series.len() as f64).min(6.0);
    for (index, &(who, own_series)) in series.iter().enumerate().rev() {
        let style = Style::of(own_series);
        let shift = (index as f64 - (series.len() - 1) as f64 / 2.0) * stride;
        let own =
            points.clone().filter(|(_, point)| point.who == *who && point.series == own_series);
        let corners = String::from_iter(own.clone().map(|(x, point)| {
            format!("{:.1},{:.1} ", x + shift, canvas.y(axis, point.measurement.value))
        }));
        canvas.push(format!(
            r#"<polyline class="line {}" stroke-dasharray="{}" points="{corners}"/>"#,
            style.colour, style.dashes
        ));
        own.for_each(|(x, point)| canvas.upright_point(axis, x + shift, point));
    }
    canvas.finish(title, FOOT)
}
