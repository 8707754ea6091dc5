//! The JSON Lines that `corvid score` reads and writes.

use corvid_tasks::{Answer, ChoiceScore, Context, Reply, Request, best};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

const DEFAULT_MAX_TOKENS: usize = 64;

/// Other fields are passed over, so that an export can be scored. These, in any letter case, would
/// be a request that we silently failed to follow.
const LOOKALIKES: [(&str, &[&str]); 3] = [
    ("choices", &["choices", "choice", "options"]),
    ("stop", &["stop", "stops", "until"]),
    ("max_tokens", &["max_tokens", "maxtokens", "max-tokens", "max_token", "max_new_tokens"]),
];

pub struct Line {
    /// The id is null if the line has none.
    pub id: Value,
    pub request: Result<Request, String>,
}

pub fn parse(bytes: &[u8]) -> Line {
    let fields = std::str::from_utf8(bytes)
        .map_err(|_| "it is not UTF-8; save the file as UTF-8".to_owned())
        .and_then(|text| {
            serde_json::from_str::<Map<_, _>>(text).map_err(|cause| {
                let cause = cause.to_string().replace("at line 1 column", "at column");
                format!("it is not a JSON object ({cause}); write one whole request a line")
            })
        });
    let id = fields.as_ref().ok().and_then(|fields| fields.get("id")).cloned();
    Line { id: id.unwrap_or_default(), request: fields.and_then(|fields| request(&fields)) }
}

fn request(fields: &Map<String, Value>) -> Result<Request, String> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Stop {
        One(String),
        Many(Vec<String>),
    }
    for key in fields.keys() {
        let resembles = |(name, spellings): &&(&str, &[&str])| {
            key != name && spellings.contains(&key.to_lowercase().trim())
        };
        if let Some((name, _)) = LOOKALIKES.iter().find(resembles) {
            return Err(format!("'{key}' is not a field; write '{name}'"));
        }
    }
    if field::<f64>(fields, "temperature", "a number")?
        .is_some_and(|temperature| temperature != 0.0)
    {
        return Err("generation is greedy; remove 'temperature'".into());
    }
    let text = field(fields, "context", "a string")?;
    let messages =
        field(fields, "messages", "a list of objects with the strings 'role' and 'content'")?;
    let context = match (text, messages) {
        (Some(text), None) => Context::Text(text),
        (None, Some(messages)) => Context::Chat(messages),
        _ => return Err("a request takes either 'context' or 'messages'; give exactly one".into()),
    };
    if let Some(choices) = field(fields, "choices", "a list of strings")? {
        return Ok(Request::Score { context, choices });
    }
    let stop = match field(fields, "stop", "a list of strings")? {
        Some(Stop::One(stop)) => vec![stop],
        Some(Stop::Many(stop)) => stop,
        None => Vec::new(),
    };
    // pandas writes 40 as 40.0 in a column that has gaps.
    let max_tokens = match field::<f64>(fields, "max_tokens", "a whole number")? {
        None => DEFAULT_MAX_TOKENS,
        Some(count) if count >= 0.0 && count.fract() == 0.0 => count as usize,
        Some(count) => {
            return Err(format!("'max_tokens' is {count}; make it a whole number above 0"));
        }
    };
    Ok(Request::Generate { context, stop, max_tokens, sampling: None })
}

fn field<T: DeserializeOwned>(
    fields: &Map<String, Value>,
    name: &str,
    kind: &str,
) -> Result<Option<T>, String> {
    Option::<T>::deserialize(fields.get(name).unwrap_or(&Value::Null))
        .map_err(|_| format!("'{name}' has the wrong type; make it {kind}"))
}

#[derive(Serialize)]
struct Output<'a> {
    id: &'a Value,
    #[serde(flatten)]
    body: Body<'a>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    random_weights: bool,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Body<'a> {
    Scores { choices: Vec<Choice<'a>>, best: Option<usize> },
    Text { text: &'a str, finish: &'a str },
    Error { error: String },
}

#[derive(Serialize)]
struct Choice<'a> {
    logprob: f64,
    token_logprobs: &'a [f32],
}

pub fn format(id: &Value, answer: &Answer, random_weights: bool) -> serde_json::Result<String> {
    let body = match answer {
        Ok(Reply::Scores(scores)) => Body::Scores {
            choices: Vec::from_iter(scores.iter().map(|score| Choice {
                logprob: score.sum(),
                token_logprobs: &score.token_logprobs,
            })),
            best: best(scores.iter().map(ChoiceScore::sum)),
        },
        Ok(Reply::Text(generation)) => {
            Body::Text { text: &generation.text, finish: generation.finish.name() }
        }
        Err(failure) => Body::Error { error: failure.to_string() },
    };
    serde_json::to_string(&Output { id, body, random_weights })
}
