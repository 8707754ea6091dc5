//! A file of answers in JSON: a user's own, or what `corvid score` printed.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::files::json::{self, Object, Record};
use crate::files::{self, Text};
use crate::notices::{Doubts, Notify, unread};
use crate::{ChoiceScore, Failure, Finish, Generation, Recorded, Recording};

const FIELDS: [&str; 7] = ["id", "response", "text", "choice", "choices", "finish", "error"];

/// An answer may be written into its item's own line, or be a reply of `corvid score`.
const EXPECTED_BESIDE: [&str; 12] = [
    "task",
    "condition",
    "context",
    "messages",
    "answer",
    "aliases",
    "scoring",
    "stop",
    "max_tokens",
    "best",
    "stopped_by",
    "random_weights",
];

const UNKNOWN_FINISH: &str = "its finish is not stop, eos or length, and is taken for eos; write \
                              length for a reply that was cut off";
const TRACE: &str = "the response holds </think>, and is graded with its reasoning; keep only the \
                     text after that";
const RANDOM: &str = "the reply is from random weights, so the scores mean nothing";

#[derive(Default)]
pub struct AnswerFile {
    pub recording: Recording,
    /// The right answers, by id, of the lines that still hold their exported item.
    pub keys: HashMap<String, String>,
}

impl AnswerFile {
    /// Returns `None` if the path is something else, such as one of the authors' files.
    pub fn read(path: &Path, notify: Notify) -> Result<Option<Self>> {
        if path.is_dir() {
            return Ok(None);
        }
        let (bytes, shown) = (files::read(path)?, path.display().to_string());
        let by_name = path.extension().is_some_and(|end| end.eq_ignore_ascii_case("jsonl"));
        match files::decode(&shown, &bytes) {
            Ok(text) if by_name || opens_with_an_id(&text) => {
                Self::parse(&shown, &text, notify).map(Some)
            }
            Err(error) if by_name => Err(error),
            _ => Ok(None),
        }
    }

    fn parse(name: &str, text: &str, notify: Notify) -> Result<Self> {
        let (mut file, mut doubts, mut others) =
            (Self::default(), Doubts::default(), BTreeSet::new());
        for Record { place, fields } in json::records(name, text)? {
            let (id, recorded) = answer(&fields).map_err(|cause| {
                anyhow!("{place}: {cause}; write each line as {{\"id\": .., \"response\": ..}}")
            })?;
            doubts.add(&place, doubts_about(&fields, &recorded));
            if let (Some(_), Some(Value::String(key))) = (fields.get("task"), fields.get("answer"))
            {
                file.keys.insert(id.clone(), key.clone());
            }
            if file.recording.insert(id.clone(), recorded).is_some() {
                bail!("{place} answers '{id:.80}' again; keep one answer to each item");
            }
            let is_known = |name: &str| FIELDS.contains(&name) || EXPECTED_BESIDE.contains(&name);
            others.extend(fields.into_iter().map(|(name, _)| name).filter(|name| !is_known(name)));
        }
        doubts.notices().chain(unread(name, others, &FIELDS)).for_each(notify);
        Ok(file)
    }
}

fn opens_with_an_id(text: &str) -> bool {
    #[derive(Deserialize)]
    struct First {
        #[serde(rename = "id")]
        _id: serde::de::IgnoredAny,
    }
    let start = text.trim_start().trim_start_matches('[');
    json::opens_a_record(text)
        && First::deserialize(&mut serde_json::Deserializer::from_str(start)).is_ok()
}

fn answer(fields: &Object) -> Result<(String, Recorded)> {
    let text = |name| Ok::<_, anyhow::Error>(field::<Text>(fields, name)?.map(|text| text.0));
    let Some(id) = text("id")? else { bail!("it has no 'id'") };
    let names =
        Vec::from_iter(["response", "text"].into_iter().filter(|&name| fields.contains_key(name)));
    ensure!(names.len() < 2, "it has both 'response' and 'text'");
    let (choice, scores) = (text("choice")?, scores(fields)?);
    let error = field::<String>(fields, "error")?.filter(|cause| !cause.trim().is_empty());
    let reply = match (error, text("response")?.or(text("text")?)) {
        // What a failed request left behind is no answer.
        (Some(cause), _) => Some(Err(Failure::Other(cause))),
        (None, Some(text)) => {
            Some(Ok(Generation { text, finish: finish(fields).unwrap_or(Finish::Eos) }))
        }
        (None, None) if names.is_empty() => {
            ensure!(choice.is_some() || scores.is_some(), "it has no 'response'");
            None
        }
        (None, None) => scores.is_none().then(|| Err(Recorded::missing())),
    };
    Ok((id, Recorded { reply, choice, scores }))
}

/// Returns `None` for a word that is not known.
fn finish(fields: &Object) -> Option<Finish> {
    let Some(word) = fields.get("finish").filter(|word| !word.is_null()) else {
        return Some(Finish::Eos);
    };
    let stop = fields.get("stopped_by").and_then(Value::as_str);
    match word.as_str()?.trim().to_lowercase().as_str() {
        "length" => Some(Finish::Length),
        "stop" | "eos" | "" => Some(stop.map_or(Finish::Eos, |stop| Finish::Stop(stop.into()))),
        _ => None,
    }
}

/// The choices of an export, or of a saved trial, are no scores.
fn scores(fields: &Object) -> Result<Option<Vec<ChoiceScore>>> {
    #[derive(Deserialize)]
    struct Scored {
        token_logprobs: Vec<f32>,
    }
    if fields.get("choices").is_none_or(|choices| choices[0].get("token_logprobs").is_none()) {
        return Ok(None);
    }
    let choices = field::<Vec<Scored>>(fields, "choices")?.into_iter().flatten();
    let scores = choices.map(|Scored { token_logprobs }| {
        let is_usable =
            !token_logprobs.is_empty() && token_logprobs.iter().all(|own| own.is_finite());
        ensure!(is_usable, "a choice has no finite 'token_logprobs'");
        Ok(ChoiceScore::new(token_logprobs))
    });
    scores.collect::<Result<_>>().map(Some)
}

fn field<T: DeserializeOwned>(fields: &Object, name: &str) -> Result<Option<T>> {
    Option::deserialize(fields.get(name).unwrap_or(&Value::Null))
        .map_err(|_| anyhow!("'{name}' has the wrong type"))
}

fn doubts_about(fields: &Object, recorded: &Recorded) -> impl Iterator<Item = &'static str> {
    let has_trace = matches!(&recorded.reply, Some(Ok(reply)) if reply.text.contains("</think>"));
    let is_random = fields.get("random_weights").is_some_and(|flag| flag == true);
    let checks =
        [(UNKNOWN_FINISH, finish(fields).is_none()), (TRACE, has_trace), (RANDOM, is_random)];
    checks.into_iter().filter_map(|(doubt, holds)| holds.then_some(doubt))
}
