//! What each side loses for its size and its speed.

use corvid_tasks::chart::{Axis, Dot, Measurement};
use corvid_tasks::{Direction, Measure, Range};

use super::comparison::SideRun;
use super::plot::{DrawnPanel, Figure, Guides, labelled_scatter};
use super::units::{GIB, MIB};
use crate::records::comparison::{Pair, Side, Support, Unit};

/// On a linear axis, values more than this many times apart would hide the smaller ones.
const LINEAR_SPAN: f64 = 20.0;

const FRONTIER: &str = "The frontier joins the sides that no other beats at their size or less.";

/// Charts KL and perplexity against size. KLs over different things get a panel each.
pub fn against_size(side_runs: &[SideRun]) -> Option<Figure> {
    let base = side_runs.first()?.0;
    let kl_panel = |title: &str, kl: &dyn Fn(&Side) -> Option<f64>| {
        let own = |side: &Side| kl(side).or((side.label == base.label).then_some(0.0));
        loss_panel(title, "Mean KL (nats)", side_runs, &own)
    };
    let on_tasks = |side: &Side, support| {
        side.divergence.filter(|own| own.kl_over == support).map(|own| own.kl)
    };
    let panels = [
        kl_panel("KL on the tasks", &|side| on_tasks(side, Support::Vocabulary)),
        kl_panel("KL over the choices", &|side| on_tasks(side, Support::Choices)),
        kl_panel("KL on the text", &|side| Some(side.text?.divergence?.kl)),
        loss_panel("Perplexity", "Perplexity on the text", side_runs, &|side| {
            side.perplexity_beside(base)
        }),
    ];
    let caption = format!(
        "{FRONTIER} The base has a KL of 0, which a log scale leaves out. A side with other tokens \
         than the base's has no comparable perplexity, and is left out of that chart."
    );
    Figure::new(panels.into_iter().flatten().collect(), &caption)
}

/// Returns `None` unless two sides have both a size and the loss.
fn loss_panel(
    title: &str,
    label: &str,
    side_runs: &[SideRun],
    loss: &dyn Fn(&Side) -> Option<f64>,
) -> Option<DrawnPanel> {
    let exact = |side: &Side| loss(side).filter(|own| own.is_finite()).map(Measurement::exact);
    let (across, mut dots) = by_size(side_runs, &exact);
    if dots.len() < 2 {
        return None;
    }
    let values = Vec::from_iter(dots.iter().map(|dot| dot.point.measurement.value));
    let positive = || values.iter().copied().filter(|&value| value > 0.0);
    let [low, high] = [positive().fold(f64::INFINITY, f64::min), positive().fold(0.0, f64::max)];
    let up = if high > LINEAR_SPAN * low {
        dots.retain(|dot| dot.point.measurement.value > 0.0);
        Axis::logarithmic(&format!("{label}, log scale"), [low, high])
    } else {
        Axis::spanning(label, values)
    };
    let guides = Guides { base: None, frontier: Some(Direction::LowerIsBetter) };
    Some(labelled_scatter(&format!("{title} against size"), &across, &up.precise(), &dots, guides))
}

/// Charts one measure of one task against speed and against size. There is at least one pair.
pub fn of_measure(
    label: &str,
    measure: Option<&Measure>,
    side_runs: &[SideRun],
    pairs: &[&Pair],
) -> Option<Figure> {
    let score = |side: &Side| score(side, pairs, measure.map_or(Range::Fraction, |own| own.range));
    // The margin keeps marks off the frame, and a small gap from filling the chart.
    let extent = side_runs.iter().filter_map(|(side, _)| score(side)).flat_map(Measurement::extent);
    let extent = extent.flat_map(|value| [value - 0.005, value + 0.005]);
    let up = match pairs[0].unit {
        Unit::Share => Axis::spanning(label, extent.map(|end| end.clamp(0.0, 1.0))).in_percent(),
        Unit::Score => Axis::spanning(label, extent),
    };
    let panel = |against: &str, (across, dots): (Axis, Vec<Dot>), frontier| {
        let title = format!("{}, {label} against {against}", pairs[0].task);
        let guides = Guides { base: Some(pairs[0].base_value), frontier };
        (!dots.is_empty()).then(|| labelled_scatter(&title, &across, &up, &dots, guides))
    };
    let by_speed = by_cost("Tokens computed a second", side_runs, &|own| own.tokens_per_s, &score);
    let panels = [
        panel("speed", by_speed, None),
        panel("size", by_size(side_runs, &score), measure.and_then(Measure::direction)),
    ];
    let caption =
        format!("An error bar is the 95% interval of the paired change from the base. {FRONTIER}");
    Figure::new(panels.into_iter().flatten().collect(), &caption)
}

fn score(side: &Side, pairs: &[&Pair], range: Range) -> Option<Measurement> {
    let [lowest, highest] = range.limits();
    let score = match pairs.iter().find(|pair| pair.other == side.label) {
        Some(Pair { base_value, other_value, ci95, .. }) => Measurement {
            value: *other_value,
            interval: ci95.map(|ends| ends.map(|end| (base_value + end).clamp(lowest, highest))),
        },
        None if pairs[0].base == side.label => Measurement::exact(pairs[0].base_value),
        None => return None,
    };
    score.value.is_finite().then_some(score)
}

fn by_size(
    side_runs: &[SideRun],
    value: &dyn Fn(&Side) -> Option<Measurement>,
) -> (Axis, Vec<Dot>) {
    let largest = side_runs.iter().filter_map(|(side, _)| side.weight_bytes).max().unwrap_or(0);
    let (label, unit) =
        if largest as f64 > 2.0 * GIB { ("Weights (GiB)", GIB) } else { ("Weights (MiB)", MIB) };
    by_cost(label, side_runs, &|side| Some(side.weight_bytes? as f64 / unit), value)
}

/// Returns the horizontal axis, and a dot for each side that has both a cost and a value.
fn by_cost(
    label: &str,
    side_runs: &[SideRun],
    cost: &dyn Fn(&Side) -> Option<f64>,
    value: &dyn Fn(&Side) -> Option<Measurement>,
) -> (Axis, Vec<Dot>) {
    let dots = Vec::from_iter(side_runs.iter().filter_map(|(side, run)| {
        Some(Dot { x: cost(side)?, name: String::new(), point: run.point(value(side)?) })
    }));
    (Axis::spanning(label, dots.iter().map(|dot| 1.05 * dot.x).chain([0.0])), dots)
}
