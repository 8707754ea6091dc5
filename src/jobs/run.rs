//! The main job: puts tasks to a model, into a run folder.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use corvid_diagnostics::Monitor;
use corvid_tasks::Request;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::dry_run::{self, DryRun};
use super::episodes::EpisodeWorkload;
use super::finished::FinishedRun;
use super::items::{ItemSpec, SelectedTask};
use super::{folder_name, model_record, unscored};
use crate::backends::{LocalSpec, ModelHandle, ModelSpec, Thinking, Usage};
use crate::context::JobContext;
use crate::machine::{self, Machine};
use crate::records::run::{EpisodeKey, Launch, Manifest, RunFolder, SavedEpisodes, Shard};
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
    SelectedTask::check_thinking(&tasks, spec.model.thinking(), &context.monitor)?;
    // A second copy of a running job stops before it loads a second copy of the model.
    spec.out.iter().try_for_each(|path| storage::check_unlocked(path))?;
    let mut model = spec.model.open(context)?;
    let path = spec.out.clone().unwrap_or_else(|| default_folder(&model, &spec.items, spec.shard));
    let seed = spec.items.options.seed;
    let manifest = Manifest { shard: spec.shard, ..manifest_for(&model, &tasks, seed)? };
    let answered = run_into(&mut model, &path, tasks, manifest, context)?;
    drop(model);
    answered.tell_of_surplus(&context.monitor);
    let run = answered.finish()?;
    let has_template =
        matches!(&spec.model, ModelSpec::Local(local) if local.load.chat_template.is_some());
    if has_template && run.tasks().iter().all(|task| task.prompting == "raw") {
        context.monitor.note(
            "--chat-template has no effect on plain-text prompts; pass --chat to put them in it",
        );
    }
    Ok(run)
}

/// Tells what a run of these items would do, without the weights.
pub fn dry_run(model: &LocalSpec, items: &ItemSpec, context: &JobContext) -> Result<DryRun> {
    let tasks = items.select(context)?;
    SelectedTask::check_thinking(&tasks, model.thinking, &context.monitor)?;
    let episodes = tasks.into_iter().flat_map(|task| task.episodes);
    let requests = episodes.flat_map(|episode| episode.named_requests()).map(|(id, request)| {
        // Only a request that is too long is changed by this.
        Ok((
            id,
            Ok(if items.options.truncate {
                Request::Truncated(Box::new(request))
            } else {
                request
            }),
        ))
    });
    dry_run::check(model, requests, context)
}

/// A run that has saved its last trial, and no longer needs its model.
pub struct AnsweredRun {
    folder: RunFolder,
    launch: Launch,
    title: String,
    tasks: Vec<String>,
    /// The episodes that the folder holds beyond each task's limit, from an earlier job.
    surplus: BTreeMap<String, usize>,
}

impl AnsweredRun {
    pub fn tell_of_surplus(&self, monitor: &Monitor) {
        for (task, episodes) in &self.surplus {
            monitor.warn(format!(
                "the folder already holds {episodes} episodes of {task} beyond this --limit, and the scores include them; pass another --out for the smaller sample"
            ));
        }
    }

    pub fn finish(self) -> Result<FinishedRun> {
        FinishedRun::close(self.folder, Some(self.launch), self.title, self.tasks)
    }
}

pub fn manifest_for(model: &ModelHandle, tasks: &[SelectedTask], seed: u64) -> Result<Manifest> {
    Ok(Manifest::new(model_record::of(model)?, seed, SelectedTask::records(tasks)))
}

/// Runs the episodes of the manifest's shard that the folder at `path` lacks.
pub fn run_into(
    model: &mut ModelHandle,
    path: &Path,
    tasks: Vec<SelectedTask>,
    manifest: Manifest,
    context: &JobContext,
) -> Result<AnsweredRun> {
    let (monitor, launch) = (&context.monitor, launch_beginning_now(model));
    let (names, shard) =
        (Vec::from_iter(tasks.iter().map(|task| task.name.clone())), manifest.shard);
    let manifest = Manifest { launches: vec![launch.clone()], ..manifest };
    let (mut folder, mut saved) = RunFolder::open(path, manifest, monitor)?;
    if let ModelHandle::Served(server) = model {
        unscored::reopen(server, &tasks, &mut folder, &mut saved)?;
    }
    let surplus = surplus(&tasks, &saved);

    let (start, gpus) =
        (Instant::now(), model.local().map(|local| local.gpus.clone()).unwrap_or_default());
    let save = |key: &_, trials| folder.append(key, trials);
    let (usage, joules) = gpus
        .measure(|| model.answer(&mut EpisodeWorkload::new(tasks, shard, &saved, monitor, save)))?;
    folder.add_notices([model.monitor().notices(), monitor.notices()].concat());
    let launch = Launch {
        settings: model.settings(),
        seconds: Some(start.elapsed().as_secs_f64()),
        peak_bytes: model.local().and(context.peak_memory()),
        gpu_peak_bytes: gpus.peak_bytes(),
        joules,
        usage,
        ..launch
    };
    let title = match shard {
        Shard::WHOLE => model.label(),
        shard => format!("{}, shard {shard}", model.label()),
    };
    Ok(AnsweredRun { folder, launch, title, tasks: names, surplus })
}

fn surplus(tasks: &[SelectedTask], saved: &SavedEpisodes) -> BTreeMap<String, usize> {
    let is_beyond_limit = |key: &&EpisodeKey| {
        tasks.iter().any(|task| task.name == key.task && key.episode >= task.record.limit)
    };
    saved.iter().filter(is_beyond_limit).counts_by(|key| key.task.clone()).into_iter().collect()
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
        gpu_peak_bytes: None,
        joules: None,
        usage: Usage::default(),
    }
}

/// Two specs that could not share a folder get different names.
pub fn default_folder(model: &ModelHandle, items: &ItemSpec, shard: Shard) -> PathBuf {
    let thinking = Thinking::suffix(model.thinking());
    let mut parts = match model {
        ModelHandle::Local(local) => {
            let random = local.model.random_weights.then(|| "random".into());
            let footprint = &local.loaded.footprint;
            let kv = folder_name::kv_suffix(footprint.unusual_kv());
            let precision = format!("{}{kv}{thinking}", footprint.precision);
            let adapter = local.model.adapter().map(|adapter| &*adapter.name);
            [folder_name::model_part(&local.model.name, adapter)]
                .into_iter()
                .chain(random)
                .chain([precision])
                .collect()
        }
        ModelHandle::Served(server) => vec![server.model.clone(), format!("served{thinking}")],
    };
    parts.extend(folder_name::item_parts(items));
    if !shard.is_whole() {
        parts.push(format!("shard{shard}").replace('/', "of"));
    }
    folder_name::under_runs(&parts)
}
