//! A comparison's recommendation and tables.

use corvid_tasks::chart::{Axis, Measurement};
use indicatif::HumanCount;
use itertools::Itertools;
use serde::Serialize;

use super::flips::{AllFlips, FlipLink};
use super::plot::{Figure, IntervalPlot, icon};
use super::reported_run::ReportedRun;
use super::task_results::TaskResults;
use super::units::{bytes, rate};
use super::{positions, trade_offs};
use crate::records::comparison::{Comparison, Divergence, Pair, Side, Support, Unit, Verdict};
use crate::table;

#[derive(Serialize)]
pub struct Changes<'a> {
    /// The headings of the columns that some side has a value for.
    headings: Vec<&'static str>,
    sides: Vec<SideRow<'a>>,
    measures: Vec<MeasureRows<'a>>,
    advice: Vec<String>,
    speed_note: Option<String>,
    recommendation: Option<&'a [String]>,
    /// The chart of KL and perplexity against size.
    frontier: Option<Figure>,
    by_position: Option<Figure>,
}

#[derive(Serialize)]
struct SideRow<'a> {
    icon: String,
    name: &'a str,
    cells: Vec<Option<String>>,
    verdicts: Vec<(Verdict, usize)>,
    is_incomplete: bool,
    is_noise_floor: bool,
}

#[derive(Serialize)]
struct MeasureRows<'a> {
    task: &'a str,
    measure: &'a str,
    model_written: bool,
    /// Each measure has a chart of its own, since a mean of unrelated tasks means nothing.
    figure: Option<Figure>,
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
    /// These lead to the trials that were lost, and to those gained.
    links: [Option<FlipLink>; 2],
    pair: &'a Pair,
}

type Column = (&'static str, fn(&Side) -> Option<String>);

const COLUMNS: [Column; 13] = [
    ("Weights", |side| side.weight_bytes.map(bytes)),
    ("KV bytes a token", |side| {
        side.kv_bytes_per_token.map(|own| HumanCount(own as u64).to_string())
    }),
    ("Peak memory", |side| side.peak_bytes.map(bytes)),
    ("GPU memory", |side| side.gpu_peak_bytes.map(bytes)),
    ("Joules a token", |side| side.joules_per_token.map(|joules| format!("{joules:.4}"))),
    ("Tokens/s", |side| side.tokens_per_s.map(rate)),
    ("Speed-up", speed_up),
    ("Same top token", |side| agreement(side.divergence?, Support::Vocabulary)),
    ("Same top choice", |side| agreement(side.divergence?, Support::Choices)),
    ("Mean KL", |side| side.divergence.map(|own| nats(own.kl, Some(own.kl_over)))),
    ("99th-percentile KL", |side| side.divergence.map(|own| nats(own.kl_p99, Some(own.kl_over)))),
    ("Perplexity", |side| side.text.map(|text| format!("{:.3}", text.perplexity))),
    ("KL on the text", |side| side.text?.divergence.map(|own| nats(own.kl, None))),
];

fn speed_up(side: &Side) -> Option<String> {
    let range = side.speed_up_range.filter(|&range| range != [1.0; 2]);
    let range = range.map(|[low, high]| format!(" ({low:.2} to {high:.2})"));
    Some(side.speed_up_text()?.replace('x', "×") + &range.unwrap_or_default())
}

fn agreement(divergence: Divergence, over: Support) -> Option<String> {
    (divergence.kl_over == over).then(|| format!("{:.1}%", 100.0 * divergence.top_agreement))
}

fn nats(kl: f64, over: Option<Support>) -> String {
    table::nats(kl) + if over == Some(Support::Choices) { " (choices)" } else { "" }
}

/// A side of the comparison, with its run.
pub type SideRun<'a> = (&'a Side, &'a ReportedRun<'a>);

impl<'a> Changes<'a> {
    pub fn new(
        comparison: &'a Comparison,
        runs: &'a [ReportedRun],
        results: &[TaskResults],
        flips: &AllFlips,
    ) -> Self {
        let Comparison { sides, pairs, .. } = comparison;
        let side_runs = Vec::from_iter(sides.iter().zip(runs));
        let columns =
            COLUMNS.iter().filter(|(_, cell)| sides.iter().any(|own| cell(own).is_some()));
        let side_rows = side_runs.iter().map(|&(side, run)| SideRow {
            icon: icon(run.series),
            name: &run.name,
            cells: columns.clone().map(|(_, cell)| cell(side)).collect(),
            verdicts: verdicts(comparison.pairs_of(side)),
            is_incomplete: side.is_unfinished || !side.missing.is_empty(),
            is_noise_floor: side.is_noise_floor,
        });

        let results_of = |task: &str| results.iter().find(|own| own.cohort.info().name == task);
        let advice = |pair: &Pair| {
            let (_, run) = side_runs.iter().find(|(side, _)| side.label == pair.other)?;
            Some(format!("{} on {}, {}: {}", run.name, pair.task, pair.measure(), pair.advice()?))
        };
        let mut measures = Vec::new();
        for (task, metric) in pairs.iter().map(|pair| (&pair.task, &pair.metric)).unique() {
            let own = pairs.iter().filter(|pair| (&pair.task, &pair.metric) == (task, metric));
            let own = Vec::from_iter(own);
            let measure = results_of(task).and_then(|own| own.cohort.measure(metric));
            let label = measure.map_or(metric.as_str(), |measure| measure.label);
            measures.push(MeasureRows {
                model_written: results_of(task).is_some_and(TaskResults::is_model_written),
                figure: trade_offs::of_measure(label, measure, &side_runs, &own),
                ..MeasureRows::new(label, &own, &side_runs, flips)
            });
        }
        Self {
            sides: side_rows.collect(),
            headings: columns.map(|(heading, _)| *heading).collect(),
            measures,
            advice: pairs.iter().filter_map(advice).collect(),
            speed_note: comparison.speed_note(),
            recommendation: comparison.recommendation.as_ref().map(|own| &own.text[..]),
            frontier: trade_offs::against_size(&side_runs),
            by_position: positions::kl_by_position(comparison, &side_runs),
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
    fn new(
        measure: &'a str,
        own: &[&'a Pair],
        side_runs: &[SideRun<'a>],
        flips: &AllFlips,
    ) -> Self {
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
            let (index, (_, run)) =
                side_runs.iter().find_position(|(side, _)| side.label == pair.other)?;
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
                links: [true, false].map(|is_loss| flips.link(index, pair, is_loss)),
                pair,
            })
        });
        let (task, scale, rows) = (&own[0].task, gauge.scale(), rows.collect());
        Self { task, measure, model_written: false, figure: None, scale, rows }
    }
}
