//! Points between two axes.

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

/// Plots a few points, each named where there is room beside it.
pub fn labelled_scatter(
    title: &str,
    across: &Axis,
    up: &Axis,
    dots: &[Dot],
    base: Option<f64>,
) -> DrawnPanel {
    let mut canvas = Canvas::upright(WIDE, 190.0);
    canvas.y_axis(up);
    canvas.x_axis(across);
    if let Some(y) = base.map(|base| canvas.y(up, base)) {
        canvas.guide("the base's score", [canvas.left, y], [canvas.right, y]);
    }
    let place = |dot: &Dot| [canvas.x(across, dot.x), canvas.y(up, dot.point.measurement.value)];
    let places = Vec::from_iter(dots.iter().map(place));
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
