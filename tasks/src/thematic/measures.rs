//! What is worked out from the ranks.

use serde::Deserialize;
use serde_json::json;

use super::Method;
use super::grading::{DIFFERENCE, LENGTH_RANK, RANK, TOP, Top};
use super::puzzle::CANDIDATES;
use crate::Estimator::Mean;
use crate::stats::t_test;
use crate::{Criterion, Direction, Findings, Measure, Outcome, Range, Role, Trial};

pub const MEAN_RANK: &str = "mean_rank";
pub const SKIPPED: &str = "skipped";
/// The names of the shares of items whose answer scored highest alone, in a tie, and not at all.
pub const TOP_SHARES: [&str; 3] = ["strictly_top", "tied_top", "not_top"];
const CHANCE_RANK: f64 = (CANDIDATES + 1) as f64 / 2.0;

pub fn all(method: Method) -> Vec<Measure> {
    let ranks = |name, label, role, value| Measure {
        chance: Some(CHANCE_RANK),
        ..Measure::new(name, label, role, Range::Rank(CANDIDATES), Mean(value))
    };
    let ability = Role::Ability(Criterion { direction: Direction::LowerIsBetter, point: 0.05 });
    let by_length = Role::Baseline { of: MEAN_RANK, who: "length alone" };
    // A difference of log-probabilities has no bound.
    let unbounded = Range::Score { limits: [f64::NEG_INFINITY, f64::INFINITY], usual: [0.0, 1.0] };
    let higher = Role::Descriptive(Some(Direction::HigherIsBetter));
    let [alone, tied, beaten] = TOP_SHARES;
    let mut measures = vec![
        ranks(MEAN_RANK, "mean rank", ability, rank).headline(Some(CHANCE_RANK)),
        Measure::count(SKIPPED, "skipped", is_skipped).headline(None),
        ranks("length_only_rank", "rank by length alone", by_length, length_rank)
            .headline(Some(CHANCE_RANK)),
        ranks(
            "mean_rank_skips_at_chance",
            "mean rank, skips at chance",
            ability,
            rank_with_skips_at_chance,
        ),
        Measure {
            chance: Some(0.0),
            ..Measure::new(DIFFERENCE, "difference score", higher, unbounded, Mean(difference))
        },
        Measure::descriptive_share(alone, "alone at the top", |trial| is(trial, Top::Alone)),
        Measure::descriptive_share(tied, "tied at the top", |trial| is(trial, Top::Tied)),
        Measure::descriptive_share(beaten, "not at the top", |trial| is(trial, Top::Beaten)),
    ];
    if method == Method::Likelihood {
        let choice = Measure::choice_accuracy("8-way choice", Some(1.0 / CANDIDATES as f64));
        measures.push(Measure { headline: false, ..choice });
    }
    measures
}

pub fn analyse(trials: &[Trial], findings: &mut Findings) {
    let ranks = Vec::from_iter(trials.iter().filter_map(rank));
    let places = (2..=2 * CANDIDATES).map(|halves| halves as f64 / 2.0);
    let counts = serde_json::Map::from_iter(places.map(|place| {
        (place.to_string(), json!(ranks.iter().filter(|&&rank| rank == place).count()))
    }));
    findings.add("ranks", "How many items have each rank", Ok(json!({"counts": counts})));
    let about = "The ranks against chance; a negative t is better";
    findings.add("rank_against_chance", about, t_test(&ranks, CHANCE_RANK));
    let gaps = trials.iter().filter_map(|trial| Some(rank(trial)? - length_rank(trial)?));
    let about = "The ranks against those by length alone, paired by item; a negative t is better";
    findings.add("rank_against_length", about, t_test(&Vec::from_iter(gaps), 0.0));
    note_skips(trials, findings);
}

fn note_skips(trials: &[Trial], findings: &mut Findings) {
    let count = |outcome| trials.iter().filter(|trial| trial.outcome == Some(outcome)).count();
    let (unparsed, cut_off) = (count(Outcome::Unparsed), count(Outcome::CutOff));
    let ranks = Vec::from_iter(trials.iter().filter_map(rank_with_skips_at_chance));
    if unparsed + cut_off > 0 {
        findings.note(format!(
            "The mean rank leaves out the skipped items: {unparsed} whose reply lacks a score, and \
             {cut_off} that the token limit cut off. With those at chance it is {:.2}.",
            ranks.iter().sum::<f64>() / ranks.len() as f64
        ));
    }
    if ranks.is_empty() || unparsed + cut_off < ranks.len() {
        return;
    }
    findings.note(format!("{} needs no tags, and skips nothing.", Method::Likelihood.name()));
}

fn number(trial: &Trial, key: &str) -> Option<f64> {
    trial.details.get(key)?.as_f64()
}

pub fn difference(trial: &Trial) -> Option<f64> {
    number(trial, DIFFERENCE)
}

pub fn rank(trial: &Trial) -> Option<f64> {
    number(trial, RANK)
}

fn length_rank(trial: &Trial) -> Option<f64> {
    number(trial, LENGTH_RANK)
}

/// A request that failed is neither skipped nor ranked.
fn is_skipped(trial: &Trial) -> Option<bool> {
    match trial.outcome {
        Some(Outcome::Unparsed | Outcome::CutOff) => Some(true),
        _ => rank(trial).map(|_| false),
    }
}

fn rank_with_skips_at_chance(trial: &Trial) -> Option<f64> {
    is_skipped(trial).map(|_| rank(trial).unwrap_or(CHANCE_RANK))
}

fn is(trial: &Trial, top: Top) -> Option<bool> {
    Some(Top::deserialize(trial.details.get(TOP)?).ok()? == top)
}
