//! The options that say what a sweep asks of Slurm.

use std::num::{NonZeroU16, NonZeroUsize};
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use corvid_diagnostics::BadInput;

use crate::slurm::SbatchOption;

#[derive(Args)]
#[command(next_help_heading = "Slurm")]
pub struct Cluster {
    /// Split each run into N tasks of the array
    #[arg(long, value_name = "N", default_value = "1")]
    pub shards: NonZeroU16,
    /// The most tasks that run at once [default: no cap]
    #[arg(long, value_name = "N")]
    pub max_running: Option<NonZeroUsize>,
    /// The partition to queue in
    #[arg(long, value_name = "NAME")]
    partition: Option<String>,
    /// The account to charge
    #[arg(long, value_name = "NAME")]
    account: Option<String>,
    /// Each task's time limit, such as 4:00:00; one that needs longer requeues itself and resumes
    #[arg(long, value_name = "TIME")]
    time: Option<String>,
    /// Each task's memory, such as 32G
    #[arg(long, value_name = "SIZE")]
    mem: Option<String>,
    /// Each task's CPUs, which --threads follows
    #[arg(long, value_name = "N", alias = "cpus-per-task")]
    cpus: Option<NonZeroUsize>,
    /// Each task's GPUs, such as 1 or a100:2
    #[arg(long, value_name = "[TYPE:]N")]
    gpus: Option<String>,
    /// Any other option of sbatch, as in --sbatch=--qos=high; repeat it for several
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true)]
    sbatch: Vec<SbatchOption>,
    /// The same for the job that merges, which otherwise queues where the tasks do, with no GPU
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true)]
    pub merge_sbatch: Vec<SbatchOption>,
    /// The corvid that the tasks run, such as a build for GPUs [default: this one]
    #[arg(long, value_name = "FILE")]
    pub program: Option<PathBuf>,
}

impl Cluster {
    /// Without `--cpus`, a task asks for a CPU for each of its `threads`.
    pub fn task_options(&self, threads: Option<usize>) -> Result<Vec<SbatchOption>> {
        let cpus = self.cpus.map(usize::from).or(threads).map(|cpus| cpus.to_string());
        let named = [
            ("partition", self.partition.clone()),
            ("account", self.account.clone()),
            ("time", self.time.clone()),
            ("mem", self.mem.clone()),
            ("cpus-per-task", cpus),
            // Unlike --gpus, this is understood by every selection plugin.
            ("gres", self.gpus.as_ref().map(|gpus| format!("gpu:{gpus}"))),
        ];
        let mut options = Vec::new();
        for (name, value) in named.iter().filter(|(_, value)| value.is_some()) {
            options.push(SbatchOption::new(name, value.as_deref()).map_err(BadInput)?);
        }
        options.extend(self.sbatch.iter().cloned());
        Ok(options)
    }
}
