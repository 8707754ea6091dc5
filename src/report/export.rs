//! The trials as one CSV table, for R and pandas.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::io::{self, Write};

use corvid_tasks::Trial;
use serde_json::{Value, json};

use super::reported_run::{self, is_random, local_model, model_name};
use crate::records::run::SavedRun;

const RUN: [&str; 5] = ["run", "model", "precision", "random_weights", "seed"];
const ITEM: [&str; 4] = ["task", "source", "id", "episode"];
const RESULT: [&str; 10] = [
    "answer",
    "response",
    "outcome",
    "correct",
    "chosen",
    "choice_correct",
    "original_correct",
    "original_choice_correct",
    "flags",
    "error",
];
const CHOICE: [&str; 3] = ["choice", "logprob", "tokens"];

/// Writes one row for each trial, and one column for each condition and each detail that any trial
/// has.
pub fn write_csv(out: impl Write, runs: &[SavedRun]) -> io::Result<()> {
    let all = || runs.iter().flat_map(|run| run.trials.values().flatten());
    let conditions = BTreeSet::from_iter(all().flat_map(|trial| trial.condition.keys()));
    let details = BTreeSet::from_iter(all().flat_map(|trial| trial.details.keys()));
    let choices = all().map(|trial| trial.choices.len()).max().unwrap_or(0);

    let mut table = csv::Writer::from_writer(out);
    let mut write = |row: Vec<Value>| {
        let cells = row.iter().map(|value| cell(value).into_owned());
        // The wrapper would hide a closed pipe, which is no failure.
        table.write_record(cells).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => io::Error::other(format!("{other:?}")),
        })
    };
    write(header(&conditions, &details, choices).into_iter().map(Value::from).collect())?;
    for (run, name) in runs.iter().zip(reported_run::names(runs, &[])) {
        let precision = local_model(run).map(|model| &model.precision);
        let lead =
            list(json!([name, model_name(run), precision, is_random(run), run.manifest.seed]));
        for trial in run.trials.values().flatten() {
            let source = run.manifest.tasks.get(&trial.task).map(|record| record.source);
            let mut row = lead.clone();
            row.extend(list(json!([trial.task, source, trial.id, trial.episode])));
            row.extend(conditions.iter().map(|&name| json!(trial.condition.get(name))));
            row.extend(result(trial));
            row.extend(details.iter().map(|&name| json!(trial.details.get(name))));
            row.extend((0..choices).map(|index| trial.choices.get(index)).flat_map(|choice| {
                choice
                    .map(|own| [json!(own.text), json!(own.logprob), json!(own.tokens)])
                    .unwrap_or_default()
            }));
            write(row)?;
        }
    }
    table.flush()
}

fn header(
    conditions: &BTreeSet<&String>,
    details: &BTreeSet<&String>,
    choices: usize,
) -> Vec<String> {
    let choices = (1..=choices).flat_map(|number| CHOICE.map(|name| format!("{name}{number}")));
    let choices = Vec::from_iter(choices);
    let fixed = RUN.iter().chain(&ITEM).chain(&RESULT).map(|name| name.to_string());
    let mut taken = BTreeSet::from_iter(fixed.chain(choices.clone()));
    let mut unique = |name: &str, prefix: &str| {
        let mut name = name.to_owned();
        while !taken.insert(name.clone()) {
            name.insert_str(0, prefix);
        }
        name
    };
    let mut header = Vec::from_iter(RUN.into_iter().chain(ITEM).map(String::from));
    header.extend(conditions.iter().map(|name| unique(name, "condition_")));
    header.extend(RESULT.map(String::from));
    header.extend(details.iter().map(|name| unique(name, "detail_")));
    header.extend(choices);
    header
}

fn result(trial: &Trial) -> Vec<Value> {
    let original = trial.original.as_deref();
    list(json!([
        trial.answer,
        trial.response,
        trial.outcome,
        trial.correct,
        trial.chosen.map(|index| index.saturating_add(1)),
        trial.choice_correct,
        original.and_then(|original| original.correct),
        original.and_then(|original| original.choice_correct),
        trial.flags.join(" "),
        trial.error,
    ]))
}

fn list(values: Value) -> Vec<Value> {
    if let Value::Array(values) = values { values } else { Vec::new() }
}

fn cell(value: &Value) -> Cow<'_, str> {
    match value {
        Value::Null => "".into(),
        // Both R and pandas read these as truth values.
        Value::Bool(true) => "TRUE".into(),
        Value::Bool(false) => "FALSE".into(),
        Value::String(text) if is_formula(text) => format!("'{text}").into(),
        Value::String(text) => text.into(),
        other => other.to_string().into(),
    }
}

/// Tells whether a spreadsheet would run the text. A number or a lone sign, such as n-back's `-`,
/// is harmless.
fn is_formula(text: &str) -> bool {
    let text = text.trim();
    text.starts_with(['=', '+', '-', '@']) && text.len() > 1 && text.parse::<f64>().is_err()
}
