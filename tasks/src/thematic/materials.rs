//! Items in JSON Lines: the bundled ones, which a model wrote, a user's own, and the forge's.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use super::NAME;
use super::puzzle::{CANDIDATES, Puzzle, SHOWN};
use crate::files::json::{Object, Record};
use crate::files::{self, Text};
use crate::notices::{Notify, unread};
use crate::prose::one_line;
use crate::{Source, seed};

pub const BUNDLED: &str = include_str!("items.jsonl");

const FIELDS: [&str; 6] = ["id", "theme", "examples", "anti_examples", "answer", "distractors"];

/// An item whose candidates are not yet in any order.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Material {
    pub id: String,
    /// The theme is never shown to the model.
    pub theme: String,
    pub examples: Vec<String>,
    pub anti_examples: Vec<String>,
    pub answer: String,
    pub distractors: Vec<String>,
}

pub fn bundled() -> Result<Vec<Material>> {
    parse("the bundled items", BUNDLED, &drop)
}

pub fn read(path: &Path, notify: Notify) -> Result<Vec<Material>> {
    let name = path.display().to_string();
    parse(&name, &files::decode(&name, &files::read(path)?)?, notify)
}

pub fn parse(name: &str, text: &str, notify: Notify) -> Result<Vec<Material>> {
    let (mut materials, mut ids, mut others) = (Vec::new(), HashSet::new(), BTreeSet::new());
    for Record { place, fields } in files::json::records(name, text)? {
        others.extend(fields.keys().filter(|key| !FIELDS.contains(&key.as_str())).cloned());
        let material = Material::parse(fields, materials.len() + 1)
            .map_err(|cause| anyhow!("{place}: {cause}"))?;
        ensure!(
            ids.insert(material.id.clone()),
            "{place} uses the id '{:.80}' again; give each item its own",
            material.id
        );
        materials.push(material);
    }
    ensure!(!materials.is_empty(), "{name} holds no items; write one on each line");
    unread(name, others, &FIELDS).into_iter().for_each(notify);
    Ok(materials)
}

/// Shuffles the candidates. In each run of eight items the answer takes each place once, so a
/// liking for some place earns nothing.
pub fn deal(materials: Vec<Material>, seed: u64) -> Vec<Puzzle> {
    let mut random = seed::stream(NAME, "places", seed);
    let places = std::iter::repeat_with(move || {
        let mut places = Vec::from_iter(0..CANDIDATES);
        places.shuffle(&mut random);
        places
    });
    Vec::from_iter(materials.into_iter().zip(places.flatten()).map(|(material, key)| {
        let Material { id, examples, anti_examples, answer, distractors: mut candidates, .. } =
            material;
        candidates.shuffle(&mut seed::stream(NAME, &format!("candidates {id}"), seed));
        candidates.insert(key, answer);
        Puzzle { id, examples, anti_examples, candidates, key }
    }))
}

impl Material {
    fn parse(fields: Object, position: usize) -> Result<Self> {
        #[derive(Deserialize)]
        struct Line {
            id: Option<Text>,
            theme: Option<Text>,
            examples: Vec<Text>,
            anti_examples: Vec<Text>,
            answer: Text,
            distractors: Vec<Text>,
        }
        let line: Line = serde_json::from_value(fields.into()).map_err(|cause| {
            anyhow!(
                "{:.200}; give each item its examples, anti_examples, answer and distractors",
                cause.to_string()
            )
        })?;
        let list = |field: &str, entries: Vec<Text>, count: usize| {
            ensure!(entries.len() == count, "it has {} {field}; give {count}", entries.len());
            Ok(Vec::from_iter(entries.iter().map(|entry| one_line(&entry.0))))
        };
        let material = Self {
            id: line.id.map_or_else(|| position.to_string(), |id| id.0.trim().into()),
            theme: line.theme.map(|theme| theme.0).unwrap_or_default(),
            examples: list("examples", line.examples, SHOWN)?,
            anti_examples: list("anti_examples", line.anti_examples, SHOWN)?,
            answer: one_line(&line.answer.0),
            distractors: list("distractors", line.distractors, CANDIDATES - 1)?,
        };
        material.check()?;
        Ok(material)
    }

    fn check(&self) -> Result<()> {
        let mark = Source::Published.id("");
        ensure!(!self.id.is_empty(), "its id is empty; fill it in, or leave the field out");
        ensure!(!self.id.starts_with(&mark), "an id that starts with '{mark}' is taken; change it");
        let mut seen = HashSet::new();
        for entry in self.entries() {
            ensure!(!entry.is_empty(), "it has an empty entry; fill it in");
            if !seen.insert(identity(entry)) {
                bail!("it has '{entry}' twice; replace one");
            }
        }
        Ok(())
    }

    pub fn entries(&self) -> impl Iterator<Item = &String> {
        self.examples
            .iter()
            .chain(&self.anti_examples)
            .chain([&self.answer])
            .chain(&self.distractors)
    }
}

/// Entries that differ only in case, a leading article or a full stop are the same.
pub fn identity(entry: &str) -> String {
    let entry = entry.to_lowercase();
    let bare = ["a ", "an ", "the "].iter().find_map(|article| entry.strip_prefix(article));
    bare.unwrap_or(&entry).trim_end_matches('.').into()
}
