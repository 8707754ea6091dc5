//! Sums a comparison up: a name and a verdict for each side, and the recommendation.

use super::recommendation::recommend;
use crate::records::comparison::{Comparison, Side, Verdict};
use crate::records::run::SavedRun;
use crate::report;

/// Takes the runs in the order of the sides, and the margin in points.
pub fn conclude(comparison: &mut Comparison, runs: &[SavedRun], margin: f64) {
    let verdicts = Vec::from_iter(comparison.sides.iter().map(|side| verdict(comparison, side)));
    let names = report::names(runs, &comparison.sides);
    for ((side, name), verdict) in comparison.sides.iter_mut().zip(names).zip(verdicts) {
        (side.name, side.verdict) = (name, verdict);
    }
    comparison.recommendation = Some(recommend(comparison, runs, margin));
}

fn verdict(comparison: &Comparison, side: &Side) -> Option<Verdict> {
    let mut verdicts = Vec::from_iter(comparison.pairs_of(side).map(|pair| pair.verdict));
    let is_unfinished = side.is_unfinished || comparison.sides[0].is_unfinished;
    if !verdicts.is_empty() && (is_unfinished || !side.missing.is_empty()) {
        verdicts.push(Verdict::Inconclusive);
    }
    let by_weight = [Verdict::Worse, Verdict::Inconclusive, Verdict::Better, Verdict::Same];
    by_weight.into_iter().find(|verdict| verdicts.contains(verdict))
}
