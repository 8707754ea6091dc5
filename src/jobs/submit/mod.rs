//! Queues a sweep of models and precisions on a Slurm cluster.

mod client;
mod options;
mod queue;
mod scripts;
mod shell;
mod spec;
mod sweep;

use std::env;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result};
use corvid_diagnostics::{OrRefuse, refuse};
use corvid_kernels::Platform;
use corvid_models::{ModelName, resolved_short_name};
use itertools::{Itertools, iproduct};
use sha2::{Digest, Sha256};

pub use self::options::SbatchOption;
pub use self::queue::JobIds;
pub use self::spec::{ClusterSpec, SubmitSpec};
use self::sweep::SweepRun;
pub use self::sweep::{LOGS, RUNS, Sweep};
use super::folder_name::{self, safe_name};
use crate::backends::{LocalSpec, Thinking};
use crate::context::JobContext;
use crate::jobs::items::SelectedTask;
use crate::records::comparison::Comparison;
use crate::records::run::SavedRun;

pub struct Submitted {
    /// The sweep's folder as the user knows it, where the sweep's own path is absolute.
    pub folder: PathBuf,
    pub sweep: Sweep,
    pub ids: JobIds,
}

pub fn submit(spec: &SubmitSpec, context: &JobContext) -> Result<Submitted> {
    let (folder, sweep) = plan(spec, context)?;
    client::require_sbatch()?;
    check_models(spec, &spec.models, context)?;
    context.monitor.check()?;
    let ids = sweep.queue(&context.monitor)?;
    Ok(Submitted { folder, sweep, ids })
}

/// Returns the scripts that would be queued, and fetches no model.
pub fn dry_run(spec: &SubmitSpec, context: &JobContext) -> Result<[String; 2]> {
    let (_, sweep) = plan(spec, context)?;
    let is_on_the_hub = |name: &String| matches!(ModelName::parse(name), Ok(ModelName::Hub { .. }));
    let needs_the_hub = |name: &&String| spec.load.adapter.iter().chain([*name]).any(is_on_the_hub);
    let at_hand = Vec::from_iter(spec.models.iter().filter(|name| !needs_the_hub(name)).cloned());
    check_models(spec, &at_hand, context)?;
    Ok(sweep.scripts()?.map(|script| script.text))
}

fn plan(spec: &SubmitSpec, context: &JobContext) -> Result<(PathBuf, Sweep)> {
    let default_folder = || folder_name::for_models("sweep", &spec.models, &spec.load, &spec.items);
    let shown = spec.out.clone().unwrap_or_else(default_folder);
    if SavedRun::is_at(&shown) || shown.join(Comparison::FILE).exists() {
        refuse!(
            "{} holds a run or a comparison, whose report this would replace; pass another --out",
            shown.display()
        );
    }
    let folder =
        path::absolute(&shown).or_refuse(|cause| format!("{cause}; pass another --out"))?;
    let real = real_path(&folder);
    if real.to_string_lossy().contains(['%', '\\']) {
        refuse!(
            "Slurm would read the % or \\ in {} as a pattern, and lose the logs; pass another --out",
            real.display()
        );
    }
    let launcher = context.launcher.as_ref();
    let own_program = &launcher.context("a sweep needs the corvid program to run")?.program;
    let task_options = spec.task_options()?;
    let sweep = Sweep {
        job_name: job_name(&real),
        folder,
        working_folder: env::current_dir()?,
        task_program: task_program(spec, &task_options, own_program)?,
        merge_program: own_program.clone(),
        runs: runs(spec),
        shards: spec.cluster.shards.get().into(),
        run_options: spec.run_arguments(),
        threads_from_slurm: spec.runtime.threads.is_none(),
        max_running: spec.cluster.max_running,
        task_options,
        merge_options: spec.cluster.merge_sbatch.clone(),
    };
    SelectedTask::check_thinking(&spec.items.select(context)?, spec.thinking, &context.monitor)?;
    Ok((shown, sweep))
}

fn task_program(spec: &SubmitSpec, options: &[SbatchOption], own: &Path) -> Result<PathBuf> {
    match &spec.cluster.program {
        Some(program) if program.is_file() => Ok(path::absolute(program)?),
        Some(program) => {
            refuse!("there is no file {}; pass --program a build of corvid", program.display())
        }
        None if Platform::BUILT.is_none() && options.iter().any(SbatchOption::asks_for_gpus) => {
            refuse!(
                "this build would leave the GPUs idle; make one with `--features cuda`, and pass it as --program"
            )
        }
        None => Ok(own.into()),
    }
}

/// A model keeps its folders' name when others are added after it.
fn runs(spec: &SubmitSpec) -> Vec<SweepRun> {
    let mut models = Vec::<(&str, String)>::new();
    for model in &spec.models {
        let mut stem = safe_name(&format!(
            "{:.50}",
            folder_name::model_part(model, spec.load.adapter.as_deref())
        ));
        if models.iter().any(|(_, earlier)| *earlier == stem) {
            stem += &format!("-{}", short_hash(model.as_bytes()));
        }
        models.push((model, stem));
    }
    let precisions = spec.precisions.iter().unique_by(|precision| precision.to_string());
    let kv = folder_name::kv_suffix(spec.load.kv_precision.fixed());
    let runs = iproduct!(&models, precisions).map(|((model, stem), &precision)| SweepRun {
        name: format!("{stem}-{precision}{kv}{}", Thinking::suffix(spec.thinking)),
        model: model.to_string(),
        precision,
    });
    runs.collect()
}

/// This also fetches the weights: once, and where there is a network, which a node may lack.
fn check_models(spec: &SubmitSpec, names: &[String], context: &JobContext) -> Result<()> {
    let local = |name: &str| LocalSpec {
        thinking: spec.thinking,
        ..LocalSpec::new(name, spec.precisions[0], &spec.load, spec.runtime)
    };
    // Only this program's own devices and kernels can be checked from here.
    let first = local(&spec.models[0]);
    if spec.cluster.program.is_none() && first.is_for_the_cpu() {
        first.placement(&context.monitor)?;
    }
    let models: Vec<_> = names.iter().map(|name| local(name).open(context)).try_collect()?;
    for (model, &precision) in iproduct!(&models, &spec.precisions) {
        model.footprint(precision)?;
    }
    models.iter().try_for_each(|model| model.whole_architecture().map(drop))
}

/// Follows links, as far as the folder exists.
fn real_path(folder: &Path) -> PathBuf {
    let existing = folder
        .ancestors()
        .find_map(|start| Some(start.canonicalize().ok()?.join(folder.strip_prefix(start).ok()?)));
    PathBuf::from_iter(existing.as_deref().unwrap_or(folder))
}

/// The queue is searched for this name, so it stands for one folder.
fn job_name(real: &Path) -> String {
    let hash = short_hash(real.as_os_str().as_encoded_bytes());
    format!("corvid-{:.30}-{hash}", safe_name(&resolved_short_name(real)))
}

fn short_hash(bytes: &[u8]) -> String {
    format!("{:.8x}", Sha256::digest(bytes))
}
