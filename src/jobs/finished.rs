//! The last step of every job that fills a run folder.

use std::path::PathBuf;

use anyhow::Result;
use corvid_diagnostics::refuse;
use corvid_tasks::TaskSummary;

use crate::records::run::{Launch, RunFolder, Summary};
use crate::report;

/// A run folder that has its summary and its report.
pub struct FinishedRun {
    pub folder: PathBuf,
    /// The model, as a heading names it.
    pub title: String,
    /// The launch that has just ended, if a model worked on the folder.
    pub launch: Option<Launch>,
    /// The tasks of this job. The folder may hold others, from an earlier one.
    tasks: Vec<String>,
    summary: Summary,
}

impl FinishedRun {
    /// This holds every trial in memory, so a job that is done with its model drops that first.
    pub fn close(
        folder: RunFolder,
        launch: Option<Launch>,
        title: String,
        tasks: Vec<String>,
    ) -> Result<Self> {
        let (run, summary) = folder.close(launch.clone(), report::write_beside)?;
        Ok(Self { folder: run.path, title, launch, tasks, summary })
    }

    pub fn tasks(&self) -> Vec<&TaskSummary> {
        let own = self.summary.tasks.0.iter().filter(|(name, _)| self.tasks.contains(name));
        own.map(|(_, task)| task).collect()
    }

    /// Fails if any request of this job's tasks did.
    pub fn check_no_failures(&self) -> Result<()> {
        let failures = Vec::from_iter(self.tasks().into_iter().flat_map(|task| &task.failures));
        if let Some((_, first)) = failures.first() {
            let count: usize = failures.iter().map(|(count, _)| count).sum();
            refuse!(
                "{count} items had a request fail, which their scores leave out; the first is {first}"
            );
        }
        Ok(())
    }
}
