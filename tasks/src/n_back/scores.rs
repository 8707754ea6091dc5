//! Signal detection, block by block.

use std::iter::Sum;

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, Normal};

use super::MATCH;
use super::block::Kind;
use super::variant::{Manipulation, SCORED_TRIALS};
use crate::stats::{self, Proportion};
use crate::{Criterion, Direction, Estimator, Measure, Range, Role, Trial};

pub const D_PRIME: &str = "d_prime";
pub const HIT_RATE: &str = "hit_rate";
pub const FALSE_ALARM_RATE: &str = "false_alarm_rate";
pub const LURE_FALSE_ALARM_RATE: &str = "lure_false_alarm_rate";
pub const OTHER_FALSE_ALARM_RATE: &str = "other_false_alarm_rate";

/// The d' of a perfect block, since both rates are clipped to 0.01..0.99.
pub const BEST_D_PRIME: f64 = 4.6527;

/// The flag of a trial whose first reply began with neither answer.
pub const INVALID: &str = "invalid_reply";
/// The flag of a reply that gave no reasons, although they were asked for.
pub const BARE: &str = "bare_answer";
pub const WRONG_LABEL: &str = "wrong_label";
/// The flag of a trial of which the authors kept only the answer, and not the reply.
pub const PARSED: &str = "parsed_by_the_authors";
/// The key, in the details of a block's first trial, of the labels of the demonstrations that the
/// paper scored.
pub const DEMONSTRATIONS: &str = "demonstrations";

/// The mean |d'| of a coin, over 8 matches and 16 non-matches.
pub const COIN_D_PRIME_ABS: f64 = 0.472_643_8;

/// Which trials count, and by which labels.
#[derive(Clone, Copy, PartialEq)]
pub enum Key {
    AsAsked,
    /// The authors' wrong labels are put right.
    Relabelled,
    /// The demonstrations count as the model's own right answers, as in the paper.
    WithDemonstrations,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Tally {
    hits: usize,
    matches: usize,
    false_alarms: usize,
    non_matches: usize,
}

impl Tally {
    /// Returns `None` for a block that was not answered to its end. An invalid reply is the wrong
    /// answer.
    pub fn of(block: &[&Trial], key: Key) -> Option<Self> {
        let mut tally = Self::default();
        for trial in block {
            let relabel = key == Key::Relabelled && trial.has_flag(WRONG_LABEL);
            tally.count((trial.answer == MATCH) != relabel, said_match(trial)?);
            if key == Key::WithDemonstrations {
                let labels = trial.details.get(DEMONSTRATIONS).and_then(|labels| labels.as_array());
                for label in labels.into_iter().flatten() {
                    tally.count(label == MATCH, label == MATCH);
                }
            }
        }
        (block.len() == SCORED_TRIALS && tally.matches > 0 && tally.non_matches > 0)
            .then_some(tally)
    }

    fn count(&mut self, is_match: bool, said_match: bool) {
        let (said, all) = match is_match {
            true => (&mut self.hits, &mut self.matches),
            false => (&mut self.false_alarms, &mut self.non_matches),
        };
        *said += usize::from(said_match);
        *all += 1;
    }

    pub fn hit_rate(self) -> f64 {
        self.hits as f64 / self.matches as f64
    }

    pub fn false_alarm_rate(self) -> f64 {
        self.false_alarms as f64 / self.non_matches as f64
    }

    pub fn accuracy(self) -> f64 {
        let right = self.hits + self.non_matches - self.false_alarms;
        right as f64 / (self.matches + self.non_matches) as f64
    }

    /// The value is rounded, so that equal values tie whatever arithmetic led to them.
    pub fn d_prime(self) -> f64 {
        ((z(self.hit_rate()) - z(self.false_alarm_rate())) * 1e9).round() / 1e9
    }

    pub fn d_prime_abs(self) -> f64 {
        self.d_prime().abs()
    }
}

impl Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        tallies.fold(Self::default(), |a, b| Self {
            hits: a.hits + b.hits,
            matches: a.matches + b.matches,
            false_alarms: a.false_alarms + b.false_alarms,
            non_matches: a.non_matches + b.non_matches,
        })
    }
}

pub fn z(rate: f64) -> f64 {
    Normal::standard().inverse_cdf(rate.clamp(0.01, 0.99))
}

pub fn is_right(trial: &Trial) -> Option<bool> {
    trial.correct.or(trial.choice_correct)
}

fn said_match(trial: &Trial) -> Option<bool> {
    Some(is_right(trial)? == (trial.answer == MATCH))
}

fn tally(block: &[&Trial]) -> Option<Tally> {
    Tally::of(block, Key::AsAsked)
}

/// The first n trials never match. Setting them against matches or lures would turn a model's drift
/// over a block into an effect.
fn could_match(trial: &Trial) -> bool {
    let level = |factor| trial.condition.get(factor).and_then(|level| level.as_u64());
    level("place") >= level("n")
}

/// Measures how well the log-odds of `m` tell matches from the rest, wherever the model draws its
/// line.
fn auc(block: &[&Trial]) -> Option<f64> {
    tally(block)?;
    let (mut matches, mut others) = (Vec::new(), Vec::new());
    for trial in block.iter().filter(|trial| could_match(trial)) {
        let [yes, no] = &trial.choices[..] else { return None };
        if trial.answer == MATCH { &mut matches } else { &mut others }
            .push(yes.logprob - no.logprob);
    }
    stats::auc(&matches, &others)
}

pub const LURES: [Kind; 2] = [Kind::EarlyLure, Kind::LateLure];

pub fn false_alarms_on(kinds: &[Kind], block: &[&Trial]) -> Option<f64> {
    tally(block)?;
    let wanted = block.iter().filter(|trial| {
        let own = trial.condition.get("kind");
        could_match(trial) && own.is_some_and(|own| kinds.iter().any(|kind| own == kind.name()))
    });
    let share = Proportion::of(wanted.filter_map(|trial| said_match(trial)));
    (share.trials > 0).then(|| share.value())
}

/// Tells whether a trial has the flag, if its reply is known.
fn reply_is(flag: &str, trial: &Trial) -> Option<bool> {
    (trial.response.is_some() && !trial.has_flag(PARSED)).then(|| trial.has_flag(flag))
}

pub fn measures(manipulation: Manipulation) -> Vec<Measure> {
    let rate = |name, label, role, of_block| {
        Measure::new(name, label, role, Range::Fraction, Estimator::EpisodeMean(of_block))
    };
    let sensitivity = |name, label, role, lowest, of_block| {
        let range = Range::Score { limits: [lowest, BEST_D_PRIME], usual: [-1.0, 4.0] };
        Measure::new(name, label, role, range, Estimator::EpisodeMean(of_block))
    };
    let accuracy = Role::Ability(Criterion::ACCURACY);
    let ability = Role::Ability(Criterion { direction: Direction::HigherIsBetter, point: 0.05 });
    // Either rate alone also moves with the model's bias, so neither gets a verdict.
    let [higher, lower] = [Direction::HigherIsBetter, Direction::LowerIsBetter]
        .map(|direction| Role::Descriptive(Some(direction)));
    let mut measures = vec![
        sensitivity(D_PRIME, "d'", ability, -BEST_D_PRIME, |block| {
            tally(block).map(Tally::d_prime)
        })
        .headline(Some(0.0)),
        rate("auc", "AUC", accuracy, auc).headline(Some(0.5)),
        Measure {
            chance: (manipulation != Manipulation::Demonstrations).then_some(COIN_D_PRIME_ABS),
            ..sensitivity("d_prime_abs", "the paper's |d'|", higher, 0.0, |block| {
                tally(block).map(Tally::d_prime_abs)
            })
        },
        rate(HIT_RATE, "hit rate", higher, |block| tally(block).map(Tally::hit_rate)),
        rate(FALSE_ALARM_RATE, "false alarm rate", lower, |block| {
            tally(block).map(Tally::false_alarm_rate)
        }),
        rate(Measure::ACCURACY, "accuracy", accuracy, |block| {
            block[0].correct.and(tally(block)).map(Tally::accuracy)
        }),
        rate(Measure::CHOICE_ACCURACY, "accuracy of the forced choice", accuracy, |block| {
            block[0].choice_correct.and(tally(block)).map(Tally::accuracy)
        }),
        Measure::count("invalid_replies", "invalid first replies", |trial| {
            reply_is(INVALID, trial)
        }),
    ];
    match manipulation {
        Manipulation::ChainOfThought => {
            let is_bare = |trial: &Trial| reply_is(BARE, trial);
            measures.push(Measure::descriptive_share(
                "bare_answers",
                "answers without reasons",
                is_bare,
            ));
        }
        Manipulation::Lures => measures.extend([
            rate(LURE_FALSE_ALARM_RATE, "false alarms on lures", lower, |block| {
                false_alarms_on(&LURES, block)
            })
            .headline(None),
            rate(OTHER_FALSE_ALARM_RATE, "other false alarms", lower, |block| {
                false_alarms_on(&[Kind::NonMatch], block)
            })
            .headline(None),
            rate("early_lure_false_alarm_rate", "false alarms on n - 1 lures", lower, |block| {
                false_alarms_on(&[Kind::EarlyLure], block)
            }),
            rate("late_lure_false_alarm_rate", "false alarms on n + 1 lures", lower, |block| {
                false_alarms_on(&[Kind::LateLure], block)
            }),
        ]),
        _ => {}
    }
    measures
}
