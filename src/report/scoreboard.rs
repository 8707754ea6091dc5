//! The top of the page: each task's headline scores, ranked, beside the published ones.

use corvid_tasks::chart::{Axis, Cohort, Measurement, Point, RunResults, Series};
use corvid_tasks::{Direction, Estimator, Measure, Role};
use serde::Serialize;

use super::plot::{IntervalPlot, icon};
use super::reported_run::{ReportedRun, is_random};
use super::task_results::TaskResults;
use crate::table;

#[derive(Serialize)]
pub struct Scoreboard {
    task: String,
    about: &'static str,
    items: String,
    model_written: bool,
    models: String,
    rankings: Vec<Ranking>,
    /// The counts of what the scores leave out, such as skipped items.
    counts: Vec<String>,
}

#[derive(Serialize)]
struct Ranking {
    measure: &'static str,
    lower_is_better: bool,
    chance: Option<String>,
    chance_gauge: String,
    scale: String,
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    is_run: bool,
    /// A run has a rank only among several, and never with random weights.
    rank: Option<usize>,
    icon: String,
    name: String,
    gauge: String,
    value: String,
    interval: Option<String>,
    n: usize,
}

impl Scoreboard {
    pub fn new(results: &TaskResults, runs: &[ReportedRun]) -> Self {
        let (cohort, info) = (&results.cohort, results.cohort.info());
        let random =
            Vec::from_iter(runs.iter().filter(|own| is_random(own.run)).map(|own| own.series));
        // A baseline describes the items and not the model, so it is a row in another ranking.
        let is_baseline = |measure: &Measure| matches!(measure.role, Role::Baseline { .. });
        let headlines = info.measures.iter().filter(|own| own.headline && !is_baseline(own));
        let (counts, scores): (Vec<_>, Vec<_>) =
            headlines.partition(|measure| matches!(measure.estimator, Estimator::Count(_)));
        let counts = counts.into_iter().flat_map(|measure| count(cohort, measure));
        let failures = cohort.runs.iter().filter_map(|RunResults { name, summary, .. }| {
            let (failed, _) = summary.failures.as_ref()?;
            Some(format!("{name}: {failed} of {} had a request fail", summary.trials))
        });
        Self {
            task: info.name.clone(),
            about: info.summary,
            items: results.describe(),
            model_written: results.is_model_written(),
            models: results.models.join("; "),
            rankings: scores
                .into_iter()
                .filter_map(|own| Ranking::new(cohort, own, &random))
                .collect(),
            counts: counts.chain(failures).collect(),
        }
    }
}

fn count(cohort: &Cohort, measure: &Measure) -> Vec<String> {
    Vec::from_iter(cohort.runs.iter().filter_map(|run| {
        let metric = run.summary.metrics.get(measure).filter(|metric| metric.value > 0.0)?;
        Some(format!("{}: {} of {} {}", run.name, metric.value, metric.n, measure.label))
    }))
}

impl Ranking {
    fn new(cohort: &Cohort, measure: &Measure, random: &[Series]) -> Option<Self> {
        let is_random = |run: &RunResults| random.contains(&run.series);
        let lower_is_better = measure.direction() == Some(Direction::LowerIsBetter);
        let merit = |value: f64| if lower_is_better { -value } else { value };
        let mut runs = Vec::from_iter(
            cohort.runs.iter().filter_map(|run| Some((run, run.summary.metrics.get(measure)?))),
        );
        runs.sort_by(|(a, own), (b, other)| {
            let by_merit = merit(other.value).total_cmp(&merit(own.value));
            is_random(a).cmp(&is_random(b)).then(by_merit)
        });

        let references = runs.first()?.1.references.iter();
        let mut others =
            Vec::from_iter(references.map(|own| (cohort.published(measure, own), own.n)));
        others.extend(cohort.baselines(measure));
        others
            .sort_by(|a, b| merit(b.0.measurement.value).total_cmp(&merit(a.0.measurement.value)));

        let measurements = runs.iter().map(|(_, metric)| Measurement::from(*metric));
        let measurements = measurements.chain(others.iter().map(|(point, _)| point.measurement));
        let gauge = IntervalPlot {
            axis: Axis::for_measure(measure, measurements.flat_map(Measurement::extent)),
            guide: measure.chance,
        };
        let ranked = Vec::from_iter(runs.iter().filter(|(run, _)| !is_random(run)));
        let own = runs.iter().map(|(run, metric)| {
            let ahead = ranked.iter().filter(|(_, own)| merit(own.value) > merit(metric.value));
            let rank = (ranked.len() > 1 && !is_random(run)).then(|| ahead.count() + 1);
            let row = Row::new(measure, &gauge, &run.point(Measurement::from(*metric)), metric.n);
            Row { is_run: true, rank, ..row }
        });
        let others = others.iter().map(|(point, n)| Row::new(measure, &gauge, point, *n));
        Some(Self {
            measure: measure.label,
            lower_is_better,
            chance: measure.chance.map(|chance| table::value(measure, chance)),
            chance_gauge: gauge.blank(),
            scale: gauge.scale(),
            rows: own.chain(others).collect(),
        })
    }
}

impl Row {
    fn new(measure: &Measure, gauge: &IntervalPlot, point: &Point, n: usize) -> Self {
        let Point { who, series, measurement: measurement @ Measurement { value, interval } } =
            point;
        let text = |value| table::value(measure, value).replace('-', "−");
        Self {
            is_run: false,
            rank: None,
            icon: icon(*series),
            name: who.clone(),
            gauge: gauge.draw(*series, *measurement, [None; 2]),
            value: text(*value),
            interval: interval.map(|ends| ends.map(text).join(" to ").replace('%', "")),
            n,
        }
    }
}
