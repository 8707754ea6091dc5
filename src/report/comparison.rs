//! A comparison's tables, and its charts of score against speed and size.

use corvid_tasks::chart::{Axis, Dot, Measurement};
use corvid_tasks::{Direction, Range};
use itertools::Itertools;
use serde::Serialize;

use super::plot::{DrawnPanel, Figure, IntervalPlot, icon, labelled_scatter};
use super::reported_run::ReportedRun;
use super::task_results::TaskResults;
use super::units::{GIB, MIB, bytes, rate};
use crate::records::comparison::{Comparison, Divergence, Pair, Side, Support, Unit, Verdict};

#[derive(Serialize)]
pub struct Changes<'a> {
    /// The headings of the columns that some side has a value for.
    headings: Vec<&'static str>,
    sides: Vec<SideRow<'a>>,
    measures: Vec<MeasureRows<'a>>,
    advice: Vec<String>,
    speed_note: Option<String>,
    /// The first figure sums up the others.
    figures: Vec<Figure>,
}

#[derive(Serialize)]
struct SideRow<'a> {
    icon: String,
    name: &'a str,
    cells: Vec<Option<String>>,
    verdicts: Vec<(Verdict, usize)>,
}

#[derive(Serialize)]
struct MeasureRows<'a> {
    task: &'a str,
    measure: &'a str,
    scale: String,
    rows: Vec<PairRow<'a>>,
}

#[derive(Serialize)]
struct PairRow<'a> {
    icon: String,
    name: &'a str,
    base: String,
    other: String,
    delta: String,
    interval: Option<String>,
    gauge: String,
    kl: Option<String>,
    pair: &'a Pair,
}

type Column = (&'static str, fn(&Side) -> Option<String>);

const COLUMNS: [Column; 12] = [
    ("Weights", |side| side.weight_bytes.map(bytes)),
    ("Peak memory", |side| side.peak_bytes.map(bytes)),
    ("GPU memory", |side| side.gpu_peak_bytes.map(bytes)),
    ("Joules a token", |side| side.joules_per_token.map(|joules| format!("{joules:.4}"))),
    ("Tokens/s", |side| side.tokens_per_s.map(rate)),
    ("Speed-up", |side| Some(side.speed_up_text()?.replace('x', "×"))),
    ("Same top token", |side| agreement(side.divergence?, Support::Vocabulary)),
    ("Same top choice", |side| agreement(side.divergence?, Support::Choices)),
    ("Mean KL", |side| side.divergence.map(|own| nats(own.kl, Some(own.kl_over)))),
    ("99th-percentile KL", |side| side.divergence.map(|own| nats(own.kl_p99, Some(own.kl_over)))),
    ("Perplexity", |side| side.text.map(|text| format!("{:.3}", text.perplexity))),
    ("KL on the text", |side| side.text?.divergence.map(|own| nats(own.kl, None))),
];

fn agreement(divergence: Divergence, over: Support) -> Option<String> {
    (divergence.kl_over == over).then(|| format!("{:.1}%", 100.0 * divergence.top_agreement))
}

fn nats(kl: f64, over: Option<Support>) -> String {
    format!("{kl:.4}{}", if over == Some(Support::Choices) { " (choices)" } else { "" })
}

/// A side of the comparison, with its run.
type SideRun<'a> = (&'a Side, &'a ReportedRun<'a>);

impl<'a> Changes<'a> {
    pub fn new(
        comparison: &'a Comparison,
        runs: &'a [ReportedRun],
        results: &[TaskResults],
    ) -> Self {
        let Comparison { sides, pairs, .. } = comparison;
        let side_runs = Vec::from_iter(sides.iter().zip(runs));
        let columns =
            COLUMNS.iter().filter(|(_, cell)| sides.iter().any(|own| cell(own).is_some()));
        let side_rows = side_runs.iter().map(|&(side, run)| SideRow {
            icon: icon(run.series),
            name: &run.name,
            cells: columns.clone().map(|(_, cell)| cell(side)).collect(),
            verdicts: verdicts(pairs.iter().filter(|pair| pair.other == side.label)),
        });

        let measure_of = |pair: &Pair| {
            let own = results.iter().find(|own| own.cohort.info().name == pair.task)?;
            own.cohort.measure(&pair.metric)
        };
        let advice = |pair: &Pair| {
            let (_, run) = side_runs.iter().find(|(side, _)| side.label == pair.other)?;
            Some(format!("{} on {}, {}: {}", run.name, pair.task, pair.measure(), pair.advice()?))
        };
        let (mut measures, mut figures) = (Vec::new(), Vec::new());
        for (task, metric) in pairs.iter().map(|pair| (&pair.task, &pair.metric)).unique() {
            let own = pairs.iter().filter(|pair| (&pair.task, &pair.metric) == (task, metric));
            let own = Vec::from_iter(own);
            let measure = measure_of(own[0]).map_or(metric.as_str(), |measure| measure.label);
            measures.push(MeasureRows::new(measure, &own, &side_runs));
            let range = measure_of(own[0]).map_or(Range::Fraction, |measure| measure.range);
            figures.extend(Figure::new(
                trade_offs(&format!("{task}, {measure}"), measure, range, &side_runs, &own),
                "An error bar is the 95% interval of the paired change from the base.",
            ));
        }
        let accuracies = Vec::from_iter(pairs.iter().filter(|pair| {
            pair.ci95.is_some()
                && pair.unit == Unit::Share
                && measure_of(pair).and_then(|own| own.direction())
                    == Some(Direction::HigherIsBetter)
        }));
        let count = accuracies.iter().unique_by(|pair| (&pair.task, &pair.metric)).count();
        if count > 1 {
            let panels =
                trade_offs("Mean accuracy", "Accuracy", Range::Fraction, &side_runs, &accuracies);
            let caption = format!(
                "The mean of the {count} accuracies above that have an interval, each weighed by \
                 its n. Error bars are a 95% interval of the change from the base, which errs on \
                 the wide side."
            );
            figures.splice(..0, Figure::new(panels, &caption));
        }
        Self {
            sides: side_rows.collect(),
            headings: columns.map(|(heading, _)| *heading).collect(),
            measures,
            advice: pairs.iter().filter_map(advice).collect(),
            speed_note: comparison.speed_note(),
            figures,
        }
    }
}

fn verdicts<'a>(pairs: impl Iterator<Item = &'a Pair> + Clone) -> Vec<(Verdict, usize)> {
    let all = [Verdict::Worse, Verdict::Better, Verdict::Same, Verdict::Inconclusive];
    let counts = all.map(|own| (own, pairs.clone().filter(|pair| pair.verdict == own).count()));
    counts.into_iter().filter(|(_, count)| *count > 0).collect()
}

impl<'a> MeasureRows<'a> {
    /// Takes the pairs of one measure, of which there is at least one.
    fn new(measure: &'a str, own: &[&'a Pair], side_runs: &[SideRun<'a>]) -> Self {
        let unit = own[0].unit;
        let extent = own.iter().flat_map(|pair| {
            let ends = [pair.ci95, pair.verdict_interval].into_iter().flatten().flatten();
            ends.chain([pair.delta, pair.margin])
        });
        let extent = extent.map(f64::abs).fold(0.01, f64::max);
        let scale = if unit == Unit::Share { 100.0 } else { 1.0 };
        let gauge = IntervalPlot {
            axis: Axis::spanning("", [-extent * scale, extent * scale]),
            guide: Some(0.0),
        };
        let (places, sign) = if unit == Unit::Share { (1, "%") } else { (2, "") };
        let level = |value: f64| format!("{:.places$}{sign}", scale * value).replace('-', "−");
        let change = |value: f64| format!("{:+.places$}", scale * value).replace('-', "−");
        let scaled = |ends: Option<[f64; 2]>| ends.map(|ends| ends.map(|end| scale * end));

        let rows = own.iter().filter_map(|&pair| {
            let (_, run) = side_runs.iter().find(|(side, _)| side.label == pair.other)?;
            let measurement =
                Measurement { value: scale * pair.delta, interval: scaled(pair.ci95) };
            let behind = [Some([-pair.margin, pair.margin]), pair.verdict_interval].map(scaled);
            Some(PairRow {
                icon: icon(run.series),
                name: &run.name,
                base: level(pair.base_value),
                other: level(pair.other_value),
                delta: change(pair.delta),
                interval: pair.verdict_interval.map(|ends| ends.map(change).join(" to ")),
                gauge: gauge.draw(run.series, measurement, behind),
                kl: pair.kl.map(|kl| nats(kl, pair.kl_over)),
                pair,
            })
        });
        Self { task: &own[0].task, measure, scale: gauge.scale(), rows: rows.collect() }
    }
}

/// Plots each side's mean score over the pairs, against its speed and against its size.
fn trade_offs(
    title: &str,
    label: &str,
    range: Range,
    side_runs: &[SideRun],
    pairs: &[&Pair],
) -> Vec<DrawnPanel> {
    let measurements = Vec::from_iter(side_runs.iter().map(|(side, _)| score(side, pairs, range)));
    // The margin keeps marks off the frame, and a small gap from filling the chart.
    let extent = measurements.iter().flatten().flat_map(|measurement| measurement.extent());
    let extent = extent.flat_map(|value| [value - 0.005, value + 0.005]);
    let up = match pairs[0].unit {
        Unit::Share => Axis::spanning(label, extent.map(|end| end.clamp(0.0, 1.0))).in_percent(),
        Unit::Score => Axis::spanning(label, extent),
    };
    let base = measurements.first().copied().flatten().map(|measurement| measurement.value);
    let is_large = side_runs
        .iter()
        .any(|(side, _)| side.weight_bytes.is_some_and(|own| own as f64 > 2.0 * GIB));
    let (size_label, size_unit) =
        if is_large { ("Weights (GiB)", GIB) } else { ("Weights (MiB)", MIB) };

    let panel = |against: &str, label: &str, cost: &dyn Fn(&Side) -> Option<f64>| {
        let dots = Vec::from_iter(side_runs.iter().zip(&measurements).filter_map(
            |((side, run), measurement)| {
                Some(Dot { x: cost(side)?, name: String::new(), point: run.point((*measurement)?) })
            },
        ));
        let across = Axis::spanning(label, dots.iter().map(|dot| 1.05 * dot.x).chain([0.0]));
        let title = format!("{title} against {against}");
        (!dots.is_empty()).then(|| labelled_scatter(&title, &across, &up, &dots, base))
    };
    let speed = panel("speed", "Tokens computed a second", &|side| side.tokens_per_s);
    let size = panel("size", size_label, &|side| Some(side.weight_bytes? as f64 / size_unit));
    speed.into_iter().chain(size).collect()
}

/// Returns the mean over the pairs' measures, each weighed by its `n`. The intervals' ends are
/// averaged too, which errs on the wide side however the measures are correlated. It returns `None`
/// for a side that lacks one of them, whose mean would be of other things.
fn score(side: &Side, pairs: &[&Pair], range: Range) -> Option<Measurement> {
    let [lowest, highest] = range.limits();
    let (mut mean, mut total) = (Measurement { value: 0.0, interval: Some([0.0; 2]) }, 0.0);
    for measure in pairs.iter().map(|pair| (&pair.task, &pair.metric)).unique() {
        let mut own = pairs.iter().filter(|pair| (&pair.task, &pair.metric) == measure).peekable();
        let first = *own.peek()?;
        let Measurement { value, interval } = match own.find(|pair| pair.other == side.label) {
            Some(Pair { base_value, other_value, ci95, .. }) => Measurement {
                value: *other_value,
                interval: ci95
                    .map(|ends| ends.map(|end| (base_value + end).clamp(lowest, highest))),
            },
            None if first.base == side.label => Measurement::exact(first.base_value),
            None => return None,
        };
        total += first.n as f64;
        let blend = |mean: f64, new: f64| mean + (new - mean) * first.n as f64 / total;
        mean.value = blend(mean.value, value);
        let both = mean.interval.zip(interval);
        mean.interval = both.map(|(mean, new)| [0, 1].map(|end| blend(mean[end], new[end])));
    }
    mean.value.is_finite().then_some(mean)
}
