//! The main job: puts tasks to a model, into a run folder.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use corvid_models::resolved_short_name;
use serde::{Deserialize, Serialize};

use super::dry_run::{self, DryRun};
use super::episodes::EpisodeWorkload;
use super::finished::FinishedRun;
use super::items::{ItemSpec, SelectedTask};
use super::{folder_name, model_record};
use crate::backends::{LocalSpec, ModelHandle, ModelSpec, Usage};
use crate::context::JobContext;
use crate::machine::{self, Machine};
use crate::records::run::{Launch, Manifest, RunFolder, Shard};
use crate::records::storage;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RunSpec {
    pub model: ModelSpec,
    pub items: ItemSpec,
    pub shard: Shard,
    /// The default is a folder under `runs/`, named after the rest of the spec.
    pub out: Option<PathBuf>,
}

pub fn run(spec: &RunSpec, context: &JobContext) -> Result<FinishedRun> {
    let tasks = spec.items.select(context)?;
    // A second copy of a running job stops before it loads a second copy of the model.
    spec.out.iter().try_for_each(|path| storage::check_unlocked(path))?;
    let mut model = spec.model.open(context)?;
    let path = spec.out.clone().unwrap_or_else(|| default_folder(spec, &model));
    let answered =
        run_into(&mut model, &path, tasks, spec.items.options.seed, spec.shard, context)?;
    drop(model);
    answered.finish()
}

/// Tells what a run of these items would do, without the weights.
pub fn dry_run(model: &LocalSpec, items: &ItemSpec, context: &JobContext) -> Result<DryRun> {
    let episodes = items.select(context)?.into_iter().flat_map(|task| task.episodes);
    let requests = episodes.flat_map(|episode| episode.items()).flat_map(|item| {
        item.requests().into_iter().map(move |request| Ok((item.id.clone(), Ok(request))))
    });
    dry_run::check(model, requests, context)
}

/// A run that has saved its last trial, and no longer needs its model.
pub struct AnsweredRun {
    folder: RunFolder,
    launch: Launch,
    title: String,
    tasks: Vec<String>,
}

impl AnsweredRun {
    pub fn finish(self) -> Result<FinishedRun> {
        FinishedRun::close(self.folder, Some(self.launch), self.title, self.tasks)
    }
}

/// Runs the shard's episodes that the folder at `path` lacks.
pub fn run_into(
    model: &mut ModelHandle,
    path: &Path,
    tasks: Vec<SelectedTask>,
    seed: u64,
    shard: Shard,
    context: &JobContext,
) -> Result<AnsweredRun> {
    let (monitor, launch) = (&context.monitor, launch_beginning_now(model));
    let names = Vec::from_iter(tasks.iter().map(|task| task.name.clone()));
    let manifest = Manifest::new(model_record::of(model)?, seed, SelectedTask::records(&tasks));
    let manifest = Manifest { shard, launches: vec![launch.clone()], ..manifest };
    let (mut folder, saved) = RunFolder::open(path, manifest, monitor)?;

    let start = Instant::now();
    let save = |key: &_, trials| folder.append(key, trials);
    let usage = model.answer(&mut EpisodeWorkload::new(tasks, shard, &saved, monitor, save))?;
    let launch = Launch {
        settings: model.settings(),
        seconds: Some(start.elapsed().as_secs_f64()),
        peak_bytes: model.local().and(context.peak_memory()),
        usage,
        ..launch
    };
    let title = match shard {
        Shard::WHOLE => model.label(),
        shard => format!("{}, shard {shard}", model.label()),
    };
    Ok(AnsweredRun { folder, launch, title, tasks: names })
}

fn launch_beginning_now(model: &ModelHandle) -> Launch {
    Launch {
        corvid_version: env!("CARGO_PKG_VERSION").into(),
        started: jiff::Timestamp::now().to_string(),
        settings: model.settings(),
        host: machine::host_name(),
        machine: Machine::this(),
        load_seconds: model.local().map_or(0.0, |local| local.load_seconds),
        seconds: None,
        peak_bytes: None,
        usage: Usage::default(),
    }
}

/// Two specs that could not share a folder get different names.
fn default_folder(spec: &RunSpec, model: &ModelHandle) -> PathBuf {
    let mut parts = match model {
        ModelHandle::Local(local) => {
            let random = local.model.random_weights.then(|| "random".into());
            let precision = local.loaded.footprint.precision.clone();
            [resolved_short_name(&local.name)]
                .into_iter()
                .chain(random)
                .chain([precision])
                .collect()
        }
        ModelHandle::Served(server) => vec![server.model.clone(), "served".into()],
    };
    parts.extend(folder_name::item_parts(&spec.items));
    if !spec.shard.is_whole() {
        parts.push(format!("shard{}", spec.shard).replace('/', "of"));
    }
    folder_name::under_runs(&parts)
}
