//! The top of the page: each task's headline scores, ranked, beside the published ones.

use corvid_tasks::{Estimator, Measure, Source};
use serde::Serialize;

use super::cohort::{Cohort, Member, axis_for, reading};
use super::entrant::is_random;
use super::plot::{Gauge, Look, Point, Reading};
use crate::table;

/// It describes the items and not the model, so it is a row beside the mean rank.
const BY_LENGTH: &str = "length_only_rank";

#[derive(Serialize)]
pub struct Board {
    task: String,
    about: &'static str,
    items: String,
    model_written: bool,
    rankings: Vec<Ranking>,
    /// What the scores leave out, such as skipped items.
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
    /// Only among several runs, and never for random weights.
    rank: Option<usize>,
    icon: String,
    name: String,
    gauge: String,
    value: String,
    interval: Option<String>,
    n: usize,
}

impl Board {
    pub fn new(cohort: &Cohort) -> Self {
        let info = cohort.info();
        let headlines = info.measures.iter().filter(|own| own.headline && own.name != BY_LENGTH);
        let (counts, scores): (Vec<_>, Vec<_>) =
            headlines.partition(|measure| matches!(measure.estimator, Estimator::Count(_)));
        let counts = counts.into_iter().flat_map(|measure| count(cohort, measure));
        let failures = cohort.members.iter().filter_map(|Member { entrant, summary, .. }| {
            let (failed, _) = summary.failures.as_ref()?;
            Some(format!("{}: {failed} of {} had a request fail", entrant.name, summary.trials))
        });
        Self {
            task: info.name.clone(),
            about: info.summary,
            items: cohort.describe(),
            model_written: cohort.record.source == Source::Bundled,
            rankings: scores.into_iter().filter_map(|own| Ranking::new(cohort, own)).collect(),
            counts: counts.chain(failures).collect(),
        }
    }
}

fn count(cohort: &Cohort, measure: &Measure) -> Vec<String> {
    Vec::from_iter(cohort.members.iter().filter_map(|member| {
        let metric = member.summary.metrics.get(measure).filter(|metric| metric.value > 0.0)?;
        Some(format!("{}: {} of {} {}", member.entrant.name, metric.value, metric.n, measure.label))
    }))
}

impl Ranking {
    fn new(cohort: &Cohort, measure: &Measure) -> Option<Self> {
        let lower_is_better = measure.name == "mean_rank" || measure.name.contains("false_alarm");
        let merit = |value: f64| if lower_is_better { -value } else { value };
        let mut runs = Vec::from_iter(
            cohort
                .members
                .iter()
                .filter_map(|member| Some((member.entrant, member.summary.metrics.get(measure)?))),
        );
        runs.sort_by(|(a, own), (b, other)| {
            let by_merit = merit(other.value).total_cmp(&merit(own.value));
            is_random(a.run).cmp(&is_random(b.run)).then(by_merit)
        });

        let references = runs.first()?.1.references.iter();
        let mut others =
            Vec::from_iter(references.map(|own| (cohort.published(measure, own), own.n)));
        others.extend(by_length(cohort).filter(|_| measure.name == "mean_rank"));
        others.sort_by(|a, b| merit(b.0.reading.value).total_cmp(&merit(a.0.reading.value)));

        let readings = runs.iter().map(|(_, metric)| reading(metric));
        let readings = readings.chain(others.iter().map(|(point, _)| point.reading));
        let gauge = Gauge { axis: axis_for(measure, readings), guide: measure.chance };
        let rivals = Vec::from_iter(runs.iter().filter(|(entrant, _)| !is_random(entrant.run)));
        let own = runs.iter().map(|(entrant, metric)| {
            let ahead = rivals.iter().filter(|(_, own)| merit(own.value) > merit(metric.value));
            let rank = (rivals.len() > 1 && !is_random(entrant.run)).then(|| ahead.count() + 1);
            let row = Row::new(measure, &gauge, &entrant.point(reading(metric)), metric.n);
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

/// What putting the longest candidate first would score, and on how many items.
pub fn by_length(cohort: &Cohort) -> Option<(Point, usize)> {
    let metric = cohort.members[0].summary.metrics.get(cohort.measure(BY_LENGTH)?)?;
    let point =
        Point { who: "length alone".into(), look: Look::BASELINE, reading: reading(metric) };
    Some((point, metric.n))
}

impl Row {
    fn new(measure: &Measure, gauge: &Gauge, point: &Point, n: usize) -> Self {
        let Point { who, look, reading: reading @ Reading { value, interval } } = point;
        let text = |value| table::value(measure, value).replace('-', "−");
        Self {
            is_run: false,
            rank: None,
            icon: look.icon(),
            name: who.clone(),
            gauge: gauge.draw(*look, *reading, [None; 2]),
            value: text(*value),
            interval: interval.map(|ends| ends.map(text).join(" to ").replace('%', "")),
            n,
        }
    }
}
