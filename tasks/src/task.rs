//! What a task is.

use serde::{Deserialize, Serialize};

use crate::{Answer, Condition, Context, Request, Trial};

pub trait Task: Send + Sync {
    fn info(&self) -> Info;

    /// The episodes, in an order that spreads every prefix evenly over the conditions. Each depends
    /// on the seed and its index alone. A generated task goes on past its default size.
    fn episodes(&self, seed: u64) -> Box<dyn Iterator<Item = Box<dyn Episode>> + Send>;

    /// What people and the papers' models scored: over the whole task, or at one level of a factor.
    fn references(&self, measure: &str, level: Option<Level>) -> Vec<Reference>;
}

/// One item, or a run of items that share a conversation.
pub trait Episode: Send {
    /// What it asks, for export.
    fn items(&self) -> Vec<Item>;

    /// Takes the answers to its last requests, in order; the first call has none.
    fn advance(&mut self, answers: Vec<Answer>) -> Step;
}

pub enum Step {
    Ask(Vec<Request>),
    Done(Vec<Trial>),
}

#[derive(Debug, Clone)]
pub struct Info {
    pub name: String,
    pub summary: &'static str,
    pub credit: &'static str,
    /// Raised whenever the items, the prompts or the grading change.
    pub version: u32,
    pub source: Source,
    /// In episodes, as is `suite_size`.
    pub default_size: usize,
    /// Its share of the short suite.
    pub suite_size: usize,
    pub measures: Vec<Measure>,
    /// What results are broken down by, the coarsest first.
    pub factors: Vec<Factor>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// Drawn afresh by the paper's rules.
    Generated,
    /// The authors' own items.
    Published,
    /// Written for this project, by a model.
    Bundled,
}

impl Source {
    pub const ALL: [Self; 3] = [Self::Generated, Self::Published, Self::Bundled];

    pub fn name(self) -> &'static str {
        match self {
            Self::Generated => "generated",
            Self::Published => "published",
            Self::Bundled => "bundled",
        }
    }
}

/// A share of trials that were right.
#[derive(Debug, Clone)]
pub struct Measure {
    pub name: &'static str,
    pub label: &'static str,
    pub chance: Option<f64>,
    /// `None` leaves the trial out.
    pub mark: fn(&Trial) -> Option<bool>,
}

/// A key of the trials' conditions.
#[derive(Debug, Clone)]
pub struct Factor {
    pub name: &'static str,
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
    pub correct: usize,
    pub total: usize,
    /// For people, the standard error over participants.
    pub standard_error: Option<f64>,
}

impl Reference {
    pub fn value(&self) -> f64 {
        self.correct as f64 / self.total as f64
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Scoring {
    Sum,
    Mean,
}

/// One line of an export.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Item {
    pub task: String,
    pub id: String,
    pub condition: Condition,
    #[serde(flatten)]
    pub context: Context,
    pub choices: Vec<String>,
    /// Equals one of the choices, if there are any.
    pub answer: String,
    pub scoring: Scoring,
    pub stop: Vec<String>,
    pub max_tokens: usize,
}

impl Item {
    /// The free answer, then the choices.
    pub fn requests(&self) -> Vec<Request> {
        vec![
            Request::Generate {
                context: self.context.clone(),
                stop: self.stop.clone(),
                max_tokens: self.max_tokens,
            },
            Request::Score { context: self.context.clone(), choices: self.choices.clone() },
        ]
    }
}
