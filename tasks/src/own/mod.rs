//! A user's own task, from JSON Lines or a table.

mod entry;
mod json_lines;
mod table;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use self::entry::Entry;
use crate::episode::interleave;
use crate::question::Question;
use crate::{
    Context, Episodes, Finish, Generation, Info, Item, Measure, Outcome, Setup, Source, Task, files,
};

pub struct OwnTask {
    outline: Outline,
    items: Vec<Item>,
    marker: Option<Marker>,
}

/// Whether a reply matches an answer, in place of their being equal.
pub type Marker = Arc<dyn Fn(&str, &str) -> bool + Send + Sync>;

/// What a run folder keeps of a user's task, to sum it up without its file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Outline {
    pub name: String,
    /// Of the items, so that it does not depend on how the file was saved.
    pub sha256: String,
    completion: bool,
    chance: Option<f64>,
}

impl OwnTask {
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        Self::new(&name, &path.display().to_string(), &files::read(path)?)
    }

    /// From a program's items, as JSON Lines.
    pub fn defined(name: &str, lines: &str, marker: Option<Marker>) -> Result<Self> {
        Ok(Self { marker, ..Self::new(name, &format!("{name}.jsonl"), lines.as_bytes())? })
    }

    fn new(name: &str, file: &str, bytes: &[u8]) -> Result<Self> {
        let ending = file.to_lowercase();
        let by_name = [".jsonl", ".json", ".ndjson"].iter().any(|json| ending.ends_with(json));
        let entries =
            if by_name || files::decode(file, bytes).is_ok_and(|text| text.starts_with('{')) {
                json_lines::entries(file, &files::decode(file, bytes)?)?
            } else {
                table::entries(file, bytes)?
            };
        ensure!(!entries.is_empty(), "{file} holds no items; add some");
        let items = items(name, entries)?;

        let with_choices = Vec::from_iter(items.iter().filter(|item| !item.choices.is_empty()));
        let chances = with_choices.iter().map(|Item { choices, answer, .. }| {
            choices.iter().filter(|&choice| choice == answer).count() as f64 / choices.len() as f64
        });
        let outline = Outline {
            name: name.into(),
            sha256: format!("{:x}", Sha256::digest(serde_json::to_vec(&items)?)),
            completion: items.iter().any(|item| matches!(item.context, Context::Text(_))),
            chance: (!with_choices.is_empty())
                .then(|| chances.sum::<f64>() / with_choices.len() as f64),
        };
        Ok(Self { outline, items, marker: None })
    }

    pub fn questions(&self) -> Episodes {
        let (mut groups, mut places) = (Vec::<Vec<Item>>::new(), HashMap::new());
        for item in &self.items {
            let place = *places.entry(&item.condition).or_insert(groups.len());
            groups.resize(groups.len().max(place + 1), Vec::new());
            groups[place].push(item.clone());
        }
        let spread = Vec::from_iter(interleave(groups.into_iter().map(Vec::into_iter)));
        let marker = self.marker.clone();
        let ask = move |item| question(item, marker.clone());
        Episodes::new(self.items.len(), spread.into_iter().map(ask))
    }
}

/// It has no items, and can only sum up.
impl From<Outline> for OwnTask {
    fn from(outline: Outline) -> Self {
        Self { outline, items: Vec::new(), marker: None }
    }
}

impl Task for OwnTask {
    fn info(&self) -> Info {
        Info {
            name: self.outline.name.clone(),
            summary: "Your own items",
            credit: "",
            version: 1,
            main: false,
            sources: vec![Source::Supplied],
            completion: self.outline.completion,
            default_size: self.items.len(),
            suite_size: 0,
            measures: vec![
                Measure::accuracy("free answer", None),
                Measure::choice_accuracy("choice", self.outline.chance),
            ],
            factors: Vec::new(),
        }
    }

    fn episodes(&self, _: &Setup) -> Result<Episodes> {
        Ok(self.questions())
    }

    fn outline(&self) -> Option<Outline> {
        Some(self.outline.clone())
    }
}

fn items(name: &str, entries: Vec<Entry>) -> Result<Vec<Item>> {
    // An export of several tasks may use an id in each.
    let several_tasks = entries.iter().any(|entry| entry.task != entries[0].task);
    let (mut items, mut ids) = (Vec::new(), HashSet::new());
    for mut entry in entries {
        let mut id = entry.id.take().unwrap_or_else(|| (items.len() + 1).to_string());
        if let Some(task) = entry.task.take().filter(|_| several_tasks) {
            id = format!("{task}/{id}");
            entry.condition.insert("task".into(), task.into());
        }
        if !ids.insert(id.clone()) {
            bail!("{}: the id '{id:.80}' is used twice; give each item its own", entry.place);
        }
        items.push(entry.item(name, id)?);
    }
    Ok(items)
}

fn question(item: Item, marker: Option<Marker>) -> Question {
    // A reply never holds its stop string, though an answer such as `7 2]` may.
    let key =
        Generation { text: item.answer.trim().into(), finish: Finish::Eos }.cut(&item.stop).text;
    let is_right = marker.unwrap_or_else(|| Arc::new(|reply, key| reply == key));
    Question::new(item, move |reply, _| match is_right(reply.text.trim(), key.trim()) {
        false if reply.finish == Finish::Length => Outcome::CutOff,
        right => Outcome::of(right),
    })
}
