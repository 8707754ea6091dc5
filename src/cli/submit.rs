//! `corvid submit`.

use std::io::Write;
use std::num::{NonZeroU16, NonZeroUsize};
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use corvid_models::Precision;
use itertools::Itertools;

use super::items::{ItemArgs, LimitArg};
use super::kv_cache::KvArg;
use super::model::{LoadArgs, MODEL_HELP, PRECISION_HELP, RuntimeArgs};
use super::output::shown;
use super::thinking::ThinkingArgs;
use crate::context::JobContext;
use crate::jobs::submit::{self, ClusterSpec, JobIds, SbatchOption, SubmitSpec, Submitted};
use crate::report;

#[derive(Args)]
#[command(
    after_help = "Each model runs at each precision. Weights are fetched before anything is \
    queued. Where you name no partition, time, memory or CPUs, the cluster's defaults hold."
)]
pub struct SubmitArgs {
    /// The sweep's folder, which every node must see; the same command again resumes it [default:
    /// one under runs/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Print the scripts; fetch no model, and submit nothing
    #[arg(long)]
    dry_run: bool,
    #[arg(long, help = format!("{MODEL_HELP}; repeat it, or use commas, for several"), required = true, help_heading = "Model")]
    model: Vec<String>,
    #[arg(long, value_name = "P,..", value_delimiter = ',', default_value = "auto", help = PRECISION_HELP, help_heading = "Model")]
    precision: Vec<Precision>,
    #[command(flatten)]
    kv: KvArg,
    /// The tasks, as for `corvid run` [default: a short suite]
    #[arg(long, value_name = "TASK,..", value_delimiter = ',')]
    task: Vec<String>,
    #[command(flatten)]
    limit: LimitArg,
    #[command(flatten)]
    items: ItemArgs,
    #[command(flatten)]
    thinking: ThinkingArgs,
    #[command(flatten)]
    load: LoadArgs,
    #[command(flatten)]
    runtime: RuntimeArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Slurm")]
struct ClusterArgs {
    /// Split each run into N tasks of the array
    #[arg(long, value_name = "N", default_value = "1")]
    shards: NonZeroU16,
    /// The most tasks that run at once [default: no cap]
    #[arg(long, value_name = "N")]
    max_running: Option<NonZeroUsize>,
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
    merge_sbatch: Vec<SbatchOption>,
    /// The corvid that the tasks run, such as a build for GPUs [default: this one]
    #[arg(long, value_name = "FILE")]
    program: Option<PathBuf>,
}

impl SubmitArgs {
    pub fn execute(self, out: &mut impl Write, context: &JobContext) -> Result<()> {
        if self.dry_run {
            return Ok(write!(out, "{}", submit::dry_run(&self.spec()?, context)?.join("\n"))?);
        }
        print(out, &submit::submit(&self.spec()?, context)?)
    }

    fn spec(self) -> Result<SubmitSpec> {
        // A comma in a path that exists is part of it.
        let models = self.model.iter().flat_map(|list| match Path::new(list).exists() {
            true => vec![list.as_str()],
            false => list.split(',').collect(),
        });
        Ok(SubmitSpec {
            models: models.unique().map(String::from).collect(),
            precisions: self.precision,
            items: self.items.spec(self.task, self.limit),
            thinking: self.thinking.for_local_model()?,
            load: self.load.options().with_kv(self.kv.kv_precision),
            runtime: self.runtime.options(),
            cluster: self.cluster.spec(),
            out: self.out,
        })
    }
}

impl ClusterArgs {
    fn spec(self) -> ClusterSpec {
        ClusterSpec {
            shards: self.shards,
            max_running: self.max_running,
            partition: self.partition,
            account: self.account,
            time: self.time,
            mem: self.mem,
            cpus: self.cpus,
            gpus: self.gpus,
            sbatch: self.sbatch,
            merge_sbatch: self.merge_sbatch,
            program: self.program,
        }
    }
}

fn print(out: &mut impl Write, Submitted { folder, sweep, ids }: &Submitted) -> Result<()> {
    let JobIds { array, merge } = ids;
    writeln!(out, "Job array: {array}")?;
    for (index, run) in sweep.runs.iter().enumerate() {
        let tasks = match (index * sweep.shards + 1, (index + 1) * sweep.shards) {
            (first, last) if first == last => format!("task {first}"),
            (first, last) => format!("tasks {first} to {last}"),
        };
        writeln!(out, "  {tasks}: {}", run.name)?;
    }
    writeln!(out, "Merge job: {merge}, once they have ended")?;
    writeln!(out, "Logs: {}", shown(&folder.join(submit::LOGS)))?;
    writeln!(out, "Runs: {}", shown(&folder.join(submit::RUNS)))?;
    writeln!(out, "Report: {}", shown(&folder.join(report::FILE)))?;
    Ok(writeln!(
        out,
        "Watch with `squeue -j {array},{merge}`; stop with `scancel {array} {merge}`."
    )?)
}

#[test]
fn the_scripts_arguments_mean_what_was_typed() {
    use std::ffi::OsString;

    use clap::{Command, FromArgMatches};

    let parse = |arguments: Vec<OsString>| {
        let words = ["submit", "--model=m"].map(OsString::from).into_iter().chain(arguments);
        let matches = SubmitArgs::augment_args(Command::new("submit")).try_get_matches_from(words);
        SubmitArgs::from_arg_matches(&matches.unwrap()).unwrap().spec().unwrap()
    };
    for typed in [
        "",
        "--thinking on --reasoning-tokens 7",
        "--task a,b --limit 3 --seed 4 --source bundled --chat --n 1 --n 3 --forced-choice",
        "--materials=-m --temperature 0.5 --chat-template t --random-weights --device cpu --split",
        "--kernels portable --kv-memory 9 --state-memory 8 --threads 2 --batch-tokens 7 --shots 2 --truncate --datasets d",
        "--adapter org/lora --kv-precision q4_0",
    ] {
        let spec = parse(typed.split_whitespace().map(OsString::from).collect());
        let again = parse(spec.run_arguments());
        assert_eq!(serde_json::json!(again), serde_json::json!(spec), "{typed}");
    }
}
