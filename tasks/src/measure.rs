//! What a task measures, and the published figures to set beside it.

use crate::Trial;
use crate::stats::Proportion;

#[derive(Debug, Clone)]
pub struct Measure {
    /// The measure's key in `summary.json`.
    pub name: &'static str,
    /// The measure's one name in every table and in the report.
    pub label: &'static str,
    pub role: Role,
    pub range: Range,
    pub chance: Option<f64>,
    /// A headline is printed even without `--details`.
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
    /// The sum of the trials' first numbers, over the sum of their second.
    Ratio(fn(&Trial) -> Option<[f64; 2]>),
    /// The exponential of such a ratio, of nats to words or the like.
    Perplexity(fn(&Trial) -> Option<[f64; 2]>),
}

/// What a measure says about a model. Every measure declares one, so none is left out of a
/// comparison by accident.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    /// The measure is one of ability. Where it is a headline, a comparison gives it a verdict.
    Ability(Criterion),
    /// The measure describes the answers, and gets no verdict. It may still have a better end, by
    /// which runs are ranked.
    Descriptive(Option<Direction>),
    /// The measure is what `who`, a rule that needs no model, scores on the measure named `of`.
    Baseline { of: &'static str, who: &'static str },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    HigherIsBetter,
    LowerIsBetter,
}

/// How a change in a measure is judged.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Criterion {
    pub direction: Direction,
    /// The change that counts as much as one percentage point of accuracy. For a ratio or a
    /// perplexity, it is a share of the base's value.
    pub point: f64,
}

impl Criterion {
    pub const ACCURACY: Self = Self { direction: Direction::HigherIsBetter, point: 0.01 };
}

/// The values that a measure can take.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Range {
    /// A value from 0 to 1.
    Fraction,
    /// A whole number from 0 up.
    Count,
    /// A rank among so many candidates, of which 1 is the best.
    Rank(usize),
    /// A value within `limits`. A chart spans at least the `usual` values.
    Score { limits: [f64; 2], usual: [f64; 2] },
}

impl Range {
    /// Returns the lowest and the highest possible value.
    pub fn limits(self) -> [f64; 2] {
        match self {
            Self::Fraction => [0.0, 1.0],
            Self::Count => [0.0, f64::INFINITY],
            Self::Rank(candidates) => [1.0, candidates as f64],
            Self::Score { limits, .. } => limits,
        }
    }
}

impl Measure {
    /// The name of the share of free answers that are right.
    pub const ACCURACY: &str = "accuracy";
    /// The name of the share of choices that are right.
    pub const CHOICE_ACCURACY: &str = "choice_accuracy";

    /// Returns how a comparison judges the measure. Only the headline measures of ability are judged.
    pub fn criterion(&self) -> Option<Criterion> {
        match self.role {
            Role::Ability(criterion) if self.headline => Some(criterion),
            _ => None,
        }
    }

    /// Returns which end of the range is better, if either is.
    pub fn direction(&self) -> Option<Direction> {
        match self.role {
            Role::Ability(criterion) => Some(criterion.direction),
            Role::Descriptive(direction) => direction,
            Role::Baseline { .. } => None,
        }
    }

    /// Makes a measure that has no chance level, and that only `--details` prints.
    pub(crate) fn new(
        name: &'static str,
        label: &'static str,
        role: Role,
        range: Range,
        estimator: Estimator,
    ) -> Self {
        Self { name, label, role, range, chance: None, headline: false, estimator }
    }

    /// Makes a descriptive measure: the share of the trials for which `holds` is true.
    pub(crate) fn descriptive_share(
        name: &'static str,
        label: &'static str,
        holds: fn(&Trial) -> Option<bool>,
    ) -> Self {
        Self::new(name, label, Role::Descriptive(None), Range::Fraction, Estimator::Share(holds))
    }

    /// Makes a descriptive measure: the number of trials for which `holds` is true.
    pub(crate) fn count(
        name: &'static str,
        label: &'static str,
        holds: fn(&Trial) -> Option<bool>,
    ) -> Self {
        Self::new(name, label, Role::Descriptive(None), Range::Count, Estimator::Count(holds))
    }

    pub(crate) fn accuracy(label: &'static str, chance: Option<f64>) -> Self {
        let (role, estimator) =
            (Role::Ability(Criterion::ACCURACY), Estimator::Share(|trial| trial.correct));
        Self::new(Self::ACCURACY, label, role, Range::Fraction, estimator).headline(chance)
    }

    pub(crate) fn choice_accuracy(label: &'static str, chance: Option<f64>) -> Self {
        let estimator = Estimator::Share(|trial| trial.choice_correct);
        Self { name: Self::CHOICE_ACCURACY, estimator, ..Self::accuracy(label, chance) }
    }

    /// Makes the measure a headline, with this chance level.
    pub(crate) fn headline(self, chance: Option<f64>) -> Self {
        Self { headline: true, chance, ..self }
    }
}

/// A key of the trials' conditions.
#[derive(Debug, Clone)]
pub struct Factor {
    pub name: &'static str,
    /// The levels, in the order to show them in. Any others follow, as they come.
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
    /// The standard error over participants, which only people have.
    pub sem: Option<f64>,
}

impl Reference {
    /// The name under which human results stand beside those of the papers' models.
    pub const PEOPLE: &str = "people";

    pub fn is_people(&self) -> bool {
        self.who == Self::PEOPLE
    }

    pub(crate) fn share(who: &'static str, share: Proportion, sem: Option<f64>) -> Self {
        Self { who, value: share.value(), n: share.trials, sem }
    }
}
