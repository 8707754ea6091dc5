//! The examples of a BIG-bench `task.json`, rewritten as our own items.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::files::MAX_BYTES;
use crate::files::json::{Object, Record};
use crate::notices::Notify;

/// Leaves items of any other shape as they are. The settings that it uses are taken out of `task`.
pub fn convert(file: &str, task: &mut Object, items: &mut [Record], notify: Notify) -> Result<()> {
    let is_example = |Record { fields, .. }: &Record| {
        let has = |name| fields.contains_key(name);
        let is_ours = ["context", "answer", "aliases", "choices"].into_iter().any(has);
        has("input") && (has("target") || has("target_scores")) && !is_ours
    };
    if !items.iter().all(is_example) {
        return Ok(());
    }
    let mut setting = |name| match task.shift_remove(name) {
        Some(Value::String(text)) => text,
        _ => String::new(),
    };
    let before = setting("task_prefix") + &setting("example_input_prefix");
    let after = setting("example_output_prefix");
    ensure!(
        (before.len() + after.len()).saturating_mul(items.len()) <= MAX_BYTES,
        "{file} is too large with its prefixes in every item; shorten them, or split it"
    );
    for Record { place, fields } in items {
        rewrite(fields, &before, &after).with_context(|| {
            format!("{place}: it is no BIG-bench example; give it a text as input, and numbers in target_scores")
        })?;
    }
    notify(format!(
        "{file} is read as a BIG-bench task: the context is the input between the file's own \
         prefixes, and the choices with the highest target_scores are right. BIG-bench's default \
         prefixes, list of choices and metrics are not used, so scores differ from its own"
    ));
    Ok(())
}

fn rewrite(fields: &mut Object, before: &str, after: &str) -> Option<()> {
    let prompt = format!("{before}{}{after}", fields.shift_remove("input")?.as_str()?);
    let context = prompt.trim_end_matches(' ');
    let space = if context.ends_with('\n') { "" } else { " " };
    let mut answers = match fields.shift_remove("target") {
        Some(Value::Array(targets)) => targets,
        target => Vec::from_iter(target),
    };
    if let Some(scores) = fields.shift_remove("target_scores") {
        if answers.is_empty() {
            fields.entry("max_tokens").or_insert(0.into());
        }
        let scores = scores.as_object()?.iter();
        let scores = scores.map(|(text, score)| Some((format!("{space}{text}"), score.as_f64()?)));
        let scores = scores.collect::<Option<Vec<_>>>()?;
        let top = scores.iter().map(|&(_, score)| score).fold(f64::MIN, f64::max);
        let best = scores.iter().filter(|&&(_, score)| score == top);
        answers.splice(..0, best.map(|(text, _)| text.as_str().into()));
        fields.insert("choices".into(), scores.into_iter().map(|(text, _)| text).collect());
    }
    fields.insert("context".into(), context.into());
    let mut answers = answers.into_iter();
    fields.insert("answer".into(), answers.next().into());
    fields.insert("aliases".into(), answers.collect());
    Some(())
}
