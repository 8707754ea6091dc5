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
use sha2::{Digest, Sha256};

use self::entry::Entry;
use crate::chart::{Chart, Cohort, Group, breakdown};
use crate::episode::interleave;
use crate::question::Question;
use crate::{
    Condition, Context, Episodes, Finish, Generation, Info, Item, Measure, Outcome, OwnTaskRecord,
    Setup, Source, Task, files,
};

pub struct OwnTask {
    record: OwnTaskRecord,
    items: Vec<Item>,
    grader: Option<Grader>,
}

/// A rule that tells whether a reply matches an answer, in place of their being equal.
pub type Grader = Arc<dyn Fn(&str, &str) -> bool + Send + Sync>;

/// One of a program's items, before it is checked. It means what a line of a task file does.
#[derive(Debug, Clone)]
pub struct ItemDraft {
    pub context: Context,
    pub answer: String,
    pub choices: Vec<String>,
    /// The default is a newline.
    pub stop: Option<Vec<String>>,
    /// The default is 64, and 0 asks for no free answer.
    pub max_tokens: Option<usize>,
    pub condition: Condition,
}

impl ItemDraft {
    fn text_bytes(&self) -> usize {
        let prompt = match &self.context {
            Context::Text(text) => text.len(),
            Context::Chat(messages) => messages.iter().map(|message| message.content.len()).sum(),
        };
        prompt + self.answer.len() + self.choices.iter().map(String::len).sum::<usize>()
    }
}

impl OwnTask {
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        Self::new(&name, &path.display().to_string(), &files::read(path)?)
    }

    /// Checks a program's items as those of a file are. Without a grader, a free answer is right if
    /// it equals the item's.
    pub fn from_items(name: &str, items: Vec<ItemDraft>, grader: Option<Grader>) -> Result<Self> {
        let entries = items.into_iter().zip(1..).map(|(draft, number)| {
            let place = format!("item {number} of {name}");
            files::check_record_size(&place, draft.text_bytes())?;
            Ok(Entry {
                place,
                context: Some(draft.context),
                answer: Some(draft.answer),
                choices: draft.choices.into_iter().enumerate().collect(),
                stop: draft.stop,
                max_tokens: draft.max_tokens,
                condition: draft.condition,
                ..Entry::default()
            })
        });
        Ok(Self { grader, ..Self::from_entries(name, name, entries.collect::<Result<_>>()?)? })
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
        Self::from_entries(name, file, entries)
    }

    /// `origin` names where the entries came from, for an error.
    fn from_entries(name: &str, origin: &str, entries: Vec<Entry>) -> Result<Self> {
        ensure!(!entries.is_empty(), "{origin} holds no items; add some");
        let items = items(name, entries)?;

        let with_choices = Vec::from_iter(items.iter().filter(|item| !item.choices.is_empty()));
        let chances = with_choices.iter().map(|Item { choices, answer, .. }| {
            choices.iter().filter(|&choice| choice == answer).count() as f64 / choices.len() as f64
        });
        let record = OwnTaskRecord {
            name: name.into(),
            sha256: format!("{:x}", Sha256::digest(serde_json::to_vec(&items)?)),
            completion: items.iter().any(|item| matches!(item.context, Context::Text(_))),
            chance: (!with_choices.is_empty())
                .then(|| chances.sum::<f64>() / with_choices.len() as f64),
        };
        Ok(Self { record, items, grader: None })
    }

    pub fn questions(&self) -> Episodes {
        let (mut groups, mut places) = (Vec::<Vec<Item>>::new(), HashMap::new());
        for item in &self.items {
            let place = *places.entry(&item.condition).or_insert(groups.len());
            groups.resize(groups.len().max(place + 1), Vec::new());
            groups[place].push(item.clone());
        }
        let spread = Vec::from_iter(interleave(groups.into_iter().map(Vec::into_iter)));
        let grader = self.grader.clone();
        let ask = move |item| question(item, grader.clone());
        Episodes::new(self.items.len(), spread.into_iter().map(ask))
    }
}

/// Such a task has no items, and can only sum up.
impl From<OwnTaskRecord> for OwnTask {
    fn from(record: OwnTaskRecord) -> Self {
        Self { record, items: Vec::new(), grader: None }
    }
}

impl Task for OwnTask {
    fn info(&self) -> Info {
        Info {
            name: self.record.name.clone(),
            summary: "Your own items",
            credit: "",
            version: 1,
            main: false,
            sources: vec![Source::Supplied],
            completion: self.record.completion,
            default_size: self.items.len(),
            suite_size: 0,
            measures: vec![
                Measure::accuracy("free answer", None),
                Measure::choice_accuracy("choice", self.record.chance),
            ],
            factors: Vec::new(),
            ..Info::default()
        }
    }

    fn episodes(&self, _: &Setup) -> Result<Episodes> {
        Ok(self.questions())
    }

    fn charts(&self, cohort: &Cohort) -> Vec<Chart> {
        // Numbers go in rising order. Other levels stay as the file has them.
        vec![breakdown::by_every_factor(cohort, |groups| {
            let number = |group: &Group| group.name.parse().unwrap_or(f64::INFINITY);
            groups.sort_by(|a, b| number(a).total_cmp(&number(b)));
        })]
    }

    fn own_record(&self) -> Option<OwnTaskRecord> {
        Some(self.record.clone())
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

fn question(item: Item, grader: Option<Grader>) -> Question {
    // A reply never holds its stop string, though an answer such as `7 2]` may.
    let key =
        Generation { text: item.answer.trim().into(), finish: Finish::Eos }.cut(&item.stop).text;
    let is_right = grader.unwrap_or_else(|| Arc::new(|reply, key| reply == key));
    Question::new(item, move |reply, _| match is_right(reply.text.trim(), key.trim()) {
        false if reply.finish == Finish::Length => Outcome::CutOff,
        right => Outcome::of(right),
    })
}
