//! Joins the shards of a run.

use std::path::{Path, PathBuf};

use anyhow::Result;
use corvid_diagnostics::{OrRefuse, refuse};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::finished::FinishedRun;
use crate::context::JobContext;
use crate::records::run::{Index, Manifest, RunFolder, SavedRun, Shard, TRIALS};

/// An error names at most this many of the missing shards.
const MOST_NAMED: usize = 20;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct MergeSpec {
    /// The folder of each shard.
    pub shards: Vec<PathBuf>,
    pub out: PathBuf,
}

struct SavedShard<'a> {
    path: &'a Path,
    manifest: Manifest,
    index: Index,
}

/// Nothing is written unless the shards make up one whole run. Like a run, a merge can be repeated.
pub fn merge(spec: &MergeSpec, context: &JobContext) -> Result<FinishedRun> {
    let parts: Vec<_> = spec.shards.iter().map(|path| SavedShard::read(path)).try_collect()?;
    let Some(first) = parts.first() else { refuse!("there is nothing to merge; name the shards") };
    for (earlier, part) in parts.iter().enumerate() {
        part.check_beside(first, &parts[..earlier])?;
    }
    check_none_missing(&parts)?;

    let in_order = parts.iter().sorted_by_key(|part| part.manifest.shard);
    let launches = in_order.flat_map(|part| part.manifest.launches.clone()).collect();
    let mut manifest =
        Manifest { shard: Shard::WHOLE, launches, trials: None, ..first.manifest.clone() };
    manifest.add_notices(parts.iter().flat_map(|part| part.manifest.notices.clone()).collect());
    let (mut folder, kept) = RunFolder::open(&spec.out, manifest.clone(), &context.monitor)?;
    for SavedShard { mut index, .. } in parts {
        context.monitor.check()?;
        index.episodes.retain(|key, _| !kept.contains(key));
        folder.append_all(&index)?;
    }
    FinishedRun::close(folder, None, manifest.model.label([]), manifest.tasks.into_keys().collect())
}

impl<'a> SavedShard<'a> {
    fn read(path: &'a Path) -> Result<Self> {
        let (manifest, index) = (SavedRun::manifest_of(path)?, Index::read(&path.join(TRIALS))?);
        let (shown, shard) = (path.display(), manifest.shard);
        let fix = "run its command again to finish it";
        match (manifest.trials, index.trials()) {
            (None, _) => refuse!("{shown}, shard {shard}, is unfinished; wait for it, or {fix}"),
            (Some(due), held) if held != due => {
                refuse!("{shown}, shard {shard}, holds {held} whole trials of its {due}; {fix}")
            }
            _ => {}
        }
        if let Some(key) = index.episodes.keys().find(|key| !shard.holds(key.episode)) {
            refuse!(
                "{shown} overlaps another shard: episode {} of {} is not in shard {shard}; run that shard into a new folder",
                key.episode,
                key.task
            );
        }
        Ok(Self { path, manifest, index })
    }

    fn check_beside(&self, first: &Self, earlier: &[Self]) -> Result<()> {
        let (shown, shard) = (self.path.display(), self.manifest.shard);
        first.manifest.check_same_run(&self.manifest).or_refuse(|what| {
            let first = first.path.display();
            format!("{shown} does not match {first}, which was made with {what}; merge the shards of one run")
        })?;
        if let Some(double) = earlier.iter().find(|part| part.manifest.shard == shard) {
            let double = double.path.display();
            refuse!(
                "{double} and {shown} overlap, since both are shard {shard}; name only one of them"
            );
        }
        Ok(())
    }
}

fn check_none_missing(parts: &[SavedShard]) -> Result<()> {
    let all = parts[0].manifest.shard.siblings();
    let count = all.len() - parts.len();
    let missing = all.filter(|&shard| parts.iter().all(|part| part.manifest.shard != shard));
    let named = missing.take(MOST_NAMED).join(", ");
    let more = count.checked_sub(MOST_NAMED).filter(|&more| more > 0);
    match (count, more.map(|more| format!(" and {more} more")).unwrap_or_default()) {
        (0, _) => Ok(()),
        (1, _) => refuse!("shard {named} is missing; run it with --shard, and name its folder too"),
        (_, more) => refuse!(
            "shards {named}{more} are missing; run them with --shard, and name their folders too"
        ),
    }
}
