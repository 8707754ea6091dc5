//! How each side's KL on the text changes along a window.

use corvid_tasks::chart::{Axis, Chart, Group, Measurement, Panel, Plot};

use super::comparison::SideRun;
use super::plot::Figure;
use crate::records::comparison::Comparison;

pub fn kl_by_position(comparison: &Comparison, side_runs: &[SideRun]) -> Option<Figure> {
    let groups = Vec::from_iter(comparison.band_starts().map(|first| {
        let points = side_runs
            .iter()
            .filter_map(|(side, run)| Some(run.point(Measurement::exact(side.kl_from(first)?))));
        Group { name: first.to_string(), points: points.collect() }
    }));
    let kls = groups.iter().flat_map(|group| &group.points).map(|point| point.measurement.value);
    let axis = Axis::spanning("Mean KL (nats)", kls.chain([0.0])).precise();
    let factor = "First position of the band".into();
    let panel = (!groups.is_empty()).then(|| {
        let plot = Plot::Lines { factor, axis, groups, chance: None, narrow: false };
        Panel::new("KL on the text by position", plot)
    });
    let caption = "A token's position is the length of its context. Each band reaches to the next, \
        and the last is the second half of the window, on which the text is scored.";
    Figure::draw(&Chart::new(panel, caption))
}
