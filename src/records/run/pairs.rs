//! Two runs' trials of the same items. A comparison counts the changes in them, and the report lists those.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;

use corvid_tasks::{Estimator, Trial};

/// The base's trial, and the other side's.
pub type TrialPair<'a> = [&'a Trial; 2];

/// Pairs the trials that have the same `item`, in the base's order.
pub fn pair_trials<'a, Item: Hash + Eq>(
    base: &'a [Trial],
    other: &'a [Trial],
    item: impl Fn(&'a Trial) -> Item,
) -> Vec<TrialPair<'a>> {
    // An item may come again in a later episode.
    let mut waiting = HashMap::<_, VecDeque<_>>::new();
    for trial in other {
        waiting.entry(item(trial)).or_default().push_back(trial);
    }
    let partner = |trial: &'a Trial| Some([trial, waiting.get_mut(&item(trial))?.pop_front()?]);
    base.iter().filter_map(partner).collect()
}

/// Returns both sides' values for each trial or episode, with its pairs.
pub fn pair_values<'p, 'a>(
    pairs: &'p [TrialPair<'a>],
    estimator: Estimator,
) -> Vec<(&'p [TrialPair<'a>], [Option<f64>; 2])> {
    let each = |value: &dyn Fn(&Trial) -> Option<f64>| {
        pairs.chunks(1).map(|one| (one, one[0].map(value))).collect()
    };
    match estimator {
        Estimator::Share(mark) | Estimator::Count(mark) => {
            each(&|trial| mark(trial).map(f64::from))
        }
        Estimator::Mean(value) => each(&value),
        Estimator::Ratio(parts) | Estimator::Perplexity(parts) => {
            let paired = pairs.iter().filter_map(|pair| parts(pair[1]).and(parts(pair[0])));
            let (count, total) =
                paired.fold((0.0, 0.0), |(count, total), own| (count + 1.0, total + own[1]));
            each(&|trial| Some(parts(trial)?[0] * count / total))
        }
        Estimator::EpisodeMean(value) => {
            let episodes = pairs.chunk_by(|a, b| a[0].episode == b[0].episode);
            let side = |pairs: &[TrialPair], side: usize| {
                value(&Vec::from_iter(pairs.iter().map(|pair| pair[side])))
            };
            episodes.map(|pairs| (pairs, [0, 1].map(|index| side(pairs, index)))).collect()
        }
    }
}
