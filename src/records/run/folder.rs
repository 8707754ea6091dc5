//! Writes a run folder.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::Result;
use corvid_diagnostics::{Monitor, OrRefuse, refuse};
use corvid_tasks::Trial;

use super::log::{EpisodeKey, Index, Log};
use super::{Launch, MANIFEST, Manifest, SUMMARY, SavedRun, Summary, TRIALS};
use crate::backends::served::PromptKind;
use crate::records::storage::{lock, scan, write_json};

/// A run folder that this process alone writes to.
pub struct RunFolder {
    path: PathBuf,
    manifest: Manifest,
    /// A finished folder has none until a trial is added, so it stays finished whatever fails.
    log: Option<Log>,
    _lock: File,
}

/// The episodes that a folder held when it was opened.
pub type SavedEpisodes = HashSet<EpisodeKey>;

impl RunFolder {
    /// Starts a folder, or continues one that was made with the same model and items.
    pub fn open(path: &Path, launch: Manifest, monitor: &Monitor) -> Result<(Self, SavedEpisodes)> {
        let shown = path.display();
        let lock = lock(path)?;
        let earlier = Manifest::read(path)?;
        let finished_trials = earlier.as_ref().and_then(|earlier| earlier.trials);
        let resumed = earlier.is_some();
        let mut manifest = match earlier {
            Some(mut earlier) => {
                earlier.continue_with(launch).or_refuse(|what| {
                    format!("{shown} was made with {what}; pass another --out")
                })?;
                earlier
            }
            None if path.join(TRIALS).exists() => {
                refuse!("{shown} has trials but no {MANIFEST}; pass another --out")
            }
            None => launch,
        };
        manifest.add_notices(monitor.notices());
        let mut kept = Index::read(&path.join(TRIALS))?;
        kept.forget_failures();
        let mut folder = Self { path: path.into(), manifest, log: None, _lock: lock };
        if finished_trials != Some(kept.trials()) {
            if resumed {
                kept.rewrite()?;
            }
            folder.log()?;
        }
        if resumed {
            monitor.info(format!("resuming {shown}: kept {} trials", kept.trials()));
        }
        Ok((folder, kept.episodes.into_keys().collect()))
    }

    /// The first call saves the manifest, which marks the folder as unfinished.
    fn log(&mut self) -> Result<&mut Log> {
        match &mut self.log {
            Some(log) => Ok(log),
            unopened => {
                write_json(&self.path.join(MANIFEST), &self.manifest)?;
                Ok(unopened.insert(Log::open(&self.path.join(TRIALS))?))
            }
        }
    }

    /// Lists the episodes whose choices a server could not score.
    pub fn unscored(&self) -> Result<Vec<(EpisodeKey, PromptKind)>> {
        let episodes = Index::read(&self.path.join(TRIALS))?.episodes.into_iter();
        Ok(episodes.filter_map(|(key, entry)| Some((key, entry.unscored?))).collect())
    }

    /// Drops the episodes, so that they can run again.
    pub fn forget(&mut self, episodes: &[EpisodeKey]) -> Result<()> {
        // The folder is marked as unfinished before it loses a trial.
        self.log()?;
        self.log = None;
        let mut kept = Index::read(&self.path.join(TRIALS))?;
        episodes.iter().for_each(|key| _ = kept.episodes.remove(key));
        kept.rewrite()
    }

    pub fn add_notices(&mut self, notices: Vec<String>) {
        self.manifest.add_notices(notices);
    }

    pub fn append(&mut self, key: &EpisodeKey, trials: Vec<Trial>) -> Result<()> {
        self.log()?.append(key.episode, trials)
    }

    pub fn append_all(&mut self, index: &Index) -> Result<()> {
        if index.episodes.is_empty() { Ok(()) } else { self.log()?.append_all(index) }
    }

    /// Adds episodes that were graded elsewhere. Those that are here already must be the same.
    pub fn add_graded(&mut self, task: &str, episodes: Vec<(usize, Vec<Trial>)>) -> Result<()> {
        let mut saved = BTreeMap::<usize, Vec<Trial>>::new();
        scan(&self.path.join(TRIALS), |trial: Trial, _| {
            if trial.task == task {
                let unsaved = Trial { episode: 0, episode_size: 1, ..trial };
                saved.entry(trial.episode).or_default().push(unsaved);
            }
        })?;
        let differs = |(episode, trials): &&(usize, Vec<Trial>)| {
            saved.get(episode).is_some_and(|own| own != trials)
        };
        if let Some((_, trials)) = episodes.iter().find(differs) {
            refuse!(
                "{} holds other answers to {}; pass another --out",
                self.path.display(),
                trials[0].id
            );
        }
        let mut fresh = episodes.into_iter().filter(|(episode, _)| !saved.contains_key(episode));
        fresh.try_for_each(|(episode, trials)| self.log()?.append(episode, trials))
    }

    /// Records the launch's work, orders the trials and sums them up. `write_report` is called
    /// while the folder is still locked.
    pub fn close(
        mut self,
        launch: Option<Launch>,
        write_report: impl FnOnce(&SavedRun, &Summary) -> Result<()>,
    ) -> Result<(SavedRun, Summary)> {
        if let Some((begun, ended)) = self.manifest.launches.last_mut().zip(launch) {
            *begun = ended;
        }
        let index = Index::read(&self.path.join(TRIALS))?;
        if self.log.take().is_some() {
            index.rewrite()?;
        }
        self.manifest.trials = Some(index.trials());
        drop(index);
        write_json(&self.path.join(MANIFEST), &self.manifest)?;
        let run = SavedRun::read(&self.path)?;
        let summary = run.summary();
        write_json(&self.path.join(SUMMARY), &summary)?;
        write_report(&run, &summary)?;
        Ok((run, summary))
    }
}
