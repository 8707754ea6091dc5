//! Pairs two runs' trials of one task, item by item.

use std::collections::BTreeMap;

use corvid_tasks::stats::{Change, Scale};
use corvid_tasks::{Estimator, Measure, Source, Task};

use crate::records::comparison::Unit;
use crate::records::run::{SavedRun, TrialPair, pair_trials, pair_values};

/// An interval on scores allows for one unseen change of this many points.
const UNSEEN_STEP: f64 = 10.0;

pub struct Matched<'a> {
    pub trials: Vec<TrialPair<'a>>,
    /// The number of trials that only one side has.
    pub unmatched: usize,
    /// The number of episodes that both sides were asked, and the number that the task has.
    pub episodes: usize,
    pub available: Option<usize>,
    cluster_factor: Option<&'static str>,
}

/// One measure, over the items that both sides have a value for.
pub struct Paired {
    pub unit: Unit,
    pub base_value: f64,
    pub other_value: f64,
    pub n: usize,
    pub clusters: usize,
    pub falls: usize,
    pub rises: usize,
    pub change: Change,
    /// The change that counts as one point.
    pub point: f64,
}

/// The items that only one side has a value for.
#[derive(Debug, Clone, Copy, Default)]
pub struct OneSided {
    pub count: usize,
    /// The least and the most that their differences could add up to.
    pub bounds: [f64; 2],
}

impl<'a> Matched<'a> {
    /// The error says why the two runs did not get the same items.
    pub fn new(task: &dyn Task, base: &'a SavedRun, other: &'a SavedRun) -> Result<Self, String> {
        let name = task.info().name;
        let of = |run: &'a SavedRun| run.manifest.tasks.get(&name).zip(run.trials.get(&name));
        let ((record, ours), (own, theirs)) =
            (of(base).ok_or("the base did not run it")?, of(other).ok_or("only the base ran it")?);
        let seeds = [base, other].map(|run| run.manifest.seed);
        if record.source != own.source {
            return Err(format!(
                "the items are {}, not {}",
                own.source.name(),
                record.source.name()
            ));
        } else if record.source == Source::Generated && seeds[0] != seeds[1] {
            return Err(format!("the items are from the seed {}, not {}", seeds[1], seeds[0]));
        } else if (record.version, &record.materials_sha256) != (own.version, &own.materials_sha256)
        {
            return Err("the items are from other materials, or another version of the task, which --pair-by-id would pair".into());
        }
        let trials = pair_trials(ours, theirs, |trial| (&trial.id, &trial.answer));
        let unmatched = ours.len() + theirs.len() - 2 * trials.len();
        let episodes = trials.last().map_or(0, |[last, _]| last.episode + 1);
        let (available, cluster_factor) =
            (record.available.or(own.available), task.cluster_factor());
        Ok(Self { trials, unmatched, episodes, available, cluster_factor })
    }

    /// Tells whether no item was answered without a failure on both sides.
    pub fn have_all_failed(&self) -> bool {
        self.trials.iter().all(|pair| pair.iter().any(|trial| trial.error.is_some()))
    }

    pub fn one_sided(&self, measure: &Measure) -> OneSided {
        let ([lowest, highest], mut found) = (measure.range.limits(), OneSided::default());
        for (_, values) in pair_values(&self.trials, measure.estimator) {
            let [least, most] = match values {
                // An item's loss has no bound, and is not on the measure's own scale.
                [Some(_), None] | [None, Some(_)] if highest.is_infinite() => [-highest, highest],
                [Some(base), None] => [lowest - base, highest - base],
                [None, Some(other)] => [other - highest, other - lowest],
                _ => continue,
            };
            found.count += 1;
            found.bounds = [found.bounds[0] + least, found.bounds[1] + most];
        }
        found
    }

    pub fn paired(&self, measure: &Measure) -> Option<Paired> {
        let mut clusters = BTreeMap::<_, Vec<[f64; 2]>>::new();
        for (pairs, values) in pair_values(&self.trials, measure.estimator) {
            let trial = pairs[0][0];
            let level = self.cluster_factor.and_then(|factor| trial.level(factor));
            if let [Some(base), Some(other)] = values {
                clusters.entry(level.ok_or(trial.episode)).or_default().push([base, other]);
            }
        }
        let pairs = || clusters.values().flatten();
        let n = Some(pairs().count()).filter(|&n| n > 0)?;
        let means = [0, 1].map(|side| pairs().map(|pair| pair[side]).sum::<f64>() / n as f64);
        let (point, change) = (measure.criterion()?.point, means[1] - means[0]);
        // The slope turns each item's change of loss into its share of the change of perplexity.
        let ([base_value, other_value], point, slope) = match measure.estimator {
            Estimator::Perplexity(_) => {
                let (values, growth) = (
                    means.map(f64::exp),
                    if change == 0.0 { 1.0 } else { change.exp_m1() / change },
                );
                (values, point * values[0], growth * values[0])
            }
            Estimator::Ratio(_) => (means, point * means[0], 1.0),
            _ => (means, point, 1.0),
        };
        let (unit, scale) = match measure.estimator {
            Estimator::Share(_) => (Unit::Share, Scale::Marks),
            _ => (Unit::Score, Scale::Scores { step: UNSEEN_STEP * point }),
        };
        let differences = |pairs: &Vec<[f64; 2]>| {
            pairs.iter().map(|[base, other]| slope * (other - base)).collect()
        };
        Some(Paired {
            unit,
            base_value,
            other_value,
            n,
            clusters: clusters.len(),
            falls: pairs().filter(|[base, other]| other < base).count(),
            rises: pairs().filter(|[base, other]| other > base).count(),
            point,
            change: Change::of(&Vec::from_iter(clusters.values().map(differences)), scale),
        })
    }
}
