//! A user's own task, from JSON or a table.

mod answer_type;
mod big_bench;
mod columns;
mod doubts;
mod entry;
mod field;
mod json;
mod keys;
mod order;
mod shapes;
mod table;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use sha2::{Digest, Sha256};

pub(crate) use self::answer_type::AnswerType;
use self::columns::{Columns, check_no_hidden_choices};
pub(crate) use self::doubts::about as doubts_about;
pub(crate) use self::entry::DEFAULT_MAX_TOKENS;
use self::entry::Entry;
pub(crate) use self::order::over_levels as spread_over_levels;
use crate::chart::{Chart, Cohort, Group, breakdown};
use crate::files::Format;
use crate::notices::Doubts;
use crate::question::Question;
use crate::{
    AnalysisInput, Condition, Context, Episodes, Findings, Finish, Info, Item, Measure, Outcome,
    OwnTaskRecord, Setup, Source, Task, Trial, files, join,
};

pub struct OwnTask {
    record: OwnTaskRecord,
    /// Version 1 asked by whole conditions, and cut a key at a stop string inside it. A file that
    /// neither rule affects keeps that version, so that its folders still resume.
    version: u32,
    /// The items in the file's order.
    items: Arc<Vec<Item>>,
    /// Their indices in the order of asking.
    order: Vec<usize>,
    /// The row or line of each item.
    places: Vec<String>,
    notices: Vec<String>,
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

impl OwnTask {
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        Self::new(&name, &path.display().to_string(), &files::read(path)?)
    }

    /// Checks a program's items as those of a file are. Without a grader, a free answer is right if
    /// it equals the item's.
    pub fn from_items(name: &str, items: Vec<ItemDraft>, grader: Option<Grader>) -> Result<Self> {
        let entries = items.into_iter().zip(1..).map(|(draft, number)| Entry {
            place: format!("item {number} of {name}"),
            context: Some(draft.context),
            answer: Some(draft.answer),
            choices: draft.choices.into_iter().enumerate().collect(),
            stop: draft.stop,
            max_tokens: draft.max_tokens,
            condition: draft.condition,
            ..Entry::default()
        });
        Ok(Self { grader, ..Self::from_entries(name, name, entries.collect())? })
    }

    fn new(name: &str, file: &str, bytes: &[u8]) -> Result<Self> {
        let notices = RefCell::new(Vec::new());
        let notify = |notice| notices.borrow_mut().push(notice);
        let mut entries = match Format::of(file, bytes)? {
            Format::Json(text) => json::entries(file, &text, &notify)?,
            Format::Table => table::entries(file, bytes, &notify)?,
            Format::Parquet => {
                let mut entries = Vec::new();
                files::parquet::each_record(file, Path::new(file), |record| {
                    json::from_record(record).map(|entry| entries.push(entry))
                })?;
                entries
            }
        };
        shapes::recognize(file, &mut entries)?.into_iter().for_each(notify);
        let mut task = Self::from_entries(name, file, entries)?;
        task.notices.extend(notices.take());
        Ok(task)
    }

    /// `origin` names where the entries came from, for an error.
    fn from_entries(name: &str, origin: &str, mut entries: Vec<Entry>) -> Result<Self> {
        ensure!(!entries.is_empty(), "{origin} holds no items; add some");
        let built_in = Vec::from_iter(crate::catalogue().iter().map(|task| task.info().name));
        let is_export = entries.iter().all(|entry| entry.is_exported_from(&built_in));
        let extras = BTreeSet::from_iter(entries.iter().flat_map(|entry| entry.extras.keys()));
        let extras = extras.into_iter().cloned().collect();
        let (mut doubts, mut places) = (Doubts::default(), Vec::new());
        for entry in &mut entries {
            doubts.add(&entry.place, entry.doubts.drain(..));
            places.push(entry.place.clone());
        }
        let items = items(name, entries)?;
        check_no_hidden_choices(origin, &items, &extras)?;
        places.iter().zip(doubts::of_each(&items)).for_each(|(place, own)| doubts.add(place, own));

        let columns = Columns::of(&items);
        let notices = doubts.notices().chain(keys::other_reading(origin, &items));
        let notices = notices.chain(columns.notice(origin, &extras));
        let notices = notices.chain(columns.doubts(origin, &extras)).collect();
        let first_order = order::by_whole_conditions(&items);
        let order = if is_export {
            first_order.clone()
        } else {
            order::by_factors(&items, &columns.factors)
        };
        let is_affected = order != first_order || items.iter().any(keys::holds_a_stop);
        let version = if is_affected { 2 } else { 1 };
        let record = record(name, &items, version, columns.labels)?;
        Ok(Self { record, version, items: Arc::new(items), order, places, notices, grader: None })
    }

    pub fn questions(&self) -> Episodes {
        let (items, grader) = (self.items.clone(), self.grader.clone());
        let ask = move |index: usize| question(items[index].clone(), grader.clone());
        Episodes::new(self.items.len(), self.order.clone().into_iter().map(ask))
    }

    /// With `chat`, a template and not the file joins a plain context to its answer.
    fn notices(&self, chat: bool) -> Vec<String> {
        let (mut joins, no_text) = (Doubts::default(), Context::Text(String::new()));
        for (Item { context, choices, max_tokens, .. }, place) in
            self.items.iter().zip(&self.places)
        {
            let context =
                if chat && matches!(context, Context::Text(_)) { &no_text } else { context };
            joins.add(place, join::doubts(context, choices, *max_tokens > 0));
        }
        joins.notices().chain(self.notices.iter().cloned()).collect()
    }
}

/// Such a task has no items, and can only sum up.
impl From<OwnTaskRecord> for OwnTask {
    fn from(record: OwnTaskRecord) -> Self {
        let (items, order, places, notices) = Default::default();
        Self { record, version: 1, items, order, places, notices, grader: None }
    }
}

impl Task for OwnTask {
    fn info(&self) -> Info {
        Info {
            name: self.record.name.clone(),
            summary: "Your own items",
            credit: "",
            version: self.version,
            main: false,
            sources: vec![Source::Supplied],
            completion: self.record.completion,
            default_size: self.items.len(),
            suite_size: 0,
            measures: match &self.record.outline {
                Some(outline) => outline.measures(self.record.chance),
                None => vec![
                    Measure::accuracy("free answer", None),
                    Measure::choice_accuracy("choice", self.record.chance),
                ],
            },
            factors: Vec::new(),
            ..Info::default()
        }
    }

    fn episodes(&self, setup: &Setup) -> Result<Episodes> {
        self.notices(setup.options.chat).into_iter().for_each(&*setup.notify);
        Ok(self.questions())
    }

    fn analyse(&self, input: &AnalysisInput, findings: &mut Findings) {
        let is_short_of_its_key = |trial: &&Trial| {
            let length = |text: &str| text.trim().chars().count();
            let reply = trial.response.as_deref().unwrap_or_default();
            trial.outcome == Some(Outcome::CutOff) && length(reply) < length(&trial.answer)
        };
        let count = input.trials.iter().filter(is_short_of_its_key).count();
        if count > 0 && self.record.outline.is_none() {
            findings.note(format!(
                "The token limit ended {count} replies before they were as long as their answers; raise max_tokens."
            ));
        }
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

fn record(name: &str, items: &[Item], version: u32, labels: Vec<String>) -> Result<OwnTaskRecord> {
    let mut hash = Sha256::new();
    serde_json::to_writer(&mut hash, items)?;
    // A program's own grader replaces the version, so the hash must tell the two apart too.
    if version > 1 {
        hash.update(version.to_le_bytes());
    }
    let with_choices = Vec::from_iter(items.iter().filter(|item| !item.choices.is_empty()));
    let chances = with_choices.iter().map(|item| {
        let right = item.choices.iter().filter(|choice| item.accepts_choice(choice));
        right.count() as f64 / item.choices.len() as f64
    });
    Ok(OwnTaskRecord {
        name: name.into(),
        sha256: format!("{:x}", hash.finalize()),
        completion: items.iter().any(|item| matches!(item.context, Context::Text(_))),
        has_messages: items.iter().any(|item| matches!(item.context, Context::Chat(_))),
        chance: (!with_choices.is_empty())
            .then(|| chances.sum::<f64>() / with_choices.len() as f64),
        labels,
        outline: None,
    })
}

fn question(item: Item, grader: Option<Grader>) -> Question {
    let keys = item.right_answers().map(|key| keys::as_replied(key, &item.stop).to_owned());
    let keys = Vec::from_iter(keys);
    let is_right = grader.unwrap_or_else(|| Arc::new(|reply, key| reply == key));
    Question::new(item, move |reply, _| {
        match keys.iter().any(|key| is_right(reply.text.trim(), key)) {
            false if reply.finish == Finish::Length => Outcome::CutOff,
            right => Outcome::of(right),
        }
    })
}
