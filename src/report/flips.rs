//! The trials that got worse or better than an earlier run's, by each measure.

use std::collections::HashMap;

use corvid_tasks::{Direction, Estimator, Measure, Trial};
use itertools::Itertools;
use serde::Serialize;

use super::reported_run::ReportedRun;
use super::task_results::Materials;
use crate::records::comparison::{Comparison, Pair};
use crate::records::run::{TrialPair, pair_trials, pair_values};

/// The flips of each run that has an earlier one to be held against, by its index and task.
pub struct AllFlips<'a>(HashMap<(usize, &'a str), Flips<'a>>);

pub struct Flips<'a> {
    pub base_run: usize,
    pub base_task: &'a str,
    pub pairs: Vec<TrialPair<'a>>,
    pub groups: Vec<FlipGroup<'a>>,
}

/// The trials that one measure counts as lost, or as gained.
pub struct FlipGroup<'a> {
    pub name: String,
    pub is_loss: bool,
    metric: &'static str,
    /// The number of trials, or of blocks for a measure of whole blocks.
    count: usize,
    pub trials: Vec<&'a Trial>,
}

/// The filters that list one group.
#[derive(Serialize)]
pub struct FlipLink {
    task: String,
    flip: String,
}

impl<'a> AllFlips<'a> {
    /// A comparison's flips are against its base, and others against the first run that has the items.
    pub fn new(runs: &'a [ReportedRun], comparison: Option<&Comparison>) -> Self {
        let mut all = HashMap::new();
        for (index, own) in runs.iter().enumerate().skip(1) {
            for task in own.run.trials.keys() {
                let has_items = |earlier: &ReportedRun| {
                    earlier.run.trials.contains_key(task)
                        && Materials::of(earlier.run, task) == Materials::of(own.run, task)
                };
                let base = match comparison {
                    Some(comparison) => {
                        compared_task(comparison, index, own, task).map(|task| (0, task))
                    }
                    None => runs[..index].iter().position(has_items).map(|run| (run, &**task)),
                };
                let flips = base.and_then(|base| Flips::new(runs, base, (index, task)));
                all.extend(flips.map(|flips| ((index, &**task), flips)));
            }
        }
        Self(all)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&(usize, &'a str), &Flips<'a>)> {
        self.0.iter()
    }

    /// Finds the trials behind a pair's lost or gained. There is no link if the run folders have
    /// changed since they were compared, and no longer give that count.
    pub fn link(&self, run: usize, pair: &Pair, is_loss: bool) -> Option<FlipLink> {
        let count = if is_loss { pair.lost } else { pair.gained };
        let ((_, task), flips) =
            self.0.iter().find(|(own, flips)| own.0 == run && flips.base_task == pair.task)?;
        let mut groups = flips.groups.iter();
        let group = groups.find(|own| own.metric == pair.metric && own.is_loss == is_loss)?;
        (group.count == count).then(|| FlipLink { task: (*task).into(), flip: group.name.clone() })
    }
}

/// Returns the base's name for a side's task. `--pair-by-id` pairs single tasks whatever their names.
fn compared_task<'c>(
    comparison: &'c Comparison,
    index: usize,
    own: &ReportedRun,
    task: &str,
) -> Option<&'c str> {
    let tasks = comparison.pairs_of(comparison.sides.get(index)?).map(|pair| &*pair.task).unique();
    let only = tasks.clone().exactly_one().ok().filter(|_| own.run.trials.len() == 1);
    only.or_else(|| tasks.clone().find(|&name| name == task))
}

impl<'a> Flips<'a> {
    fn new(
        runs: &'a [ReportedRun],
        (base_run, base_task): (usize, &str),
        (run, task): (usize, &str),
    ) -> Option<Self> {
        let (base, own) = (&runs[base_run], runs[run].run);
        let (base_task, base_trials) = base.run.trials.get_key_value(base_task)?;
        // Two wordings of a task may also word the right answer differently.
        let are_alike = Materials::of(base.run, base_task) == Materials::of(own, task);
        let pairs = pair_trials(base_trials, own.trials.get(task)?, |trial| {
            (&trial.id, are_alike.then_some(&trial.answer))
        });
        let (_, summary) = base.summary.tasks.0.iter().find(|(name, _)| name == base_task)?;
        let measures = summary.info.measures.iter().filter(|own| {
            own.criterion().is_some()
                || [Measure::ACCURACY, Measure::CHOICE_ACCURACY].contains(&own.name)
        });
        let groups = measures.cartesian_product([true, false]);
        let groups = groups.filter_map(|(own, is_loss)| FlipGroup::new(&pairs, own, is_loss));
        let groups = groups.collect();
        Some(Self { base_run, base_task, pairs, groups })
    }
}

impl<'a> FlipGroup<'a> {
    fn new(pairs: &[TrialPair<'a>], measure: &Measure, is_loss: bool) -> Option<Self> {
        let falls = is_loss == (measure.direction()? == Direction::HigherIsBetter);
        let (mut count, mut trials) = (0, Vec::new());
        for (own, values) in pair_values(pairs, measure.estimator) {
            if let [Some(base), Some(other)] = values
                && (if falls { other < base } else { other > base })
            {
                count += 1;
                trials.extend(own.iter().map(|pair| pair[1]));
            }
        }
        let is_by_block = matches!(measure.estimator, Estimator::EpisodeMean(_));
        let name = format!(
            "{}{} by {}",
            if is_by_block { "block " } else { "" },
            if is_loss { "lost" } else { "gained" },
            measure.label
        );
        (count > 0).then_some(Self { name, is_loss, metric: measure.name, count, trials })
    }
}
