//! A sweep on Slurm: a job array with a task for each shard of each run, and a job after it that
//! merges the shards and writes one report.

mod client;
mod options;
mod scripts;
mod shell;

use std::ffi::OsString;
use std::fs;
use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result};
use corvid_diagnostics::refuse;
use corvid_models::Precision;

pub use self::client::require_sbatch;
pub use self::options::SbatchOption;
pub use self::scripts::Script;
use crate::storage::{lock, replace};
use crate::text::notice;

pub const LOGS: &str = "logs";
pub const RUNS: &str = "runs";
/// Holds a file for each task that has ended well since the sweep was last submitted.
const FINISHED: &str = ".finished";

pub struct Sweep {
    pub job_name: String,
    /// Absolute, like the three paths below.
    pub folder: PathBuf,
    /// Where the user's relative paths start.
    pub working_folder: PathBuf,
    pub task_program: PathBuf,
    pub merge_program: PathBuf,
    pub runs: Vec<SweepRun>,
    pub shards: usize,
    /// For each `corvid run`.
    pub run_options: Vec<OsString>,
    /// A thread for each CPU that the task is given, since not every cluster hides the others.
    pub threads_from_slurm: bool,
    pub max_running: Option<NonZeroUsize>,
    pub task_options: Vec<SbatchOption>,
    pub merge_options: Vec<SbatchOption>,
}

pub struct SweepRun {
    /// Of its folder.
    pub name: String,
    pub model: String,
    pub precision: Precision,
}

pub struct Jobs {
    pub array: u64,
    pub merge: u64,
}

impl Sweep {
    pub fn tasks(&self) -> usize {
        self.runs.len() * self.shards
    }

    /// Queues both jobs, or neither.
    pub fn submit(&self) -> Result<Jobs> {
        let _lock = lock(&self.folder)?;
        self.refuse_if_queued()?;
        let [array, merge] = self.scripts()?;
        self.prepare_folder([&array, &merge])?;

        let array = client::sbatch(&self.folder, &array, None)?;
        let merge = client::sbatch(&self.folder, &merge, Some(array)).inspect_err(|_| {
            notice(match client::scancel(array) {
                Ok(()) => {
                    format!("the job array {array} is cancelled, since nothing would merge it")
                }
                Err(cause) => format!("warning: {cause:#}; run `scancel {array}`"),
            })
        })?;
        Ok(Jobs { array, merge })
    }

    /// A folder's lock may not reach from one node to another.
    fn refuse_if_queued(&self) -> Result<()> {
        match client::queued(&self.job_name) {
            Ok(jobs) if jobs.is_empty() => {}
            Ok(jobs) => refuse!(
                "the sweep in {} is still in the queue; wait for it, or stop it with `scancel {}`",
                self.folder.display(),
                jobs.join(" ")
            ),
            Err(cause) => {
                notice(format!("warning: cannot tell if this sweep is queued already ({cause:#})"))
            }
        }
        Ok(())
    }

    fn prepare_folder(&self, scripts: [&Script; 2]) -> Result<()> {
        let finished = self.folder.join(FINISHED);
        let cleared = if finished.exists() { fs::remove_dir_all(&finished) } else { Ok(()) };
        cleared
            .and_then(|()| fs::create_dir(&finished))
            .and_then(|()| fs::create_dir_all(self.folder.join(LOGS)))
            .with_context(|| format!("cannot write to {}", self.folder.display()))?;
        scripts.into_iter().try_for_each(|Script { file, text, .. }| {
            replace(&self.folder.join(file), |out| out.write_all(text.as_bytes()))
        })
    }
}
