//! What is known of a task without its items.

use serde::{Deserialize, Serialize};

use crate::defined::Outline;
use crate::sampling::TEMPERATURE;
use crate::{Factor, Measure, TaskOption};

#[derive(Debug, Clone, Default)]
pub struct Info {
    pub name: String,
    pub summary: &'static str,
    pub credit: &'static str,
    /// The version is raised whenever the items, the prompts or the grading change.
    pub version: u32,
    /// The task is not a variant, and so is part of `all`.
    pub main: bool,
    /// The first source is the default, and needs nothing fetched.
    pub sources: Vec<Source>,
    /// The task's prompts are plain text, which `--chat` would wrap.
    pub completion: bool,
    /// The number of episodes from the default source.
    pub default_size: usize,
    /// The number of episodes in the short suite. Any model must manage that suite, so it has only
    /// short plain-text prompts.
    pub suite_size: usize,
    pub measures: Vec<Measure>,
    /// The factors that results are broken down by, the coarsest first. With none, every condition
    /// is used.
    pub factors: Vec<Factor>,
    /// The options that the task takes, beside those that every task does.
    pub options: &'static [TaskOption],
    /// An episode is one chat, and each saved trial holds only the messages that are new since the
    /// trial before it.
    pub trials_continue_a_chat: bool,
    /// Each prompt holds the items before it, and no item is spare to be an example.
    pub holds_earlier_items: bool,
    pub prompting: Prompting,
}

/// How `--shots` and `--chat` reach a task's prompts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Prompting {
    /// Plain-text prompts are wrapped: other items go before each, and each becomes a message.
    #[default]
    Wrapped,
    /// A definition puts its prompts together itself, by default with so many examples, if it takes any.
    Defined { shots: Option<usize> },
    /// The text is scored as it stands.
    RunningText,
}

impl Info {
    /// Returns its own options, and then those that every task takes.
    pub(crate) fn all_options(&self) -> Vec<TaskOption> {
        [self.options, &[TEMPERATURE]].concat()
    }

    /// Returns its usual number of examples, if it takes any.
    pub fn shots(&self) -> Option<usize> {
        match self.prompting {
            Prompting::Wrapped => (self.completion && !self.holds_earlier_items).then_some(0),
            Prompting::Defined { shots } => shots,
            Prompting::RunningText => None,
        }
    }

    /// Tells whether `--chat` changes its prompts.
    pub fn takes_chat(&self) -> bool {
        self.completion && self.prompting != Prompting::RunningText
    }

    /// Returns the name that a task shares with its variants.
    pub fn family(&self) -> &str {
        self.name.split_once('/').map_or(&self.name, |(family, _)| family)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// The items are drawn afresh by the paper's rules.
    Generated,
    /// The items are the authors' own items.
    Published,
    /// The items were written for this project, by a model.
    Bundled,
    /// The items come from the user's file.
    Supplied,
}

impl Source {
    pub fn name(self) -> &'static str {
        match self {
            Self::Generated => "generated",
            Self::Published => "published",
            Self::Bundled => "bundled",
            Self::Supplied => "supplied",
        }
    }

    /// Published items are marked in their ids, so that answers to them are never graded against
    /// another source's keys.
    pub(crate) fn id(self, own: impl std::fmt::Display) -> String {
        match self {
            Self::Published => format!("{}-{own}", self.name()),
            _ => own.to_string(),
        }
    }
}

/// The record that a run folder keeps of a user's task, to sum it up without its file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OwnTaskRecord {
    pub name: String,
    /// The hash is of the items, so that it does not depend on how the file was saved.
    pub sha256: String,
    pub(crate) completion: bool,
    /// Some of its items are chats.
    #[serde(default)]
    pub has_messages: bool,
    pub(crate) chance: Option<f64>,
    /// The keys of the conditions that results are not broken down by, in order of name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) labels: Vec<String>,
    /// Only a definition in TOML has this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) outline: Option<Outline>,
}
