//! The result of running several tasks.

use std::fmt;
use std::path::{Path, PathBuf};

use corvid_tasks::Named;

use crate::jobs::finished::FinishedRun;
use crate::table;
use crate::text::printable;

/// A finished run. It displays as the table that `corvid run` prints.
#[derive(Debug, Clone)]
pub struct Run {
    folder: PathBuf,
    text: String,
    json: String,
}

impl Run {
    pub(super) fn of(run: &FinishedRun) -> Self {
        let tasks = run.tasks();
        let by_name = Named(tasks.iter().map(|&task| (task.info.name.clone(), task)).collect());
        Self {
            folder: run.folder.clone(),
            text: format!("{}\n\n{}", printable(&run.title), table::results(&tasks, false)),
            json: serde_json::to_string_pretty(&by_name).expect("it has been saved as JSON"),
        }
    }

    /// Returns the folder that holds its trials and its report.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Returns each of its tasks by name, as `tasks` in `summary.json` has them.
    pub fn json(&self) -> String {
        self.json.clone()
    }
}

impl fmt::Display for Run {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}
