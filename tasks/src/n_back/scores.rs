//! Signal detection, block by block.

use std::iter::Sum;

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, Normal};

use super::MATCH;
use super::block::Kind;
use super::variant::{SCORED_TRIALS, Twist};
use crate::stats::{self, Proportion};
use crate::{Estimator, Measure, Trial};

/// The first reply began with neither answer.
pub const INVALID: &str = "invalid_reply";
/// Reasons were asked for, and none came.
pub const BARE: &str = "bare_answer";
pub const WRONG_LABEL: &str = "wrong_label";
/// Only the answer was kept, so nothing is known of the reply.
pub const PARSED: &str = "parsed_by_the_authors";
/// In the details of a block's first trial: the labels of the demonstrations that the paper scored.
pub const DEMONSTRATIONS: &str = "demonstrations";

/// The mean |d'| of a coin, over 8 matches and 16 non-matches.
pub const COIN_D_PRIME_ABS: f64 = 0.472_643_8;

/// Which trials count, and by which labels.
#[derive(Clone, Copy, PartialEq)]
pub enum Key {
    AsAsked,
    /// With the authors' wrong labels put right.
    Relabelled,
    /// As in the paper, which counts them as the model's own right answers.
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
    /// `None` for a block that was not answered to its end. An invalid reply is the wrong answer.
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

    /// Rounded, so that equal values tie whatever arithmetic led to them.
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

/// How well the log-odds of `m` tell matches from the rest, wherever the model draws its line.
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

/// Whether a trial has the flag, if its reply is known.
fn reply_is(flag: &str, trial: &Trial) -> Option<bool> {
    (trial.response.is_some() && !trial.has_flag(PARSED)).then(|| trial.has_flag(flag))
}

pub fn measures(twist: Twist) -> Vec<Measure> {
    let measure =
        |name, label, estimator| Measure { name, label, chance: None, headline: false, estimator };
    let mean = |name, label, figure| measure(name, label, Estimator::EpisodeMean(figure));
    let headline = |chance, measure| Measure { chance, headline: true, ..measure };
    let mut measures = vec![
        headline(Some(0.0), mean("d_prime", "d'", |block| tally(block).map(Tally::d_prime))),
        headline(Some(0.5), mean("auc", "AUC", auc)),
        Measure {
            chance: (twist != Twist::Demonstrations).then_some(COIN_D_PRIME_ABS),
            ..mean("d_prime_abs", "the paper's |d'|", |block| tally(block).map(Tally::d_prime_abs))
        },
        mean("hit_rate", "hit rate", |block| tally(block).map(Tally::hit_rate)),
        mean("false_alarm_rate", "false alarms", |block| tally(block).map(Tally::false_alarm_rate)),
        mean("accuracy", "accuracy", |block| {
            block[0].correct.and(tally(block)).map(Tally::accuracy)
        }),
        mean("choice_accuracy", "accuracy of the forced choice", |block| {
            block[0].choice_correct.and(tally(block)).map(Tally::accuracy)
        }),
        measure(
            "invalid_replies",
            "invalid first replies",
            Estimator::Count(|trial| reply_is(INVALID, trial)),
        ),
    ];
    match twist {
        Twist::ChainOfThought => {
            let bare = Estimator::Share(|trial| reply_is(BARE, trial));
            measures.push(measure("bare_answers", "answers without reasons", bare));
        }
        Twist::Lures => measures.extend([
            headline(
                None,
                mean("lure_false_alarm_rate", "false alarms on lures", |block| {
                    false_alarms_on(&LURES, block)
                }),
            ),
            headline(
                None,
                mean("other_false_alarm_rate", "other false alarms", |block| {
                    false_alarms_on(&[Kind::NonMatch], block)
                }),
            ),
            mean("early_lure_false_alarm_rate", "false alarms on n - 1 lures", |block| {
                false_alarms_on(&[Kind::EarlyLure], block)
            }),
            mean("late_lure_false_alarm_rate", "false alarms on n + 1 lures", |block| {
                false_alarms_on(&[Kind::LateLure], block)
            }),
        ]),
        _ => {}
    }
    measures
}
