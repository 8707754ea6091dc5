//! What a task is.

use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use crate::{
    Answers, Episodes, Evidence, Factor, Findings, Level, Measure, Outline, Published, Reference,
    n_back,
};

/// A task holds no items. It reads or draws them for each [`Setup`], and can sum up a run without
/// them.
pub trait Task: Send + Sync {
    fn info(&self) -> Info;

    /// The source is one of those that [`Info`] lists.
    fn episodes(&self, setup: &Setup) -> Result<Episodes>;

    /// What people and the papers' models scored: over the whole task, or at one level of a factor.
    /// It is asked only where the run [has the paper's items](Self::has_the_papers_items).
    fn references(&self, _measure: &str, _level: Option<Level>) -> Vec<Reference> {
        Vec::new()
    }

    /// Whether the published figures apply to these trials.
    fn has_the_papers_items(&self, evidence: &Evidence) -> bool {
        matches!(evidence.source, Source::Generated | Source::Published)
    }

    /// The factor whose levels share their material, where that goes beyond an episode.
    fn cluster_factor(&self) -> Option<&'static str> {
        None
    }

    /// The paper's analyses, and whatever else a reader of the scores should know.
    fn analyse(&self, _evidence: &Evidence, _findings: &mut Findings) {}

    /// Only a user's own task has one.
    fn outline(&self) -> Option<Outline> {
        None
    }

    /// Reads one of the authors' own answer files. The source is then `Published`.
    fn authors_answers(&self, path: &Path, _setup: &Setup) -> Result<Answers> {
        bail!(
            "{} is not JSON Lines, and no other answers exist for {}; write a line of \
             {{\"id\": .., \"response\": ..}} for each item",
            path.display(),
            self.info().name
        )
    }
}

#[derive(Debug, Clone)]
pub struct Info {
    pub name: String,
    pub summary: &'static str,
    pub credit: &'static str,
    /// Raised whenever the items, the prompts or the grading change.
    pub version: u32,
    /// Not a variant, and so part of `all`.
    pub main: bool,
    /// The first is the default, and needs nothing fetched.
    pub sources: Vec<Source>,
    /// Its prompts are plain text, which `--chat` would wrap.
    pub completion: bool,
    /// In episodes from the default source.
    pub default_size: usize,
    /// Its episodes in the short suite, which any model must manage: plain text, and short prompts.
    pub suite_size: usize,
    pub measures: Vec<Measure>,
    /// What results are broken down by, the coarsest first. With none, by every condition.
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
    /// From the user's file.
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

/// The choices that change a task's trials, beside its source and the seed. The manifest keeps them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    /// Plain-text prompts are sent as a user's message.
    pub chat: bool,
    /// N-back's values of n, in rising order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub n: Vec<usize>,
    /// N-back's answers are chosen by log-probability, not generated.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub forced_choice: bool,
    /// 0 is greedy. Only n-back takes another.
    pub temperature: f32,
}

impl Options {
    pub const POSSIBLE_N: RangeInclusive<usize> = n_back::POSSIBLE_N;

    /// Without those that mean nothing to the task.
    pub fn for_task(&self, info: &Info) -> Self {
        let own = match info.name.split_once('/') {
            Some((n_back::STUDY, _)) => Self { n: n_back::values_of_n(self), ..*self },
            _ => Self::default(),
        };
        Self { chat: self.chat && info.completion, ..own }
    }
}

/// All that a task's items depend on.
#[derive(Clone)]
pub struct Setup<'a> {
    pub seed: u64,
    pub source: Source,
    pub options: Options,
    /// The file of the source `Supplied`.
    pub materials: Option<&'a Path>,
    pub published: &'a Published,
    pub python: crate::Interpreter,
}

impl Setup<'_> {
    /// The task's episodes, as they are sent.
    pub fn episodes(&self, task: &dyn Task) -> Result<Episodes> {
        let episodes = task.episodes(self)?;
        Ok(if self.options.chat { crate::chat::wrap(episodes) } else { episodes })
    }

    pub fn materials(&self) -> Result<&Path> {
        self.materials.context("supplied items need a file; pass --materials")
    }
}
