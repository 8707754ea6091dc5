//! `trials.jsonl`: episodes are appended as they end, and sorted when the run does.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use corvid_tasks::Trial;
use itertools::Itertools;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::backends::served::PromptKind;
use crate::records::storage::{Journal, replace, scan, unwritable};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EpisodeKey {
    pub task: String,
    pub episode: usize,
}

/// Where an episode's trials lie in the file.
#[derive(Default)]
pub struct Entry {
    lines: Vec<Range<u64>>,
    /// The number of trials that it has when it is whole.
    size: usize,
    failed: bool,
    /// Its place in a data set, if it is from one.
    row: Option<usize>,
    /// The kind of prompt whose choices the server could not score.
    pub unscored: Option<PromptKind>,
}

/// The whole episodes of a file. One that a crash cut short is left out, though some of its lines
/// may be there.
pub struct Index {
    path: PathBuf,
    pub episodes: BTreeMap<EpisodeKey, Entry>,
}

impl Index {
    pub fn read(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Line {
            task: String,
            episode: usize,
            episode_size: Option<usize>,
            error: Option<String>,
            #[serde(default)]
            flags: Vec<String>,
            messages: Option<IgnoredAny>,
            details: Option<Details>,
        }
        #[derive(Deserialize)]
        struct Details {
            row: Option<serde_json::Value>,
        }
        let mut episodes = BTreeMap::<_, Entry>::new();
        if path.exists() {
            scan(
                path,
                |Line { task, episode, episode_size, error, flags, messages, details }, bytes| {
                    let entry = episodes.entry(EpisodeKey { task, episode }).or_default();
                    entry.lines.push(bytes);
                    entry.size = episode_size.unwrap_or(1);
                    entry.row = details.and_then(|own| own.row?.as_u64()?.try_into().ok());
                    entry.failed |= error.is_some();
                    if flags.iter().any(|flag| flag == Trial::NO_LOGPROBS) {
                        entry.unscored =
                            Some(messages.map_or(PromptKind::Text, |_| PromptKind::Chat));
                    }
                },
            )?;
        }
        episodes.retain(|_, entry| entry.lines.len() == entry.size);
        Ok(Self { path: path.into(), episodes })
    }

    pub fn trials(&self) -> usize {
        self.episodes.values().map(|entry| entry.size).sum()
    }

    /// Drops the failed episodes so that they run again, perhaps with the fix that was named.
    pub fn forget_failures(&mut self) {
        self.episodes.retain(|_, entry| !entry.failed);
    }

    /// Writes the episodes in order, which for a data set is that of its rows.
    pub fn copy_to(&self, out: &mut impl Write) -> io::Result<()> {
        if self.episodes.is_empty() {
            return Ok(());
        }
        let (mut file, mut line) = (File::open(&self.path)?, Vec::new());
        let entries = self.episodes.iter().sorted_by_key(|(key, entry)| (&key.task, entry.row));
        for bytes in entries.flat_map(|(_, entry)| &entry.lines) {
            line.resize((bytes.end - bytes.start) as usize, 0);
            file.seek(SeekFrom::Start(bytes.start))?;
            file.read_exact(&mut line)?;
            out.write_all(&line)?;
        }
        Ok(())
    }

    /// Leaves the file with these episodes alone, in order. The order in which they ended depended
    /// on the batches.
    pub fn rewrite(&self) -> Result<()> {
        replace(&self.path, |out| self.copy_to(out))
    }
}

pub struct Log {
    path: PathBuf,
    journal: Journal,
}

impl Log {
    pub fn open(path: &Path) -> Result<Self> {
        let journal = Journal::open(path).with_context(|| unwritable(path))?;
        Ok(Self { path: path.into(), journal })
    }

    pub fn append(&mut self, episode: usize, trials: Vec<Trial>) -> Result<()> {
        let (mut lines, episode_size) = (Vec::new(), trials.len());
        for trial in trials {
            serde_json::to_writer(&mut lines, &Trial { episode, episode_size, ..trial })?;
            lines.push(b'\n');
        }
        self.journal.write_all(&lines).with_context(|| unwritable(&self.path))
    }

    pub fn append_all(&mut self, other: &Index) -> Result<()> {
        other.copy_to(&mut self.journal).with_context(|| unwritable(&self.path))
    }
}
