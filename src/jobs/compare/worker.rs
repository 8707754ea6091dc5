//! Loads one side's model, runs its items, and records its hidden states for the KL.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::cache::StateCache;
use super::inputs::InputHashes;
use super::spec::TextSpec;
use super::text::{ScoredText, Windows};
use super::transcripts::Transcripts;
use crate::backends::{LoadedModel, LocalSpec, ModelHandle};
use crate::context::JobContext;
use crate::jobs::cache::CacheKey;
use crate::jobs::items::{ItemSpec, SelectedTask};
use crate::jobs::os_path;
use crate::jobs::run::{manifest_for, run_into};
use crate::jobs::worker::WorkerSpec;
use crate::records::run::SavedRun;

#[derive(Serialize, Deserialize)]
pub struct SideWorker {
    /// The comparison's folder, and the name of this side's run folder in it.
    #[serde(with = "os_path")]
    pub folder: PathBuf,
    pub name: String,
    pub model: LocalSpec,
    pub items: ItemSpec,
    /// The number of episodes to answer of each task, in place of the items' limit.
    pub episodes: BTreeMap<String, usize>,
    /// The side on whose transcripts the hidden states are recorded. Without one, none are.
    pub base: Option<String>,
    pub text: Option<TextSpec>,
    pub kl_tokens: usize,
    pub hashes: InputHashes,
}

/// Where a side's hidden states are in the cache.
#[derive(Default, Serialize, Deserialize)]
pub struct CachedStates {
    pub tasks: BTreeMap<String, CacheKey>,
    pub text: Option<ScoredText>,
}

impl WorkerSpec for SideWorker {
    const SUBCOMMAND: &str = "compare-worker";

    type Output = CachedStates;

    fn work(&self, context: &JobContext) -> Result<CachedStates> {
        let tasks = first_episodes(&self.items, &self.episodes, context)?;
        let mut model = ModelHandle::Local(Box::new(self.model.load(context)?));
        let manifest = manifest_for(&model, &tasks, self.items.options.seed)?;
        self.hashes.check_run(&manifest)?;
        run_into(&mut model, &self.folder.join(&self.name), tasks, manifest, context)?.finish()?;
        match (&self.base, &mut model) {
            (Some(base), ModelHandle::Local(model)) => self.record_states(model, base, context),
            _ => Ok(CachedStates::default()),
        }
    }
}

/// Takes that many `episodes` of each task, in place of the items' limit.
pub fn first_episodes(
    items: &ItemSpec,
    episodes: &BTreeMap<String, usize>,
    context: &JobContext,
) -> Result<Vec<SelectedTask>> {
    let unlimited = ItemSpec { limit: Some(NonZeroUsize::MAX), ..items.clone() };
    let tasks = unlimited.select(context)?.into_iter().filter_map(|task| {
        let limit = *episodes.get(&task.name)?;
        Some(task.first(limit))
    });
    Ok(tasks.collect())
}

impl SideWorker {
    /// Computes the hidden states that the cache lacks.
    fn record_states(
        &self,
        model: &mut LoadedModel,
        base: &str,
        JobContext { monitor, .. }: &JobContext,
    ) -> Result<CachedStates> {
        let Self { folder, name, kl_tokens, .. } = self;
        let side = (name, json!(SavedRun::manifest_of(&folder.join(name))?.model).to_string());
        let (cache, mut cached) = (StateCache::of(folder), CachedStates::default());
        let base = SavedRun::read(&folder.join(base))?;
        for (task, transcripts) in Transcripts::read(&base, &self.episodes, *kl_tokens)? {
            let key = CacheKey::of((&side, &task, format!("{:?}", transcripts.turns)));
            if cache.has_states(key) {
                monitor.info(format!("kept the scores of the base's transcripts of {task}"));
            } else {
                monitor.info(format!("scoring the base's transcripts of {task}, for the KL"));
                cache.put_states(key, &transcripts.score(model)?)?;
            }
            cached.tasks.insert(task, key);
        }
        if let Some(text) = &self.text {
            let windows = Windows::read(text, &model.model)?;
            self.hashes.check_text(text, monitor)?;
            let key = CacheKey::of((&side, &windows, kl_tokens));
            cached.text = Some(windows.score(model, *kl_tokens, &cache, key)?);
        }
        Ok(cached)
    }
}
