//! Every trial as compact JSON, which `assets/trials.js` reads.
//!
//! Each distinct text is stored once. Prompts form a tree of lines, so a conversation's history, or
//! a prompt that several runs got, costs nothing after the first time.

use std::collections::HashMap;
use std::hash::Hash;

use anyhow::Result;
use corvid_tasks::{Context, Outcome, Trial};
use serde::Serialize;
use serde_json::json;

use super::reported_run::ReportedRun;
use super::task_results::Materials;

/// Returns JSON that is safe inside a `<script>`.
pub fn pack(runs: &[ReportedRun]) -> Result<String> {
    let (mut store, mut sheets) = (Store::default(), Vec::new());
    for (index, ReportedRun { run, summary, .. }) in runs.iter().enumerate() {
        let mut tasks = Numbered::<String>::default();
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
            let task = tasks.number(trial.task.as_str());
            rows.resize_with(tasks.len(), Vec::new);
            let continues_a_chat = chat_tasks.clone().any(|info| info.name == trial.task);
            let before = chats.get(&(task, trial.episode)).copied().filter(|_| continues_a_chat);
            let row = store.row(&trial, before);
            if let Some(prompt) = row.2.filter(|_| continues_a_chat) {
                chats.insert((task, trial.episode), prompt);
            }
            rows[task].push(row);
        })?;
        sheets.extend(tasks.into_list().into_iter().zip(rows).map(|(task, rows)| {
            let like_the_base = Materials::of(run, &task) == Materials::of(runs[0].run, &task);
            TrialTable { run: index, task, like_the_base, rows }
        }));
    }
    let packed = Packed {
        runs: runs.iter().map(|run| run.name.as_str()).collect(),
        texts: store.texts.into_list(),
        lines: store.lines.into_list(),
        sheets,
    };
    // Without a `<`, nothing can end the script or open a comment in it.
    Ok(serde_json::to_string(&packed)?.replace('<', "\\u003c"))
}

#[derive(Serialize)]
struct Packed<'a> {
    runs: Vec<&'a str>,
    texts: Vec<String>,
    lines: Vec<Line>,
    sheets: Vec<TrialTable>,
}

/// One run's trials of one task.
#[derive(Serialize)]
struct TrialTable {
    run: usize,
    task: String,
    /// An id means the same item here as in the first run.
    like_the_base: bool,
    rows: Vec<Row>,
}

/// A place in the list of texts.
type Text = usize;

/// A line of a prompt: the line before it, its text, and 1 if that is the role that opens a
/// message.
type Line = (Option<usize>, Text, u8);

/// One trial. It is a list, since field names would be most of the file.
#[derive(Serialize)]
struct Row(
    /// The id.
    Text,
    /// The condition, in JSON.
    Text,
    /// The prompt's last line.
    Option<usize>,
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
    texts: Numbered<String>,
    lines: Numbered<Line>,
}

impl Store {
    fn row(&mut self, trial: &Trial, before: Option<usize>) -> Row {
        let Trial { flags, details, error, traces, .. } = trial;
        let remarks = if traces.is_empty() {
            (!flags.is_empty() || !details.is_empty() || error.is_some())
                .then(|| json!([flags, details, error]).to_string())
        } else {
            Some(json!([flags, details, error, traces]).to_string())
        };
        let choices = Vec::from_iter(trial.choices.iter().map(|choice| {
            let logprob = (choice.logprob * 1e4).round() / 1e4;
            (self.texts.number(choice.text.as_str()), logprob, choice.tokens)
        }));
        Row(
            self.texts.number(trial.id.as_str()),
            self.texts.number(json!(trial.condition).to_string().as_str()),
            self.prompt(&trial.context, before),
            self.texts.number(trial.answer.as_str()),
            trial.response.as_deref().map(|reply| self.texts.number(reply)),
            trial.outcome,
            choices,
            trial.chosen,
            trial.choice_correct.map(u8::from),
            remarks.map(|remarks| self.texts.number(remarks.as_str())),
            trial.original.as_ref().map(|original| Box::new(self.row(original, None))),
        )
    }

    fn prompt(&mut self, context: &Context, before: Option<usize>) -> Option<usize> {
        match context {
            Context::Text(text) => self.append(before, text),
            Context::Chat(messages) => messages.iter().fold(before, |last, message| {
                let role = (last, self.texts.number(message.role.as_str()), 1);
                let role = self.lines.number(&role);
                self.append(Some(role), &message.content)
            }),
        }
    }

    fn append(&mut self, before: Option<usize>, text: &str) -> Option<usize> {
        text.split_inclusive('\n')
            .fold(before, |last, line| Some(self.lines.number(&(last, self.texts.number(line), 0))))
    }
}

/// Gives each distinct value a number, in the order that they come.
#[derive(Default)]
struct Numbered<T>(HashMap<T, usize>);

impl<T: Eq + Hash> Numbered<T> {
    fn number<V>(&mut self, value: &V) -> usize
    where
        V: Eq + Hash + ToOwned<Owned = T> + ?Sized,
        T: std::borrow::Borrow<V>,
    {
        self.0.get(value).copied().unwrap_or_else(|| {
            let number = self.len();
            self.0.insert(value.to_owned(), number);
            number
        })
    }

    fn len(&self) -> usize {
        self.0.len()
    }

    fn into_list(self) -> Vec<T> {
        let mut values = Vec::from_iter(self.0);
        values.sort_unstable_by_key(|(_, number)| *number);
        values.into_iter().map(|(value, _)| value).collect()
    }
}
