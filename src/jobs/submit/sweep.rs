//! A sweep as Slurm runs it: a job array with a task for each shard of each run, and a job after it
//! that merges the shards and writes one report.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use corvid_models::Precision;

use super::options::SbatchOption;

pub const LOGS: &str = "logs";
pub const RUNS: &str = "runs";
/// This folder holds a file for each task that has ended well since the last submission.
pub const FINISHED: &str = ".finished";

pub struct Sweep {
    pub job_name: String,
    /// This path and the three below are absolute.
    pub folder: PathBuf,
    /// The user's relative paths start here.
    pub working_folder: PathBuf,
    pub task_program: PathBuf,
    pub merge_program: PathBuf,
    pub runs: Vec<SweepRun>,
    pub shards: usize,
    /// The arguments that every `corvid run` of the sweep gets.
    pub run_options: Vec<OsString>,
    /// A task starts a thread for each CPU that it is given, since some clusters show it all CPUs.
    pub threads_from_slurm: bool,
    pub max_running: Option<NonZeroUsize>,
    pub task_options: Vec<SbatchOption>,
    pub merge_options: Vec<SbatchOption>,
}

pub struct SweepRun {
    /// The name of its folder.
    pub name: String,
    pub model: String,
    pub precision: Precision,
}

impl Sweep {
    pub fn tasks(&self) -> usize {
        self.runs.len() * self.shards
    }
}
