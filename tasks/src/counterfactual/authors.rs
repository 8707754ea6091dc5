//! The authors' problem files, and their answers: replies, replies that they marked, or marks alone.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::problem::Set;
use super::variant::{self, Variant};
use super::{FIRST_ALPHABET, NAME, comprehension};
use crate::files::{Mark, Npz};
use crate::letter_strings::alphabet::Alphabet;
use crate::letter_strings::analogy::{Analogy, Transformation};
use crate::letter_strings::authors::{StoredChange, change};
use crate::{
    Answers, Episode, Outcome, Published, Recorded, Recording, Setup, Source, Task, Trial,
};

/// The order of the rows of marks in `acc.npz`.
const PLOT_ORDER: [Transformation; 6] = {
    use Transformation::*;
    [AddLetter, Succ, Pred, RemoveRedundant, FixAlphabet, Sort]
};

const MARKS_FILE: &str = "acc.npz";

pub fn problems(published: &Published) -> Result<Vec<(Set, Vec<Analogy>)>> {
    #[derive(Deserialize)]
    struct StoredSet {
        prob: Vec<[StoredChange; 2]>,
    }
    let read = |interval| -> Result<HashMap<Transformation, StoredSet>> {
        published.npz(NAME, &format!("all_prob_synthetic_int{interval}.npz"))?.get("all_prob")
    };
    let (files, alphabet) = ([read(1)?, read(2)?], Alphabet::new(FIRST_ALPHABET));
    let sets = Set::all().map(|set @ Set { transformation, interval }| {
        let stored =
            files[interval - 1].get(&transformation).context("a published set is missing")?;
        let analogies = stored.prob.iter().map(|[source, target]| {
            let (source, target) = (change(source, &alphabet, 1)?, change(target, &alphabet, 1)?);
            Ok(Analogy { transformation, source, target })
        });
        Ok((set, analogies.collect::<Result<_>>()?))
    });
    sets.collect()
}

/// The record that the authors kept of one trial.
struct StoredTrial {
    reply: Option<String>,
    mark: Option<Mark>,
}

/// Takes one file, or a folder, of which it reads the files that are this variant's.
pub fn answers(variant: &Variant, path: &Path, setup: &Setup) -> Result<Answers> {
    let mut kept = HashMap::new();
    for file in files(variant, path)? {
        for (set, row) in read(variant, &file)? {
            for (number, trial) in row.into_iter().enumerate() {
                let is_new = kept.insert(set.id(Source::Published, number), trial).is_none();
                let (shown, set) = (path.display(), set.name());
                ensure!(
                    is_new,
                    "{shown} holds two runs' answers to {set}; pass one file at a time"
                );
            }
        }
    }
    let episodes = variant.episodes(setup)?.all.enumerate();
    let graded = Vec::from_iter(episodes.filter_map(|(index, mut episode)| {
        let own = kept.remove(&episode.items().first()?.id)?;
        Some((index, vec![own.trial(&mut *episode)?]))
    }));
    if let Some(id) = kept.keys().min() {
        bail!(
            "{} answers {id}, which does not exist; pass the file as it was published",
            path.display()
        );
    }
    Ok(Answers::Graded(graded))
}

impl StoredTrial {
    /// Where the authors marked a reply by hand, their mark stands over our reading.
    fn trial(self, episode: &mut dyn Episode) -> Option<Trial> {
        let item = episode.items().pop()?;
        let mut trial = match self.reply {
            Some(reply) => {
                episode.replay(&Recording::from([(item.id, Recorded::text(reply))])).pop()?
            }
            None => Trial::unanswered(&item),
        };
        if let Some(Mark(right)) = self.mark.filter(|mark| trial.correct != Some(mark.0)) {
            if trial.response.is_some() {
                trial.flags = vec!["marked_otherwise_by_authors".into()];
            }
            (trial.correct, trial.outcome) = (Some(right), Some(Outcome::of(right)));
        }
        Some(trial)
    }
}

fn files(variant: &Variant, path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let entries =
        path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> =
        entries.with_context(|| format!("cannot read {} (check the path)", path.display()))?;
    files.retain(|file| {
        file.ends_with(MARKS_FILE) || file.to_string_lossy().ends_with("_results.npz")
    });
    files.sort();
    // If no file is this variant's, reading another's tells the user which task that file is for.
    if files.iter().any(|file| belongs_to(&label(file), variant).is_ok()) {
        files.retain(|file| belongs_to(&label(file), variant).is_ok());
    }
    Ok(files)
}

/// Returns the part of a path that names the run: a file's own name, with its folder's where that
/// is needed.
fn label(file: &Path) -> String {
    let file = std::path::absolute(file).unwrap_or(file.into());
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    match (name(&file), file.parent()) {
        (own, Some(folder)) if own == MARKS_FILE || own.starts_with("int") => {
            format!("{}/{own}", name(folder))
        }
        (own, _) => own,
    }
}

/// Checks that a file is the variant's, or else returns the task that it is for. A name that the
/// authors did not give fits any variant.
fn belongs_to(label: &str, variant: &Variant) -> Result<(), &'static str> {
    let owners: [(&str, &[&str]); 6] = [
        ("comprehension_check", &[comprehension::NAME]),
        ("code_execution_control", &[variant::CODE_CONTROL.name]),
        ("altalphabet", &[variant::CODE_SECOND_ALPHABET.name]),
        ("code_execution", &[variant::CODE.name]),
        ("_COT", &[variant::CHAIN_OF_THOUGHT.name]),
        // The rerun's files have the same names as the paper's.
        ("-preview_int", &[NAME, variant::PUZZLE_PROMPT.name]),
    ];
    match owners.iter().find(|(part, _)| label.contains(part)) {
        Some((_, tasks)) if !tasks.contains(&variant.name) => Err(tasks[0]),
        _ => Ok(()),
    }
}

/// Returns each set's trials, from its first problem on.
fn read(variant: &Variant, path: &Path) -> Result<Vec<(Set, Vec<StoredTrial>)>> {
    let (mut file, label, shown) = (Npz::open(path)?, label(path), path.display());
    if let Err(task) = belongs_to(&label, variant) {
        bail!("{shown} is from another condition; pass --task {task}");
    }
    let unnamed = |what| {
        format!("the name of {shown} does not give its {what}; keep the authors' name for it")
    };
    let rows = if file.has("prob_type_responses") {
        let set = Set::all().find(|set| label.contains(&set.name()));
        return Ok(vec![(set.with_context(|| unnamed("set"))?, marked_replies(&mut file, path)?)]);
    } else if file.has("ind_trial_results") {
        let marks = |mark| StoredTrial { reply: None, mark: Some(mark) };
        table(file.get("ind_trial_results")?, PLOT_ORDER, marks)
    } else {
        let replies = |reply| StoredTrial { reply: Some(reply), mark: None };
        table(file.get("all_prob_type_responses")?, Transformation::ALL, replies)
    };
    let rows = rows.with_context(|| {
        format!("{shown} lacks one row for each of six transformations; check that it is this task's file")
    })?;
    let interval = [1, 2].into_iter().find(|interval| label.contains(&format!("int{interval}")));
    let interval = interval.with_context(|| unnamed("interval, as int1 or int2"))?;
    Ok(rows
        .into_iter()
        .map(|(transformation, row)| (Set { transformation, interval }, row))
        .collect())
}

fn table<T>(
    rows: Vec<Vec<T>>,
    order: [Transformation; 6],
    keep: impl Fn(T) -> StoredTrial,
) -> Option<Vec<(Transformation, Vec<StoredTrial>)>> {
    let rows = rows.into_iter().map(|row| row.into_iter().map(&keep).collect());
    (rows.len() == order.len()).then(|| order.into_iter().zip(rows).collect())
}

fn marked_replies(file: &mut Npz, path: &Path) -> Result<Vec<StoredTrial>> {
    let replies: Vec<String> = file.get("prob_type_responses")?;
    let marks: Vec<Option<Mark>> = match file.has("prob_type_correct") {
        true => file.get("prob_type_correct")?,
        false => vec![None; replies.len()],
    };
    ensure!(
        marks.len() == replies.len(),
        "{} has more or fewer marks than replies; pass the file as it was published",
        path.display()
    );
    Ok(replies
        .into_iter()
        .zip(marks)
        .map(|(reply, mark)| StoredTrial { reply: Some(reply), mark })
        .collect())
}
