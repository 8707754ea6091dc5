//! The run folder: its manifest, its trials, its summary and its report.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use corvid_models::{Blame, refuse};
use corvid_tasks::Trial;
use serde::Deserialize;

use super::{Launch, Manifest, SavedRun, Summary};
use crate::report;
use crate::storage::{lock, replace, scan, unwritable, write_json};

pub(super) const MANIFEST: &str = "manifest.json";
pub(super) const TRIALS: &str = "trials.jsonl";
const SUMMARY: &str = "summary.json";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub struct EpisodeKey {
    pub task: String,
    pub episode: usize,
}

/// A run folder that this process alone writes to.
pub struct RunFolder {
    path: PathBuf,
    manifest: Manifest,
    trials: File,
    _lock: File,
}

impl RunFolder {
    /// Starts a folder, or continues one that was made with the same model and items.
    pub fn open(path: &Path, launch: Manifest) -> Result<Self> {
        let shown = path.display();
        let lock = lock(path)?;
        let manifest = match read_manifest(&path.join(MANIFEST))? {
            Some(mut earlier) => {
                earlier
                    .continue_with(launch)
                    .blame(|what| format!("{shown} was made with {what}; pass another --out"))?;
                earlier
            }
            None if path.join(TRIALS).exists() => {
                refuse!("{shown} has trials but no {MANIFEST}; pass another --out")
            }
            None => launch,
        };
        write_json(&path.join(MANIFEST), &manifest)?;
        let trials_path = path.join(TRIALS);
        if trials_path.exists() {
            tidy(&trials_path, Failures::Drop)?;
        }
        let trials = File::options().create(true).append(true).open(&trials_path);
        let trials = trials.with_context(|| unwritable(&trials_path))?;
        Ok(Self { path: path.into(), manifest, trials, _lock: lock })
    }

    pub fn saved_episodes(&self) -> Result<HashSet<EpisodeKey>> {
        let mut saved = HashSet::new();
        scan(&self.path.join(TRIALS), |key, _| _ = saved.insert(key))?;
        Ok(saved)
    }

    pub fn append(&mut self, key: &EpisodeKey, trials: Vec<Trial>) -> Result<()> {
        let mut lines = Vec::new();
        for trial in trials {
            serde_json::to_writer(&mut lines, &Trial { episode: key.episode, ..trial })?;
            lines.push(b'\n');
        }
        self.trials.write_all(&lines).with_context(|| unwritable(&self.path.join(TRIALS)))
    }

    /// Adds episodes that were graded elsewhere. Those that are here already must be the same.
    pub fn adopt(&mut self, task: &str, episodes: Vec<(usize, Vec<Trial>)>) -> Result<()> {
        let mut saved = BTreeMap::<usize, Vec<Trial>>::new();
        scan(&self.path.join(TRIALS), |trial: Trial, _| {
            if trial.task == task {
                saved.entry(trial.episode).or_default().push(Trial { episode: 0, ..trial });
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
        fresh.try_for_each(|(episode, trials)| {
            self.append(&EpisodeKey { task: task.into(), episode }, trials)
        })
    }

    /// Records the launch's work, orders the trials, sums them up and writes their report.
    pub fn close(mut self, launch: Option<Launch>) -> Result<Summary> {
        if let Some((begun, ended)) = self.manifest.launches.last_mut().zip(launch) {
            *begun = ended;
        }
        write_json(&self.path.join(MANIFEST), &self.manifest)?;
        tidy(&self.path.join(TRIALS), Failures::Keep)?;
        let run = SavedRun::read(&self.path)?;
        let summary = run.summary();
        write_json(&self.path.join(SUMMARY), &summary)?;
        report::write_beside(&run, &summary)?;
        Ok(summary)
    }
}

#[derive(PartialEq)]
enum Failures {
    Keep,
    /// So that they run again, perhaps with the setting that their error asked for.
    Drop,
}

/// Sorts the trials, which end in an order that depends on the batches, and drops a last line that
/// a crash cut short.
fn tidy(path: &Path, failures: Failures) -> Result<()> {
    #[derive(Deserialize)]
    struct Line {
        #[serde(flatten)]
        key: EpisodeKey,
        error: Option<String>,
    }
    let (mut lines, mut dropped) = (Vec::new(), HashSet::new());
    scan(path, |Line { key, error }, bytes| {
        dropped.extend((error.is_some() && failures == Failures::Drop).then(|| key.clone()));
        lines.push((key, bytes));
    })?;
    lines.retain(|(key, _)| !dropped.contains(key));
    lines.sort_by(|a, b| a.0.cmp(&b.0));
    let mut unsorted = File::open(path)?;
    replace(path, |out| {
        lines.iter().try_for_each(|(_, bytes)| {
            unsorted.seek(SeekFrom::Start(bytes.start))?;
            io::copy(&mut (&mut unsorted).take(bytes.end - bytes.start), out).map(drop)
        })
    })
}

pub(super) fn read_manifest(path: &Path) -> Result<Option<Manifest>> {
    #[derive(Deserialize)]
    struct Versioned {
        format_version: u32,
    }
    if !path.exists() {
        return Ok(None);
    }
    let unreadable =
        |cause| format!("{} is not a run's manifest ({cause}); pass another --out", path.display());
    let bytes = fs::read(path).blame(unreadable)?;
    let Versioned { format_version } = serde_json::from_slice(&bytes).blame(unreadable)?;
    if format_version > Manifest::FORMAT_VERSION {
        refuse!(
            "{} has format version {format_version}, which is newer than this Corvid; upgrade it",
            path.display()
        );
    }
    serde_json::from_slice(&bytes).blame(unreadable)
}
