//! A run folder, read without its model.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use anyhow::Result;
use corvid_diagnostics::refuse;
use corvid_tasks::{Context as Prompt, Trial};
use serde_json::json;

use super::{MANIFEST, Manifest, Summary, TRIALS};
use crate::records::storage::scan;

pub struct SavedRun {
    pub path: PathBuf,
    pub manifest: Manifest,
    /// The trials by task, in order of episode. Prompts and traces are most of the file and no
    /// statistic reads their text, so these have none.
    pub trials: BTreeMap<String, Vec<Trial>>,
}

impl SavedRun {
    pub fn is_at(path: &Path) -> bool {
        path.join(MANIFEST).exists()
    }

    /// Reads the manifest of a run that has a file of trials.
    pub fn manifest_of(path: &Path) -> Result<Manifest> {
        let Some(manifest) = Manifest::read(path)?.filter(|_| path.join(TRIALS).is_file()) else {
            refuse!(
                "{} has no {MANIFEST} and {TRIALS}; pass a folder that `corvid run` made",
                path.display()
            );
        };
        Ok(manifest)
    }

    pub fn read(path: &Path) -> Result<Self> {
        let manifest = Self::manifest_of(path)?;
        let mut trials = BTreeMap::<String, Vec<Trial>>::new();
        let mut conditions = HashMap::new();
        scan(&path.join(TRIALS), |trial: Trial, _| {
            let shared = conditions.entry(json!(trial.condition).to_string());
            let condition = shared.or_insert(trial.condition).clone();
            let mut trial = Trial { context: Prompt::Text(String::new()), condition, ..trial };
            trial.traces.iter_mut().for_each(|trace| trace.text = String::new());
            trials.entry(trial.task.clone()).or_default().push(trial);
        })?;
        if manifest.trials.is_none() {
            trials.values_mut().for_each(drop_torn_episode);
            trials.retain(|_, trials| !trials.is_empty());
        }
        // A run that was cut off has not sorted them yet.
        trials.values_mut().for_each(|trials| trials.sort_by_key(|trial| trial.episode));
        Ok(Self { path: path.into(), manifest, trials })
    }

    /// Visits each trial with its prompt, in the file's order.
    pub fn each_whole_trial(&self, mut visit: impl FnMut(Trial)) -> Result<()> {
        scan(&self.path.join(TRIALS), |trial, _| visit(trial))
    }

    pub fn summary(&self) -> Summary {
        Summary::new(&self.manifest, &self.trials)
    }
}

/// Only the last episode to be written can be cut short.
fn drop_torn_episode(trials: &mut Vec<Trial>) {
    let Some(last) = trials.last() else { return };
    let present = trials.iter().rev().take_while(|trial| trial.episode == last.episode).count();
    if present < last.episode_size {
        trials.truncate(trials.len() - present);
    }
}
