//! Every trial as compact JSON, which `assets/trial_data.js` reads.
//!
//! Each distinct text is stored once. Prompts form a tree of lines, so a conversation's history, or
//! a prompt that several runs got, costs nothing after the first time.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use corvid_tasks::{Context, Level, Measure, Outcome, Task, Trial};
use indexmap::IndexSet;
use itertools::Itertools;
use serde::Serialize;
use serde_json::json;

use super::flips::{AllFlips, Flips};
use super::reported_run::ReportedRun;
use crate::records::run::{ModelRecord, SavedRun};

/// Returns JSON that is safe inside a `<script>`.
pub fn pack(runs: &[ReportedRun], flips: &AllFlips) -> Result<String> {
    let (mut store, mut sheets) = (Store::default(), Vec::new());
    for (index, ReportedRun { run, summary, .. }) in runs.iter().enumerate() {
        let mut tasks = IndexSet::new();
        let mut rows = Vec::<Vec<(usize, Row)>>::new();
        let mut chats = HashMap::new();
        let infos = summary.tasks.0.iter().map(|(_, task)| &task.info);
        let chat_tasks = infos.filter(|info| info.trials_continue_a_chat);
        run.each_whole_trial(|trial| {
            // The file may hold more than was read or compared.
            let last = run.trials.get(&trial.task).and_then(|trials| trials.last());
            if last.is_none_or(|last| last.episode < trial.episode) {
                return;
            }
            let task = number(&mut tasks, &trial.task) as usize;
            rows.resize_with(tasks.len(), Vec::new);
            let continues_a_chat = chat_tasks.clone().any(|info| info.name == trial.task);
            let before = chats.get(&(task, trial.episode)).copied().filter(|_| continues_a_chat);
            let row = store.row(&trial, before);
            if let Some(prompt) = row.2.filter(|_| continues_a_chat) {
                chats.insert((task, trial.episode), prompt);
            }
            rows[task].push((trial.episode, row));
        })?;
        let known = run.manifest.known_tasks();
        sheets.extend(tasks.into_iter().zip(rows).map(|(task, rows)| {
            let known = known.iter().find(|own| own.info().name == *task);
            let words = known.map(|own| Words::of(&**own, run)).unwrap_or_default();
            let places = rows.iter().zip(0..).map(|((episode, row), at)| ((*episode, row.0), at));
            let places = places.collect();
            let rows = rows.into_iter().map(|(_, row)| row).collect();
            TrialTable { run: index, task, words, base: None, rows, places }
        }));
    }
    for (&(run, task), flips) in flips.iter() {
        let find = |run, task: &str| {
            sheets.iter().position(|own: &TrialTable| own.run == run && *own.task == *task)
        };
        if let Some((own, base)) = find(run, task).zip(find(flips.base_run, flips.base_task)) {
            sheets[own].base = Some(Base::new(flips, &sheets, [base, own], &store));
        }
    }
    let packed = Packed {
        runs: Vec::from_iter(runs.iter().map(|own| PackedRun {
            name: &own.name,
            recorded: matches!(own.run.manifest.model, ModelRecord::Recorded { .. }),
        })),
        texts: Vec::from_iter(store.texts),
        lines: Vec::from_iter(store.lines),
        sheets,
    };
    let json = serde_json::to_string(&packed)?;
    drop(packed);
    // Without a `<`, nothing can end the script or open a comment in it.
    Ok(json.replace('<', "\\u003c"))
}

#[derive(Serialize)]
struct Packed<'a> {
    runs: Vec<PackedRun<'a>>,
    texts: Vec<Box<str>>,
    lines: Vec<Line>,
    sheets: Vec<TrialTable>,
}

#[derive(Serialize)]
struct PackedRun<'a> {
    name: &'a str,
    /// Its answers were made elsewhere, so its prompts are only what Corvid would have asked.
    recorded: bool,
}

/// One run's trials of one task.
#[derive(Serialize)]
struct TrialTable {
    run: usize,
    task: Box<str>,
    words: Words,
    base: Option<Base>,
    rows: Vec<Row>,
    /// The place of each row, by its episode and id.
    #[serde(skip)]
    places: HashMap<(usize, Text), usize>,
}

/// What a task's charts call things, so that the filters can do the same.
#[derive(Default, Serialize)]
struct Words {
    free_answer: Option<&'static str>,
    choice: Option<&'static str>,
    /// A user's own factors keep their spelling.
    is_built_in: bool,
    /// Each is a factor, a level, and that level's name.
    levels: Vec<[String; 3]>,
}

impl Words {
    fn of(task: &dyn Task, run: &SavedRun) -> Self {
        let info = task.info();
        let label = |name| info.measures.iter().find(|own| own.name == name).map(|own| own.label);
        let trials = run.trials.get(&info.name).into_iter().flatten();
        let mut levels = BTreeMap::new();
        for trial in trials.unique_by(|trial| std::sync::Arc::as_ptr(&trial.condition)) {
            levels.extend(trial.condition.keys().filter_map(|factor| {
                let level = trial.level(factor)?;
                let name = task.level_name(Level { factor, name: &level })?;
                Some(((factor.clone(), level), name))
            }));
        }
        Self {
            free_answer: label(Measure::ACCURACY),
            choice: label(Measure::CHOICE_ACCURACY),
            is_built_in: task.own_record().is_none(),
            levels: levels
                .into_iter()
                .map(|((factor, level), name)| [factor, level, name])
                .collect(),
        }
    }
}

/// The table that another's flips are against.
#[derive(Serialize)]
struct Base {
    sheet: usize,
    /// The place there of each row's item.
    partners: Vec<Option<usize>>,
    /// Each is a flip's name, whether it is a loss, and its rows.
    flips: Vec<(String, bool, Vec<usize>)>,
}

impl Base {
    fn new(flips: &Flips, sheets: &[TrialTable], [base, own]: [usize; 2], store: &Store) -> Self {
        let place = |sheet: usize, trial: &Trial| {
            let id = store.texts.get_index_of(trial.id.as_str())? as Text;
            sheets[sheet].places.get(&(trial.episode, id)).copied()
        };
        let mut partners = vec![None; sheets[own].rows.len()];
        for [partner, trial] in &flips.pairs {
            if let Some(at) = place(own, trial) {
                partners[at] = place(base, partner);
            }
        }
        let flips = flips.groups.iter().map(|group| {
            let rows = group.trials.iter().filter_map(|trial| place(own, trial));
            (group.name.clone(), group.is_loss, rows.collect())
        });
        Self { sheet: base, partners, flips: flips.collect() }
    }
}

/// A place in the list of texts.
type Text = u32;

/// A place in the list of lines.
type LineNumber = u32;

/// A line of a prompt: the line before it, its text, and 1 if that is the role that opens a
/// message.
type Line = (Option<LineNumber>, Text, u8);

/// One trial. It is a list, since field names would be most of the file.
#[derive(Serialize)]
struct Row(
    /// The id.
    Text,
    /// The condition, in JSON.
    Text,
    /// The prompt's last line.
    Option<LineNumber>,
    /// The key.
    Text,
    /// The reply.
    Option<Text>,
    Option<Outcome>,
    /// Each choice's text, log-probability and number of tokens.
    Vec<(Text, f64, usize)>,
    /// The index of the choice that was chosen.
    Option<usize>,
    /// The mark of the choice, which is 1 if it is right.
    Option<u8>,
    /// The flags, details, error and any traces, in JSON.
    Option<Text>,
    /// The same item in its original form.
    Option<Box<Row>>,
);

#[derive(Default)]
struct Store {
    texts: IndexSet<Box<str>>,
    lines: IndexSet<Line>,
}

impl Store {
    fn row(&mut self, trial: &Trial, before: Option<LineNumber>) -> Row {
        let Trial { flags, details, error, traces, .. } = trial;
        let remarks = if traces.is_empty() {
            (!flags.is_empty() || !details.is_empty() || error.is_some())
                .then(|| json!([flags, details, error]).to_string())
        } else {
            Some(json!([flags, details, error, traces]).to_string())
        };
        let choices = Vec::from_iter(trial.choices.iter().map(|choice| {
            let logprob = (choice.logprob * 1e4).round() / 1e4;
            (number(&mut self.texts, choice.text.as_str()), logprob, choice.tokens)
        }));
        Row(
            number(&mut self.texts, trial.id.as_str()),
            number(&mut self.texts, json!(trial.condition).to_string().as_str()),
            self.prompt(&trial.context, before),
            number(&mut self.texts, trial.answer.as_str()),
            trial.response.as_deref().map(|reply| number(&mut self.texts, reply)),
            trial.outcome,
            choices,
            trial.chosen,
            trial.choice_correct.map(u8::from),
            remarks.map(|remarks| number(&mut self.texts, remarks.as_str())),
            trial.original.as_ref().map(|original| Box::new(self.row(original, None))),
        )
    }

    fn prompt(&mut self, context: &Context, before: Option<LineNumber>) -> Option<LineNumber> {
        match context {
            Context::Text(text) => self.append(before, text),
            Context::Chat(messages) => messages.iter().fold(before, |last, message| {
                let role = self.line(last, message.role.as_str(), 1);
                self.append(Some(role), &message.content)
            }),
        }
    }

    fn append(&mut self, before: Option<LineNumber>, text: &str) -> Option<LineNumber> {
        text.split_inclusive('\n').fold(before, |last, line| Some(self.line(last, line, 0)))
    }

    fn line(&mut self, before: Option<LineNumber>, text: &str, is_role: u8) -> LineNumber {
        self.lines.insert_full((before, number(&mut self.texts, text), is_role)).0 as LineNumber
    }
}

/// Returns a text's number in the set, where each distinct one gets the next.
fn number(set: &mut IndexSet<Box<str>>, text: &str) -> Text {
    set.get_index_of(text).unwrap_or_else(|| set.insert_full(text.into()).0) as Text
}
