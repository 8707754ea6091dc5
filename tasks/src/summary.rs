//! A task's part of `summary.json`: its scores, overall and by condition, beside the published ones.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};
use serde_json::json;

use crate::stats::{Mean, Proportion, linearized};
use crate::{
    Estimator, Findings, Info, Measure, Named, Outcome, Reference, Source, TraceCounts, Trial,
};

#[derive(Serialize)]
pub struct TaskSummary {
    #[serde(skip)]
    pub info: Info,
    pub source: Source,
    /// The prompts' format: `raw` text, `chat` in the model's template, or `templated` by a server.
    pub prompting: &'static str,
    /// The number of examples before each prompt, if there were any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shots: Option<usize>,
    pub trials: usize,
    pub metrics: Metrics,
    pub outcomes: Outcomes,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thinking: Option<TraceCounts>,
    /// The number of trials that carry each flag.
    pub flags: BTreeMap<String, usize>,
    /// The scores by factor, then by level.
    pub by: Named<Named<Metrics>>,
    #[serde(flatten)]
    pub findings: Findings,
    /// The number of trials with a request that failed, and the first one's cause.
    #[serde(skip)]
    pub failures: Option<(usize, String)>,
}

/// The scores on those of the task's measures that some trial counts towards.
pub type Metrics = Named<Metric>;

#[derive(Serialize)]
pub struct Metric {
    pub value: f64,
    pub n: usize,
    /// A count has no interval, nor has a mean of few values or of equal ones.
    pub ci95: Option<[f64; 2]>,
    /// The reason that a mean has no interval.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_interval: Option<String>,
    #[serde(flatten)]
    basis: Basis,
    pub chance: Option<f64>,
    #[serde(serialize_with = "by_name")]
    pub references: Vec<Reference>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Basis {
    Share { correct: usize, wald95: [f64; 2] },
    Mean { sem: Option<f64> },
    Count {},
}

/// How the free answers fared.
#[derive(Default, PartialEq, Serialize)]
pub struct Outcomes {
    pub correct: usize,
    pub wrong: usize,
    pub unparsed: usize,
    pub cut_off: usize,
    pub failed: usize,
}

impl TaskSummary {
    /// Returns a factor's levels, each with its scores.
    pub fn levels(&self, factor: &str) -> &[(String, Metrics)] {
        self.by.0.iter().find(|(own, _)| own == factor).map_or(&[], |(_, levels)| &levels.0)
    }

    /// Records that a server put the plain prompts into a chat template, so they were not raw.
    pub fn mark_templated(&mut self) {
        if self.prompting != "raw" {
            return;
        }
        self.prompting = "templated";
        let levels = self.by.0.iter_mut().flat_map(|(_, levels)| &mut levels.0);
        for metrics in levels.map(|(_, metrics)| metrics).chain([&mut self.metrics]) {
            metrics.0.iter_mut().for_each(|(_, metric)| metric.references.clear());
        }
        self.findings.note(
            "The server wrapped these prompts in the model's chat template, so the published \
             figures, which are for raw prompts, are left out.",
        );
    }

    /// Returns how many of the trials had a request fail, and the first one's id and cause.
    pub fn count_failures<'a>(
        trials: impl IntoIterator<Item = &'a Trial>,
    ) -> Option<(usize, String)> {
        let mut failed =
            trials.into_iter().filter_map(|trial| Some((&trial.id, trial.error.as_ref()?)));
        failed.next().map(|(id, cause)| (1 + failed.count(), format!("{id}: {cause}")))
    }
}

impl Metrics {
    pub fn get(&self, measure: &Measure) -> Option<&Metric> {
        self.0.iter().find(|(name, _)| name == measure.name).map(|(_, metric)| metric)
    }
}

impl Metric {
    pub(crate) fn new(measure: &Measure, trials: &[&Trial]) -> Option<Self> {
        let marks = |mark: fn(&Trial) -> _| Proportion::of(trials.iter().copied().filter_map(mark));
        let mean = |values: Vec<f64>| {
            let mean = Mean::of(&values)?;
            let interval = mean.interval_within(measure.range.limits());
            Some((mean.value, mean.n, Some(interval), Basis::Mean { sem: mean.sem }))
        };
        let (value, n, interval, basis) = match measure.estimator {
            Estimator::Share(mark) => {
                let share = Some(marks(mark)).filter(|share| share.trials > 0)?;
                let basis = Basis::Share { correct: share.successes, wald95: share.wald() };
                (share.value(), share.trials, Some(Ok(share.wilson())), basis)
            }
            Estimator::Count(mark) => {
                let Proportion { successes, trials } = marks(mark);
                (successes as f64, trials, None, Basis::Count {})
            }
            Estimator::Mean(value) => mean(trials.iter().copied().filter_map(value).collect())?,
            Estimator::Ratio(parts) => {
                mean(linearized(trials.iter().copied().filter_map(parts).collect()))?
            }
            Estimator::Perplexity(parts) => {
                let loss =
                    Mean::of(&linearized(trials.iter().copied().filter_map(parts).collect()))?;
                let interval =
                    loss.interval_within([0.0, f64::MAX.ln()]).map(|ends| ends.map(f64::exp));
                let value = loss.value.exp();
                (
                    value,
                    loss.n,
                    Some(interval),
                    Basis::Mean { sem: loss.sem.map(|sem| sem * value) },
                )
            }
            Estimator::EpisodeMean(value) => {
                mean(trials.chunk_by(|a, b| a.episode == b.episode).filter_map(value).collect())?
            }
        };
        (n > 0).then_some(Self {
            value,
            n,
            ci95: interval.clone().and_then(Result::ok),
            no_interval: interval.and_then(Result::err),
            basis,
            chance: measure.chance,
            references: Vec::new(),
        })
    }
}

impl Outcomes {
    pub(crate) fn count(trials: &[Trial]) -> Self {
        let count = |outcome| trials.iter().filter(|trial| trial.outcome == Some(outcome)).count();
        Self {
            correct: count(Outcome::Correct),
            wrong: count(Outcome::Wrong),
            unparsed: count(Outcome::Unparsed),
            cut_off: count(Outcome::CutOff),
            failed: count(Outcome::Failed),
        }
    }
}

fn by_name<S: Serializer>(references: &[Reference], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(
        references.iter().map(|Reference { who, value, n, sem }| {
            (who, json!({"value": value, "n": n, "sem": sem}))
        }),
    )
}
