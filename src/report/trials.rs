//! Every trial as compact JSON, which `assets/trials.js` reads.
//!
//! Each distinct text is stored once. Prompts form a tree of lines, so a conversation's history, or
//! a prompt that several runs got, costs nothing after the first time.

use std::collections::HashMap;

use anyhow::Result;
use corvid_tasks::{Context, Outcome, Trial};
use indexmap::IndexSet;
use serde::Serialize;
use serde_json::json;

use super::reported_run::ReportedRun;
use super::task_results::Materials;

/// Returns JSON that is safe inside a `<script>`.
pub fn pack(runs: &[ReportedRun]) -> Result<String> {
    let (mut store, mut sheets) = (Store::default(), Vec::new());
    for (index, ReportedRun { run, summary, .. }) in runs.iter().enumerate() {
        let mut tasks = IndexSet::new();
        let mut rows = Vec::<Vec<Row>>::new();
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
            rows[task].push(row);
        })?;
        sheets.extend(tasks.into_iter().zip(rows).map(|(task, rows)| {
            let like_the_base = Materials::of(run, &task) == Materials::of(runs[0].run, &task);
            TrialTable { run: index, task, like_the_base, rows }
        }));
    }
    let packed = Packed {
        runs: runs.iter().map(|run| run.name.as_str()).collect(),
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
    runs: Vec<&'a str>,
    texts: Vec<Box<str>>,
    lines: Vec<Line>,
    sheets: Vec<TrialTable>,
}

/// One run's trials of one task.
#[derive(Serialize)]
struct TrialTable {
    run: usize,
    task: Box<str>,
    /// An id means the same item here as in the first run.
    like_the_base: bool,
    rows: Vec<Row>,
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
