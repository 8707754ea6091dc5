//! Grading answers that were recorded elsewhere.

mod answers;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Result, bail, ensure};

use self::answers::AnswerFile;
use crate::notices::Notify;
use crate::{Answers, Episodes, Recording, Setup, Source, Task, Trial};

/// A generator never ends, so the search for an id stops after this many episodes without any.
const PATIENCE: usize = 20_000;

const CHAINED: &str = "this task's items follow one another. An export shows each after the right \
                       answers to those before it, where a run shows the model's own, so their \
                       figures may differ";

const ONLY_CHOICES: &str = "some items have only their choice recorded, so their free answer is \
                            left out; `corvid score --free-answers` gives both";

/// Grades answers in JSON, or one of the authors' files. Returns each answered episode's index and
/// trials, and sets the source to the one that the answers belong to.
pub fn grade(task: &dyn Task, path: &Path, setup: &mut Setup) -> Result<Vec<(usize, Vec<Trial>)>> {
    let publishes = task.info().sources.contains(&Source::Published);
    let graded = match AnswerFile::read(path, &*setup.notify)? {
        Some(file) => {
            let (mark, mut ids) = (Source::Published.id(""), file.recording.keys());
            if publishes && !file.recording.is_empty() && ids.all(|id| id.starts_with(&mark)) {
                setup.source = Source::Published;
            }
            let AnswerFile { recording, keys } = file;
            let graded = replay(task, path, setup, recording)?;
            let trials = Vec::from_iter(graded.iter().flat_map(|(_, trials)| trials));
            check_same_items(path, &trials, &keys)?;
            note_gaps(&trials, graded.len(), &*setup.notify);
            graded
        }
        None => {
            setup.source = Source::Published;
            match task.authors_answers(path, setup)? {
                Answers::Replies(recording) => replay(task, path, setup, recording)?,
                Answers::Graded(graded) => graded,
            }
        }
    };
    ensure!(!graded.is_empty(), "{} holds no answers; pass another --answers", path.display());
    Ok(graded)
}

/// Ids are the same under every seed, so only the `keys` that an export had can show a mix-up.
fn check_same_items(path: &Path, trials: &[&Trial], keys: &HashMap<String, String>) -> Result<()> {
    for Trial { task, id, answer, .. } in trials {
        ensure!(
            keys.get(id).is_none_or(|key| key.trim() == answer.trim()),
            "in {}, '{id:.80}' has another answer than that item of {task}; pass the --task, --seed \
             and other options that the items were exported with",
            path.display()
        );
    }
    Ok(())
}

/// Names what keeps the figures from being those of a run.
fn note_gaps(trials: &[&Trial], episodes: usize, notify: Notify) {
    if trials.len() > episodes {
        notify(CHAINED.into());
    }
    if trials.iter().any(|trial| trial.has_flag(Trial::NO_FREE_ANSWER)) {
        notify(ONLY_CHOICES.into());
    }
}

fn replay(
    task: &dyn Task,
    path: &Path,
    setup: &Setup,
    mut recording: Recording,
) -> Result<Vec<(usize, Vec<Trial>)>> {
    let (mut graded, mut last_found) = (Vec::new(), 0);
    let Episodes { default_size, all, .. } = setup.episodes(task)?;
    for (index, mut episode) in all.enumerate() {
        if recording.is_empty() || index > last_found + PATIENCE {
            break;
        }
        let trials = episode.replay(&recording);
        trials.iter().for_each(|trial| _ = recording.remove(&trial.id));
        if !trials.is_empty() {
            graded.push((index, trials));
            last_found = index;
        }
    }
    if let Some(first) = recording.keys().min() {
        bail!(
            "{} has {} ids that no {} item of {} has, such as '{first:.80}'; pass the --task, --source \
             and --materials that the items were exported with",
            path.display(),
            recording.len(),
            setup.source.name(),
            task.info().name
        );
    }
    let size = default_size.max(last_found + 1);
    if (1..size).contains(&graded.len()) {
        (setup.notify)(format!(
            "{} answers {} of {size} episodes; the others are left out, and do not count as wrong",
            path.display(),
            graded.len()
        ));
    }
    Ok(graded)
}
