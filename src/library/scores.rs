//! The scores of one task.

use std::collections::BTreeMap;

use corvid_tasks::{Measure, Metric, TaskSummary};

/// A task's scores over all its items. The run folder's `summary.json` has the breakdowns.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Scores {
    /// The accuracy of the free answers, if any were asked for.
    pub accuracy: Option<Score>,
    /// The accuracy of the choices, if any item has some.
    pub choice_accuracy: Option<Score>,
    /// The items whose request failed. The scores leave them out, and `trials.jsonl` says why.
    pub failed: usize,
    /// Every measure of the task, by its name in `summary.json`, such as `d_prime`.
    pub measures: BTreeMap<String, Score>,
}

/// The value of one measure.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Score {
    /// An accuracy is a share, from 0 to 1.
    pub value: f64,
    /// The number of items or episodes that it is over.
    pub n: usize,
    /// The 95% interval, which for a share is Wilson's. It is unbounded for a count, and for the
    /// mean of one value.
    pub ci95: [f64; 2],
}

impl Scores {
    pub(super) fn of(task: Option<&TaskSummary>) -> Self {
        let metrics = task.iter().flat_map(|task| &task.metrics.0);
        let measures =
            BTreeMap::from_iter(metrics.map(|(name, own)| (name.clone(), Score::of(own))));
        Self {
            accuracy: measures.get(Measure::ACCURACY).copied(),
            choice_accuracy: measures.get(Measure::CHOICE_ACCURACY).copied(),
            failed: task.and_then(|task| task.failures.as_ref()).map_or(0, |(count, _)| *count),
            measures,
        }
    }
}

impl Score {
    fn of(&Metric { value, n, ci95, .. }: &Metric) -> Self {
        Self { value, n, ci95: ci95.unwrap_or([f64::NEG_INFINITY, f64::INFINITY]) }
    }
}
