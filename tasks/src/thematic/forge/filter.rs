//! Keeping the sets that the judges think best. Each judge is measured against its own habits.

use std::ops::Range;

use super::{ANTI_EXAMPLES, EXAMPLES, Loss, Scores, Survivors};

/// An example with a z-score below this, from any one judge, loses its set.
const LOWEST_Z: f64 = -2.5;

/// A set is as good as its anti-example in this place.
const DECIDING_PLACE: usize = 7;

pub const OF_EXAMPLES: Range<usize> = 0..EXAMPLES;
pub const OF_ANTI_EXAMPLES: Range<usize> = EXAMPLES..EXAMPLES + ANTI_EXAMPLES;

/// Each set's scores, from the same judges in the same order.
pub type ScoresBySet = Survivors<Vec<Scores>>;

/// The distribution of one judge's scores for one kind of entry, over all the sets.
pub struct JudgeNorms {
    pub mean: f64,
    pub deviation: f64,
}

impl JudgeNorms {
    pub fn of_each_judge(pool: &ScoresBySet, entries: Range<usize>) -> Vec<Self> {
        let judges = pool.values().next().map_or(0, Vec::len);
        Vec::from_iter((0..judges).map(|judge| {
            let scores = pool.values().flat_map(|set| &set[judge][entries.clone()]);
            let scores = Vec::from_iter(scores.copied().map(f64::from));
            let mean = scores.iter().sum::<f64>() / scores.len() as f64;
            let squares: f64 = scores.iter().map(|score| (score - mean).powi(2)).sum();
            Self { mean, deviation: (squares / scores.len() as f64).sqrt() }
        }))
    }

    fn z(&self, score: u32) -> f64 {
        if self.deviation == 0.0 { 0.0 } else { (f64::from(score) - self.mean) / self.deviation }
    }
}

/// Returns, for each set that stays, the indices of its anti-examples from best to worst.
pub fn apply(pool: &ScoresBySet) -> Survivors<Result<Vec<usize>, Loss>> {
    let mut sound = sound_sets(pool);
    let mut verdicts = Survivors::from_iter(pool.keys().map(|&set| (set, Err(Loss::WeakExample))));
    // Halving by place, not at the median, keeps half even where the judges tell no sets apart.
    sound.sort_by(|a, b| b.merit.total_cmp(&a.merit));
    let kept = sound.len().div_ceil(2);
    for (place, AcceptedSet { set, order, .. }) in sound.into_iter().enumerate() {
        verdicts.insert(set, if place < kept { Ok(order) } else { Err(Loss::WeakAntiExamples) });
    }
    verdicts
}

/// A set whose examples every judge accepts.
pub struct AcceptedSet {
    set: usize,
    order: Vec<usize>,
    pub merit: f64,
}

pub fn sound_sets(pool: &ScoresBySet) -> Vec<AcceptedSet> {
    let [on_examples, on_anti_examples] =
        [OF_EXAMPLES, OF_ANTI_EXAMPLES].map(|entries| JudgeNorms::of_each_judge(pool, entries));
    let accepts = |(scores, habit): (&Scores, &JudgeNorms)| {
        scores[OF_EXAMPLES].iter().all(|&score| habit.z(score) >= LOWEST_Z)
    };
    let accepted = pool.iter().filter(|(_, judges)| judges.iter().zip(&on_examples).all(accepts));
    Vec::from_iter(accepted.map(|(&set, judges)| {
        let merits = Vec::from_iter(OF_ANTI_EXAMPLES.map(|entry| {
            let each =
                judges.iter().zip(&on_anti_examples).map(|(scores, habit)| habit.z(scores[entry]));
            each.sum::<f64>() / judges.len() as f64
        }));
        let mut order = Vec::from_iter(0..ANTI_EXAMPLES);
        order.sort_by(|&a, &b| merits[b].total_cmp(&merits[a]));
        AcceptedSet { set, merit: merits[order[DECIDING_PLACE - 1]], order }
    }))
}
