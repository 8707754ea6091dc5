//! A task to run: a built-in one, a file, or items that a program defines.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use corvid_diagnostics::{OrRefuse, refuse};
use corvid_tasks::{Grader, ItemDraft, OwnTask};

use super::Prompt;
use super::request::strings;
use crate::context::JobContext;
use crate::jobs::data::task_error;
use crate::jobs::items::{ItemSpec, SelectedTask};

/// A question with its right answer. It means what a line of a task file does.
#[derive(Debug, Clone)]
#[must_use]
pub struct Item(ItemDraft);

impl Item {
    /// Asks for a free answer, which ends at a newline or after 64 tokens.
    pub fn new(prompt: impl Into<Prompt>, answer: impl Into<String>) -> Self {
        Self(ItemDraft {
            context: prompt.into().0,
            answer: answer.into(),
            choices: Vec::new(),
            stop: None,
            max_tokens: None,
            condition: Default::default(),
        })
    }

    /// Also asks which of these is likeliest. One of them is the answer.
    pub fn choices(self, choices: impl IntoIterator<Item: Into<String>>) -> Self {
        Self(ItemDraft { choices: strings(choices), ..self.0 })
    }

    /// Sets where the free answer ends. A limit of 0 asks for none.
    pub fn until(self, stop: &[&str], max_tokens: usize) -> Self {
        let (stop, max_tokens) = (Some(strings(stop.iter().copied())), Some(max_tokens));
        Self(ItemDraft { stop, max_tokens, ..self.0 })
    }

    /// Adds a condition. Results are broken down by each factor's levels.
    pub fn condition(mut self, factor: &str, level: impl ToString) -> Self {
        self.0.condition.insert(factor.into(), level.to_string().into());
        self
    }
}

/// The items to ask. A setting takes what the flag of its name does.
#[must_use]
pub struct Task {
    spec: ItemSpec,
    source: Option<String>,
    /// A task that is known by its name has none.
    items: Option<Vec<Item>>,
    /// The version of the program's own rule for free answers, and the rule.
    grader: Option<(u32, Grader)>,
}

impl Task {
    /// Defines a task. A free answer is right if it equals the item's, but for white space at the ends.
    pub fn new(name: &str, items: impl IntoIterator<Item = Item>) -> Self {
        Self { items: Some(items.into_iter().collect()), ..Self::named(name) }
    }

    /// Takes a name that `corvid tasks` lists, or the path of a task file.
    pub fn named(name: &str) -> Self {
        Self::several([name])
    }

    /// Takes any number of such names, for [`Model::run_all`](crate::Model::run_all) or a comparison.
    /// With none, it is the short suite.
    pub fn several(names: impl IntoIterator<Item: Into<String>>) -> Self {
        let spec = ItemSpec { tasks: strings(names), ..ItemSpec::default() };
        Self { spec, source: None, items: None, grader: None }
    }

    /// Takes this many episodes, spread over the conditions. The default, and 0, is the usual size.
    pub fn limit(mut self, episodes: usize) -> Self {
        self.spec.limit = NonZeroUsize::new(episodes);
        self
    }

    /// Sets the seed that decides which items are drawn.
    pub fn seed(mut self, seed: u64) -> Self {
        self.spec.options.seed = seed;
        self
    }

    /// Takes the `generated`, `published` or `bundled` items.
    pub fn source(self, source: &str) -> Self {
        Self { source: Some(source.into()), ..self }
    }

    /// Sends plain-text prompts as a user's message, in the model's chat template.
    pub fn chat(mut self) -> Self {
        self.spec.options.chat = true;
        self
    }

    /// Puts so many solved examples before each prompt.
    pub fn shots(mut self, count: usize) -> Self {
        self.spec.options.shots = Some(count);
        self
    }

    /// Cuts the start of a benchmark's prompt that does not fit the model's context.
    pub fn truncate(mut self) -> Self {
        self.spec.options.truncate = true;
        self
    }

    /// Reads data sets from `folder/org/name`, and not from the hub.
    pub fn datasets(mut self, folder: impl Into<PathBuf>) -> Self {
        self.spec.options.datasets = Some(folder.into());
        self
    }

    /// Sets one of the task's own options, as in `option("n", "1,2")` or
    /// `option("forced-choice", true)`.
    pub fn option(mut self, name: &str, value: impl ToString) -> Self {
        self.spec.options.task_options.insert(name.into(), value.to_string());
        self
    }

    /// Grades a defined task's free answers by `is_right(reply, answer)`, both trimmed.
    ///
    /// The usual rule is version 1. Give each new rule a higher one, so that a folder that an old
    /// rule graded is not resumed.
    pub fn marked_by(
        self,
        version: u32,
        is_right: impl Fn(&str, &str) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { grader: Some((version, Arc::new(is_right))), ..self }
    }

    /// Returns the spec of a named task, which a worker can be given.
    pub(super) fn spec(&self) -> Result<ItemSpec> {
        if self.items.is_some() {
            refuse!("a defined task cannot go to a worker; run each side, then use Compare::runs");
        } else if self.grader.is_some() {
            refuse!("a named task has its own grading; leave out marked_by, or use Task::new");
        }
        self.spec_with_source()
    }

    pub(super) fn select(&self, context: &JobContext) -> Result<Vec<SelectedTask>> {
        let Some(items) = &self.items else { return self.spec()?.select(context) };
        let (name, (version, grader)) = (&self.spec.tasks[0], self.grader.clone().unzip());
        let items = items.iter().map(|item| item.0.clone()).collect();
        let task = Box::new(OwnTask::from_items(name, items, grader).map_err(task_error)?);
        let mut selected = self.spec_with_source()?.select_from(vec![task], |_| None, context)?;
        for task in &mut selected {
            task.record.version = version.unwrap_or(task.record.version);
        }
        Ok(selected)
    }

    pub(super) fn spec_with_source(&self) -> Result<ItemSpec> {
        let source = self.source.as_deref().map(|name| serde_json::from_value(name.into()));
        let mut spec = self.spec.clone();
        spec.options.source =
            source.transpose().or_refuse(|cause| format!("the source is an {cause}"))?;
        Ok(spec)
    }
}
