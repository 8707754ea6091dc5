//! Points between two axes.

use corvid_tasks::Direction;
use itertools::Itertools;

use super::canvas::{Canvas, FOOT, WIDE, shorten, text_width};
use super::panel::{DrawnPanel, LegendEntry};
use corvid_tasks::chart::{Axis, Dot, Point};

/// Plots two shares, with the line on which they are equal.
pub fn share_scatter(title: &str, across: &str, up: &str, dots: &[Dot]) -> DrawnPanel {
    let [across, up] = [across, up].map(Axis::percent);
    let mut canvas = Canvas::upright(WIDE, 230.0);
    canvas.right = canvas.left + 230.0;
    canvas.y_axis(&up);
    canvas.x_axis(&across);
    canvas.segment("diagonal", [canvas.left, canvas.bottom], [canvas.right, canvas.top]);
    for Dot { x, name, point: Point { who, series, measurement } } in dots.iter().rev() {
        let (own, other) = (up.text(measurement.value), across.text(*x));
        let place = [canvas.x(&across, *x), canvas.y(&up, measurement.value)];
        canvas.mark(*series, place, &format!("{name}: {who} {own}, against {other}"));
    }
    canvas.legend.extend(dots.iter().map(|dot| LegendEntry::mark(&dot.point)));
    canvas.finish(title, FOOT)
}

/// The lines to read a scatter against.
pub struct Guides {
    /// The base's score.
    pub base: Option<f64>,
    /// The better end of the vertical axis. Less is better on the horizontal one.
    pub frontier: Option<Direction>,
}

/// Plots a few points, each named where there is room beside it.
pub fn labelled_scatter(
    title: &str,
    across: &Axis,
    up: &Axis,
    dots: &[Dot],
    Guides { base, frontier }: Guides,
) -> DrawnPanel {
    let mut canvas = Canvas::upright(WIDE, 190.0);
    canvas.y_axis(up);
    canvas.x_axis(across);
    if let Some(y) = base.map(|base| canvas.y(up, base)) {
        canvas.guide("the base's score", [canvas.left, y], [canvas.right, y]);
    }
    let place = |dot: &Dot| [canvas.x(across, dot.x), canvas.y(up, dot.point.measurement.value)];
    let places = Vec::from_iter(dots.iter().map(place));
    let best = frontier.map(|better| undominated(dots, better)).unwrap_or_default();
    if best.len() > 1 {
        let corners = best.into_iter().map(place).map(|[x, y]| format!("{x:.1},{y:.1}")).join(" ");
        canvas.push(format!(r#"<polyline class="frontier" points="{corners}"/>"#));
        canvas.legend.push(LegendEntry::guide("frontier", "frontier"));
    }
    let mut taken = Vec::from_iter(places.iter().map(|&centre| BoundingBox { centre, width: 7.0 }));
    for (Dot { point, .. }, [x, y]) in dots.iter().zip(places) {
        canvas.upright_point(up, x, point);
        canvas.legend.push(LegendEntry::mark(point));

        let name = shorten(&point.who, 150.0);
        let width = text_width(&name);
        let spots = [-9.0, 9.0, -20.0, 20.0].into_iter().flat_map(|rise| {
            [1.0, -1.0].map(|side| BoundingBox {
                centre: [x + side * (4.0 + width / 2.0), y + rise],
                width,
            })
        });
        let mut free = spots.filter(|spot| {
            let [x, y] = spot.centre;
            (canvas.left..WIDE - width).contains(&(x - width / 2.0))
                && (5.0..canvas.bottom - 4.0).contains(&y)
                && !taken.iter().any(|other| spot.overlaps(other))
        });
        if let Some(spot) = free.next() {
            canvas.text("middle halo", spot.centre, &name);
            taken.push(spot);
        }
    }
    canvas.finish(title, FOOT)
}

/// Returns the dots that are better than all those to their left, from left to right.
fn undominated(dots: &[Dot], better: Direction) -> Vec<&Dot> {
    let sign = if better == Direction::LowerIsBetter { 1.0 } else { -1.0 };
    let loss = |dot: &Dot| sign * dot.point.measurement.value;
    let in_order =
        dots.iter().sorted_by(|a, b| a.x.total_cmp(&b.x).then(loss(a).total_cmp(&loss(b))));
    let mut best = Vec::<&Dot>::new();
    for dot in in_order {
        if best.last().is_none_or(|last| loss(dot) < loss(last)) {
            best.push(dot);
        }
    }
    best
}

/// The room that a mark or a line of text takes.
struct BoundingBox {
    centre: [f64; 2],
    width: f64,
}

impl BoundingBox {
    fn overlaps(&self, other: &Self) -> bool {
        (self.centre[0] - other.centre[0]).abs() < (self.width + other.width) / 2.0
            && (self.centre[1] - other.centre[1]).abs() < 11.0
    }
}

#[cfg(test)]
mod tests {
    use corvid_tasks::chart::{Measurement, Series};

    use super::*;

    #[test]
    fn the_frontier_leaves_out_what_a_side_no_larger_beats() {
        let dots =
            [(4.0, 0.0), (2.0, 0.5), (1.0, 0.4), (3.0, 0.2), (3.0, 0.1)].map(|(x, value)| {
                let measurement = Measurement::exact(value);
                let point = Point { who: String::new(), series: Series::Run(0), measurement };
                Dot { x, name: String::new(), point }
            });
        let values = |better| {
            Vec::from_iter(undominated(&dots, better).iter().map(|own| own.point.measurement.value))
        };
        assert_eq!(values(Direction::LowerIsBetter), [0.4, 0.1, 0.0]);
        assert_eq!(values(Direction::HigherIsBetter), [0.4, 0.5]);
    }
}
