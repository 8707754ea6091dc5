//! The metrics that a definition can name, which mean what they do in lm-evaluation-harness.

use std::f64::consts::LN_2;

use serde::{Deserialize, Serialize};

use crate::{Criterion, Direction, Estimator, Measure, Range, Role, Trial};

/// The keys, among a trial's details, of what its metrics are worked out from.
pub const LOGPROB: &str = "logprob";
pub const GREEDY: &str = "greedy";
pub const WORDS: &str = "words";
pub const BYTES: &str = "bytes";

/// What a model is asked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// The likeliest choice is the model's.
    Choice,
    /// The score is the right choices' share of the probability of all.
    SharedChoice,
    /// The answer's own probability is measured.
    Likelihood,
    Generation,
    /// A whole text's probability is measured.
    Text,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MetricName {
    Acc,
    AccNorm,
    Perplexity,
    ExactMatch,
    ExactMatchStrict,
    ExactMatchFlexible,
    WordPerplexity,
    BytePerplexity,
    BitsPerByte,
}

/// As much of a definition as sums up its trials.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Outline {
    pub kind: Kind,
    pub metrics: Vec<MetricName>,
}

impl Kind {
    pub fn metrics(self) -> &'static [MetricName] {
        use MetricName::*;
        match self {
            Self::Choice => &[Acc, AccNorm],
            Self::SharedChoice => &[Acc],
            Self::Likelihood => &[Acc, Perplexity],
            Self::Generation => &[ExactMatch, ExactMatchStrict, ExactMatchFlexible],
            Self::Text => &[WordPerplexity, BytePerplexity, BitsPerByte],
        }
    }
}

impl MetricName {
    pub fn key(self) -> &'static str {
        match self {
            Self::Acc => "acc",
            Self::AccNorm => "acc_norm",
            Self::Perplexity => "perplexity",
            Self::ExactMatch => "exact_match",
            Self::ExactMatchStrict => "exact_match_strict",
            Self::ExactMatchFlexible => "exact_match_flexible",
            Self::WordPerplexity => "word_perplexity",
            Self::BytePerplexity => "byte_perplexity",
            Self::BitsPerByte => "bits_per_byte",
        }
    }

    fn estimator(self, kind: Kind) -> Estimator {
        use Estimator::{Mean, Perplexity, Ratio, Share};
        match (self, kind) {
            (Self::Acc, Kind::SharedChoice) => Mean(|trial| number(trial, Self::Acc.key())),
            (Self::Acc, Kind::Likelihood) => Share(|trial| mark(trial, GREEDY)),
            (Self::Acc, _) => Share(|trial| trial.choice_correct),
            (Self::AccNorm, _) => Share(|trial| mark(trial, Self::AccNorm.key())),
            (Self::ExactMatch, _) => Share(|trial| mark(trial, Self::ExactMatch.key())),
            (Self::ExactMatchStrict, _) => Share(|trial| mark(trial, Self::ExactMatchStrict.key())),
            (Self::ExactMatchFlexible, _) => {
                Share(|trial| mark(trial, Self::ExactMatchFlexible.key()))
            }
            (Self::Perplexity, _) => Perplexity(|trial| Some([loss(trial)?, 1.0])),
            (Self::WordPerplexity, _) => {
                Perplexity(|trial| Some([loss(trial)?, number(trial, WORDS)?]))
            }
            (Self::BytePerplexity, _) => {
                Perplexity(|trial| Some([loss(trial)?, number(trial, BYTES)?]))
            }
            (Self::BitsPerByte, _) => {
                Ratio(|trial| Some([loss(trial)? / LN_2, number(trial, BYTES)?]))
            }
        }
    }
}

impl Outline {
    pub fn measures(&self, chance: Option<f64>) -> Vec<Measure> {
        const LOSS: Criterion = Criterion { direction: Direction::LowerIsBetter, point: 0.01 };
        let from = |least: f64| Range::Score {
            limits: [least, f64::INFINITY],
            usual: [least, least + 1.0],
        };
        Vec::from_iter(self.metrics.iter().map(|&name| {
            let estimator = name.estimator(self.kind);
            let (criterion, range, chance) = match estimator {
                Estimator::Perplexity(_) => (LOSS, from(1.0), None),
                Estimator::Ratio(_) => (LOSS, from(0.0), None),
                _ => (Criterion::ACCURACY, Range::Fraction, chance),
            };
            Measure::new(name.key(), name.key(), Role::Ability(criterion), range, estimator)
                .headline(chance)
        }))
    }
}

fn mark(trial: &Trial, key: &str) -> Option<bool> {
    trial.details.get(key)?.as_bool()
}

fn number(trial: &Trial, key: &str) -> Option<f64> {
    trial.details.get(key)?.as_f64()
}

fn loss(trial: &Trial) -> Option<f64> {
    Some(-number(trial, LOGPROB)?)
}
