//! What a task measures, and the published figures to set beside it.

use crate::Trial;
use crate::stats::Proportion;

#[derive(Debug, Clone)]
pub struct Measure {
    /// Its key in `summary.json`.
    pub name: &'static str,
    pub label: &'static str,
    pub chance: Option<f64>,
    /// Printed even without `--details`.
    pub headline: bool,
    pub estimator: Estimator,
}

/// How trials become a number. A function that returns `None` leaves its trial or episode out.
#[derive(Debug, Clone, Copy)]
pub enum Estimator {
    Share(fn(&Trial) -> Option<bool>),
    Count(fn(&Trial) -> Option<bool>),
    Mean(fn(&Trial) -> Option<f64>),
    /// The mean over episodes, of a figure that each one's trials give together.
    EpisodeMean(fn(&[&Trial]) -> Option<f64>),
}

/// How a change in a measure is judged.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Stake {
    pub higher_is_better: bool,
    /// What counts as much as one percentage point of accuracy.
    pub point: f64,
}

impl Measure {
    /// Only the headline measures of ability have one.
    pub fn stake(&self) -> Option<Stake> {
        let (higher_is_better, point) = match self.name {
            "accuracy" | "choice_accuracy" | "auc" => (true, 0.01),
            "d_prime" => (true, 0.05),
            "mean_rank" => (false, 0.05),
            _ => return None,
        };
        self.headline.then_some(Stake { higher_is_better, point })
    }

    pub(crate) fn accuracy(label: &'static str, chance: Option<f64>) -> Self {
        let estimator = Estimator::Share(|trial| trial.correct);
        Self { name: "accuracy", label, chance, headline: true, estimator }
    }

    pub(crate) fn choice_accuracy(label: &'static str, chance: Option<f64>) -> Self {
        let estimator = Estimator::Share(|trial| trial.choice_correct);
        Self { name: "choice_accuracy", label, chance, headline: true, estimator }
    }
}

/// A key of the trials' conditions.
#[derive(Debug, Clone)]
pub struct Factor {
    pub name: &'static str,
    /// The order to show them in. Any others follow, as they come.
    pub levels: Vec<&'static str>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Level<'a> {
    pub factor: &'a str,
    pub name: &'a str,
}

/// A published result.
#[derive(Debug, Clone, PartialEq)]
pub struct Reference {
    pub who: &'static str,
    pub value: f64,
    pub n: usize,
    /// For people, the standard error over participants.
    pub sem: Option<f64>,
}

impl Reference {
    pub(crate) fn share(who: &'static str, share: Proportion, sem: Option<f64>) -> Self {
        Self { who, value: share.value(), n: share.trials, sem }
    }
}
