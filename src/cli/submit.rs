//! `corvid submit`.

mod cluster;
mod forwarded;

use std::env;
use std::io::Write;
use std::path::{self, Path, PathBuf};

use anyhow::Result;
use clap::Args;
use corvid_diagnostics::{OrRefuse, refuse};
use corvid_kernels::Platform;
use corvid_models::{ModelName, Precision, resolved_short_name};
use itertools::{Itertools, iproduct};
use sha2::{Digest, Sha256};

use self::cluster::Cluster;
use self::forwarded::Forwarded;
use super::items::{ItemOptions, Limit};
use super::model::{Effort, Loading, MODEL_HELP, PRECISION_HELP};
use super::run::{file_name, folder_named};
use crate::compare::Comparison;
use crate::report;
use crate::run::SavedRun;
use crate::slurm::{self, Jobs, SbatchOption, Sweep, SweepRun};
use crate::text::printable;

#[derive(Args)]
#[command(
    after_help = "Each model runs at each precision. Weights are fetched before anything is \
    queued. Where you name no partition, time, memory or CPUs, the cluster's defaults hold."
)]
pub struct Submit {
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
    each_run: Forwarded<EachRun>,
    #[command(flatten)]
    cluster: Cluster,
}

/// The options of `corvid run` that all of a sweep's runs share.
#[derive(Args)]
struct EachRun {
    /// The tasks, as for `corvid run` [default: a short suite]
    #[arg(long, value_name = "TASK,..", value_delimiter = ',')]
    task: Vec<String>,
    #[command(flatten)]
    limit: Limit,
    #[command(flatten)]
    items: ItemOptions,
    #[command(flatten)]
    loading: Loading,
    #[command(flatten)]
    effort: Effort,
}

impl Submit {
    pub fn execute(self, out: &mut impl Write) -> Result<()> {
        let shown = self.out.clone().unwrap_or_else(|| self.default_folder());
        let sweep = self.sweep(&shown)?;
        let EachRun { task, limit, items, .. } = &self.each_run.parsed;
        items.assignments(task, limit)?;
        if !self.dry_run {
            slurm::require_sbatch()?;
        }
        self.check_models()?;
        if self.dry_run {
            return Ok(write!(out, "{}", sweep.scripts()?.map(|script| script.text).join("\n"))?);
        }
        let jobs = sweep.submit()?;
        announce(out, &sweep, jobs, &shown)
    }

    /// A comma in a path that exists is part of it.
    fn models(&self) -> Vec<&str> {
        let lists = self.model.iter().map(|list| match Path::new(list).exists() {
            true => vec![list.as_str()],
            false => list.split(',').collect(),
        });
        lists.flatten().unique().collect()
    }

    fn default_folder(&self) -> PathBuf {
        let EachRun { task, limit, items, .. } = &self.each_run.parsed;
        let models = self.models().iter().map(resolved_short_name).join("+");
        folder_named(vec!["sweep".into(), format!("{models:.100}")], task, limit, items)
    }

    fn sweep(&self, folder: &Path) -> Result<Sweep> {
        if SavedRun::is_at(folder) || folder.join(Comparison::FILE).exists() {
            refuse!(
                "{} holds a run or a comparison, whose report this would replace; pass another --out",
                folder.display()
            );
        }
        let folder =
            path::absolute(folder).or_refuse(|cause| format!("{cause}; pass another --out"))?;
        let real = real_path(&folder);
        if real.to_string_lossy().contains(['%', '\\']) {
            refuse!(
                "Slurm would read the % or \\ in {} as a pattern, and lose the logs; pass another --out",
                real.display()
            );
        }
        let threads = self.each_run.parsed.effort.threads;
        let task_options = self.cluster.task_options(threads)?;
        Ok(Sweep {
            job_name: job_name(&real),
            folder,
            working_folder: env::current_dir()?,
            task_program: self.task_program(&task_options)?,
            merge_program: env::current_exe()?,
            runs: self.runs(),
            shards: self.cluster.shards.get().into(),
            run_options: self.each_run.words.clone(),
            threads_from_slurm: threads.is_none(),
            max_running: self.cluster.max_running,
            task_options,
            merge_options: self.cluster.merge_sbatch.clone(),
        })
    }

    fn task_program(&self, options: &[SbatchOption]) -> Result<PathBuf> {
        match &self.cluster.program {
            Some(program) if program.is_file() => Ok(path::absolute(program)?),
            Some(program) => {
                refuse!("there is no file {}; pass --program a build of corvid", program.display())
            }
            None if Platform::BUILT.is_none()
                && options.iter().any(SbatchOption::asks_for_gpus) =>
            {
                refuse!(
                    "this build would leave the GPUs idle; make one with `--features cuda`, and pass it as --program"
                )
            }
            None => Ok(env::current_exe()?),
        }
    }

    /// A model keeps its folders' name when others are added after it.
    fn runs(&self) -> Vec<SweepRun> {
        let mut models = Vec::<(&str, String)>::new();
        for model in self.models() {
            let mut stem = file_name(&format!("{:.50}", resolved_short_name(model)));
            if models.iter().any(|(_, earlier)| *earlier == stem) {
                stem += &format!("-{}", short_hash(model.as_bytes()));
            }
            models.push((model, stem));
        }
        let precisions = self.precision.iter().unique_by(|precision| precision.to_string());
        let runs = iproduct!(&models, precisions).map(|((model, stem), &precision)| SweepRun {
            name: format!("{stem}-{precision}"),
            model: model.to_string(),
            precision,
        });
        runs.collect()
    }

    /// This also fetches the weights: once, and where there is a network, which a node may lack.
    fn check_models(&self) -> Result<()> {
        let EachRun { loading, effort, .. } = &self.each_run.parsed;
        let mut opened = Vec::new();
        for name in self.models() {
            let options = loading.of(name, self.precision[0], *effort);
            if self.cluster.program.is_none() && options.is_for_the_cpu() {
                options.placement()?;
            }
            if !(self.dry_run && matches!(ModelName::parse(name)?, ModelName::Hub { .. })) {
                opened.push(options.open()?.0);
            }
        }
        for model in opened {
            self.precision
                .iter()
                .try_for_each(|&precision| model.footprint(precision).map(drop))?;
            model.whole_architecture()?;
        }
        Ok(())
    }
}

/// With links followed, as far as it exists.
fn real_path(folder: &Path) -> PathBuf {
    let existing = folder
        .ancestors()
        .find_map(|start| Some(start.canonicalize().ok()?.join(folder.strip_prefix(start).ok()?)));
    PathBuf::from_iter(existing.as_deref().unwrap_or(folder))
}

/// The queue is searched for it, so it stands for one folder.
fn job_name(real: &Path) -> String {
    let hash = short_hash(real.as_os_str().as_encoded_bytes());
    format!("corvid-{:.30}-{hash}", file_name(&resolved_short_name(real)))
}

fn short_hash(bytes: &[u8]) -> String {
    format!("{:.8x}", Sha256::digest(bytes))
}

fn announce(out: &mut impl Write, sweep: &Sweep, jobs: Jobs, folder: &Path) -> Result<()> {
    let Jobs { array, merge } = jobs;
    let shown = |name| printable(&folder.join(name).display().to_string());
    writeln!(out, "Job array: {array}")?;
    for (index, run) in sweep.runs.iter().enumerate() {
        let tasks = match (index * sweep.shards + 1, (index + 1) * sweep.shards) {
            (first, last) if first == last => format!("task {first}"),
            (first, last) => format!("tasks {first} to {last}"),
        };
        writeln!(out, "  {tasks}: {}", run.name)?;
    }
    writeln!(out, "Merge job: {merge}, once they have ended")?;
    writeln!(out, "Logs: {}", shown(slurm::LOGS))?;
    writeln!(out, "Runs: {}", shown(slurm::RUNS))?;
    writeln!(out, "Report: {}", shown(report::FILE))?;
    Ok(writeln!(
        out,
        "Watch with `squeue -j {array},{merge}`; stop with `scancel {array} {merge}`."
    )?)
}
