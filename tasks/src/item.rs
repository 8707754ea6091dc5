//! One question with its answer, as it is asked and exported.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{Context, Request};

/// The level of each factor that an item is at.
pub type Condition = BTreeMap<String, serde_json::Value>;

pub(crate) fn condition<const N: usize>(levels: [(&str, serde_json::Value); N]) -> Condition {
    levels.map(|(factor, level)| (factor.into(), level)).into()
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
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub choices: Vec<String>,
    /// The right text, which equals one of the choices, if there are any.
    pub answer: String,
    /// Further right texts, which only a user's own items have.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub aliases: Vec<String>,
    pub scoring: Scoring,
    pub stop: Vec<String>,
    /// A limit of 0 asks for no free answer.
    pub max_tokens: usize,
}

impl Item {
    pub(crate) fn right_answers(&self) -> impl Iterator<Item = &String> {
        [&self.answer].into_iter().chain(&self.aliases)
    }

    pub(crate) fn accepts_choice(&self, choice: &str) -> bool {
        choice == self.answer || self.aliases.iter().any(|alias| alias.trim() == choice.trim())
    }

    /// Returns the request for the free answer and then that for the choices, each if the item has
    /// one.
    pub fn requests(&self) -> Vec<Request> {
        let free = (self.max_tokens > 0).then(|| Request::Generate {
            context: self.context.clone(),
            stop: self.stop.clone(),
            max_tokens: self.max_tokens,
            sampling: None,
        });
        let choice = (!self.choices.is_empty()).then(|| Request::Score {
            context: self.context.clone(),
            choices: self.choices.clone(),
        });
        free.into_iter().chain(choice).collect()
    }
}
