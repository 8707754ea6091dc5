//! What a task is.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};

use crate::chart::{Chart, Cohort, RunResults, breakdown};
use crate::{
    AnalysisInput, Answers, Datasets, Episodes, Findings, Info, Level, Options, OwnTaskRecord,
    Prompting, Published, Reference, Source, Trial,
};

/// A task holds no items. It reads or draws them for each [`Setup`], and can sum up a run without
/// them.
pub trait Task: Send + Sync {
    fn info(&self) -> Info;

    /// Returns the task's episodes. The setup's source is one of those that [`Info`] lists.
    fn episodes(&self, setup: &Setup) -> Result<Episodes>;

    /// Returns what people and the papers' models scored: over the whole task, or at one level of a
    /// factor. It is asked only where the run [has the paper's items](Self::has_the_papers_items).
    fn references(&self, _measure: &str, _level: Option<Level>) -> Vec<Reference> {
        Vec::new()
    }

    /// Tells whether the published figures apply to these trials.
    fn has_the_papers_items(&self, input: &AnalysisInput) -> bool {
        matches!(input.source, Source::Generated | Source::Published)
    }

    /// Returns the factor whose levels share their material, where that goes beyond an episode.
    fn cluster_factor(&self) -> Option<&'static str> {
        None
    }

    /// Returns the answer that a free reply comes to, so that equal answers can be counted.
    fn stated_answer<'a>(&self, trial: &'a Trial) -> Option<&'a str> {
        trial.response.as_deref().map(str::trim)
    }

    /// Adds the paper's analyses, and whatever else a reader of the scores should know.
    fn analyse(&self, _input: &AnalysisInput, _findings: &mut Findings) {}

    /// Describes the task's charts in the report. By default they show each headline score by every
    /// factor.
    fn charts(&self, cohort: &Cohort) -> Vec<Chart> {
        vec![breakdown::by_every_factor(cohort, |_| {})]
    }

    /// Returns the name that the charts give a level, unless they show it as it is.
    fn level_name(&self, _level: Level) -> Option<String> {
        None
    }

    /// Describes charts that set a family's tasks beside each other, from one run's results on each.
    /// The report asks one task of each family.
    fn charts_across_variants(&self, _results: &[RunResults]) -> Vec<Chart> {
        Vec::new()
    }

    /// Returns what a run folder keeps of the task. Only a user's own task has such a record.
    fn own_record(&self) -> Option<OwnTaskRecord> {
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

/// All that a task's items depend on.
#[derive(Clone)]
pub struct Setup<'a> {
    pub seed: u64,
    pub source: Source,
    pub options: Options,
    /// The file of the source `Supplied`.
    pub materials: Option<&'a Path>,
    pub published: &'a Published,
    pub datasets: Datasets,
    pub python: crate::Interpreter,
    /// Takes each notice of what a user's file has that was passed over, or may be misread.
    pub notify: Arc<dyn Fn(String) + Send + Sync>,
}

impl Setup<'_> {
    /// Returns the task's episodes, as they are sent.
    pub fn episodes(&self, task: &dyn Task) -> Result<Episodes> {
        let episodes = self.prompted_episodes(task)?;
        if self.options.temperature == 0.0 {
            return Ok(episodes);
        }
        Ok(crate::sampling::wrap(episodes, task.info().name, self))
    }

    fn prompted_episodes(&self, task: &dyn Task) -> Result<Episodes> {
        let mut episodes = task.episodes(self)?;
        if task.info().prompting != Prompting::Wrapped {
            return Ok(episodes);
        }
        if let Some(count) = self.options.shots {
            episodes = crate::shots::add(episodes, count, task, self)?;
        }
        Ok(if self.options.chat { crate::chat::wrap(episodes) } else { episodes })
    }

    pub fn materials(&self) -> Result<&Path> {
        self.materials.context("supplied items need a file; pass --materials")
    }
}
