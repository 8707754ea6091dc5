//! The authors' problem file and answer files.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;

use super::alphabet::{Alphabet, LATIN};
use super::analogy::{Analogy, Change, Transformation};
use super::problem::{CONCEPTS, Generalization, NUMBERS, Problem, Set};
use super::{NAME, Variant};
use crate::files::{Npz, Text};
use crate::{Answers, Published, Recorded, Recording, Source};

/// A string before and after its change.
pub type StoredChange = [Vec<Text>; 2];

#[derive(Deserialize)]
pub struct StoredSet {
    /// Each problem's source and target.
    pub prob: Vec<[StoredChange; 2]>,
    trans: Vec<Transformation>,
    #[serde(rename = "gen")]
    generalizations: Vec<Vec<Generalization>>,
}

pub fn stored(published: &Published) -> Result<HashMap<String, StoredSet>> {
    published.npz(NAME, "letter_string/all_prob.npz")?.get("all_prob")
}

/// Takes every `stride`th item, which leaves out fillers and doubles.
pub fn change(stored: &StoredChange, alphabet: &Alphabet, stride: usize) -> Result<Change> {
    let [before, after] =
        stored.each_ref().map(|items| alphabet.read(items.iter().step_by(stride)));
    Ok(Change { before: before?, after: after? })
}

impl StoredSet {
    pub fn problems(self) -> Result<Vec<Problem>> {
        let stored = self.prob.iter().zip(self.trans).zip(self.generalizations);
        let problems = stored.map(|(([source, target], transformation), mut generalizations)| {
            generalizations.sort();
            let doubling = [Generalization::Group, Generalization::Interleaved];
            let stride = 1 << doubling.iter().filter(|own| generalizations.contains(own)).count();
            let mut others = CONCEPTS.into_iter().chain([NUMBERS]).map(Alphabet::new);
            let target_symbols = others.find(|symbols| change(target, symbols, stride).is_ok());
            let letters = Alphabet::new(LATIN);
            let analogy = Analogy {
                transformation,
                source: change(source, &letters, 1)?,
                target: change(target, target_symbols.as_ref().unwrap_or(&letters), stride)?,
            };
            Ok(Problem { analogy, generalizations, target_symbols })
        });
        problems.collect()
    }
}

/// The file has a row for each set, whose entry `i` answers its problem `i`.
pub(super) fn answers(variant: Variant, path: &Path) -> Result<Answers> {
    let (shown, name) = (path.display(), path.file_stem().unwrap_or_default().to_string_lossy());
    if variant.is_respelled() {
        bail!("the authors did not run {}; pass --task {NAME}", variant.name());
    }
    let rows: Vec<Vec<String>> = Npz::open(path)?.get("all_prob_type_responses")?;
    let sets = Set::all();
    ensure!(
        rows.len() == sets.len(),
        "{shown} answers {} sets, and {NAME} has {}; check that it is this task's file",
        rows.len(),
        sets.len()
    );
    let answered = match name.split_once("letterstring_results") {
        Some((_, "")) => Variant::Standard,
        Some((_, "_noprompt")) => Variant::NoPrompt,
        Some((_, "_sentence")) => Variant::Sentence,
        _ => variant,
    };
    ensure!(answered == variant, "{shown} is in another format; pass --task {}", answered.name());
    let mut recording = Recording::new();
    for (set, replies) in sets.into_iter().zip(rows) {
        let id = |number| Source::Published.id(format!("{}-{number}", set.name()));
        recording.extend((0..).map(id).zip(replies.into_iter().map(Recorded::text)));
    }
    Ok(Answers::Replies(recording))
}
