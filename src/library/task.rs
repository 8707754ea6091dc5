//! A task that a program defines, and its scores.

use std::sync::Arc;

use anyhow::Result;
use corvid_tasks::{Grader, ItemDraft, Metric, Options, OwnTask, Source, Task as _};

use super::Prompt;
use super::request::strings;
use crate::cli::user_error;
use crate::run::{Assignment, Summary, TaskRecord};

/// A question with its right answer. It means what a line of a task file does.
#[derive(Debug, Clone)]
#[must_use]
pub struct Item(ItemDraft);

impl Item {
    /// It asks for a free answer, which ends at a newline or after 64 tokens.
    pub fn new(prompt: impl Into<Prompt>, answer: impl Into<String>) -> Self {
        let (choices, stop, max_tokens, condition) = Default::default();
        let (context, answer) = (prompt.into().0, answer.into());
        Self(ItemDraft { context, answer, choices, stop, max_tokens, condition })
    }

    /// It also asks which of these is likeliest. One of them is the answer.
    pub fn choices(self, choices: impl IntoIterator<Item: Into<String>>) -> Self {
        Self(ItemDraft { choices: strings(choices), ..self.0 })
    }

    /// Where the free answer ends. A limit of 0 asks for none.
    pub fn until(self, stop: &[&str], max_tokens: usize) -> Self {
        let stop = Some(strings(stop.iter().copied()));
        Self(ItemDraft { stop, max_tokens: Some(max_tokens), ..self.0 })
    }

    /// Results are broken down by each factor's levels.
    pub fn condition(mut self, factor: &str, level: impl ToString) -> Self {
        self.0.condition.insert(factor.into(), level.to_string().into());
        self
    }
}

/// Items, and the rule that marks their free answers.
#[must_use]
pub struct Task {
    name: String,
    items: Vec<Item>,
    grader: Option<(u32, Grader)>,
}

impl Task {
    /// A free answer is right if it equals the item's, but for white space at the ends.
    pub fn new(name: &str, items: impl IntoIterator<Item = Item>) -> Self {
        Self { name: name.into(), items: items.into_iter().collect(), grader: None }
    }

    /// Marks free answers by `is_right(reply, answer)`, both trimmed. The usual rule is version 1: give
    /// each new rule a higher one, so that a folder marked by an old rule is not resumed.
    pub fn marked_by(
        self,
        version: u32,
        is_right: impl Fn(&str, &str) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { grader: Some((version, Arc::new(is_right))), ..self }
    }

    pub(super) fn assignment(&self) -> Result<Assignment> {
        let items = self.items.iter().map(|item| item.0.clone()).collect();
        let (version, grader) = self.grader.clone().unzip();
        let task = OwnTask::from_items(&self.name, items, grader).map_err(user_error)?;
        let own = task.own_record();
        let record = TaskRecord {
            version: version.unwrap_or(task.info().version),
            source: Source::Supplied,
            materials_sha256: own.as_ref().map(|own| own.sha256.clone()),
            own,
            options: Options::default(),
            limit: self.items.len(),
        };
        Ok(Assignment { task: self.name.clone(), record, episodes: task.questions().all })
    }

    pub(super) fn scores_in(&self, summary: &Summary) -> Scores {
        let task =
            summary.tasks.0.iter().find(|(name, _)| *name == self.name).map(|(_, task)| task);
        let score = |name: &str| {
            let (_, metric) = task?.metrics.0.iter().find(|(metric, _)| metric == name)?;
            Score::of(metric)
        };
        Scores {
            accuracy: score("accuracy"),
            choice_accuracy: score("choice_accuracy"),
            failed: task.and_then(|task| task.failures.as_ref()).map_or(0, |(count, _)| *count),
        }
    }
}

/// A task's headline scores. The run folder's `summary.json` has the rest.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Scores {
    /// Of the free answers, if any were asked for.
    pub accuracy: Option<Score>,
    /// Of the choices, if any item has some.
    pub choice_accuracy: Option<Score>,
    /// Items whose request failed. The scores leave them out, and `trials.jsonl` says why.
    pub failed: usize,
}

/// The share of items that were right.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Score {
    /// From 0 to 1.
    pub value: f64,
    /// The items that it is over.
    pub n: usize,
    /// Wilson's 95% interval.
    pub ci95: [f64; 2],
}

impl Score {
    fn of(metric: &Metric) -> Option<Self> {
        Some(Self { value: metric.value, n: metric.n, ci95: metric.ci95? })
    }
}
