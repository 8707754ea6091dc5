//! The JSON Lines that `corvid score` reads and writes.

use corvid_tasks::{
    ChoiceScore, Context, Failure, Finish, Message, Reply, Request, Trace, best, parse_object,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

const DEFAULT_MAX_TOKENS: usize = 64;

/// The fields of a request, and those of an export that only grading needs.
const FIELDS: [&str; 12] = [
    "id",
    "context",
    "messages",
    "choices",
    "stop",
    "max_tokens",
    "temperature",
    "task",
    "condition",
    "answer",
    "aliases",
    "scoring",
];

const NO_FREE_ANSWER: &str = "a request with choices is only scored, so its stop and max_tokens do \
                              nothing; pass --free-answers to have it continued too";
const BY_SUM: &str = "its scoring is not used, and best is by summed log-probability; `corvid \
                      grade` applies an item's own rule";

/// Any other field is passed over with a notice. These, in any letter case, are surely a request
/// that we would fail to follow.
const LOOKALIKES: [(&str, &[&str]); 3] = [
    ("choices", &["choices", "choice", "options"]),
    ("stop", &["stop", "stops", "until"]),
    ("max_tokens", &["max_tokens", "maxtokens", "max-tokens", "max_token", "max_new_tokens"]),
];

pub struct Line {
    /// The id is null if the line has none.
    pub id: Value,
    /// The choices to score, the text to generate, or both in that order.
    pub requests: Result<Vec<Request>, String>,
    /// The causes and fixes of whatever was passed over, or may be a mistake.
    pub notices: Vec<String>,
}

impl Line {
    pub fn unreadable(cause: String) -> Self {
        Self { id: Value::Null, requests: Err(cause), notices: Vec::new() }
    }
}

/// With `free_answers`, a line that has choices is also continued, unless its `max_tokens` is 0.
pub fn parse(bytes: &[u8], free_answers: bool) -> Line {
    let text =
        std::str::from_utf8(bytes).map_err(|_| "it is not UTF-8; save the file as UTF-8".into());
    let fields = match text.and_then(parse_object) {
        Ok(fields) => fields,
        Err(cause) => return Line::unreadable(cause),
    };
    let requests = requests(&fields, free_answers);
    let notices = requests.as_ref().map(|requests| notices(&fields, requests)).unwrap_or_default();
    Line { id: fields.get("id").cloned().unwrap_or_default(), requests, notices }
}

fn notices(fields: &Map<String, Value>, requests: &[Request]) -> Vec<String> {
    let given = |name| fields.get(name).filter(|value| !value.is_null());
    let is_only_scored = matches!(requests, [Request::Score { .. }]);
    let wants_text = given("max_tokens").map_or(given("stop").is_some(), |count| count != 0.0);
    let messages = given("messages").and_then(Value::as_array).into_iter().flatten();
    let doubts = (requests.iter().flat_map(Request::doubts))
        .chain(messages.filter_map(Message::doubt_about))
        .chain((is_only_scored && wants_text).then_some(NO_FREE_ANSWER))
        .chain(
            given("scoring")
                .filter(|&rule| rule != "sum" && given("choices").is_some())
                .map(|_| BY_SUM),
        );
    let unread = fields.keys().filter(|name| !FIELDS.contains(&name.as_str()));
    let unread = unread.map(|name| {
        format!("nothing reads '{name:.40}'; a request has context or messages, choices, stop and max_tokens")
    });
    doubts.map(String::from).chain(unread).collect()
}

fn requests(fields: &Map<String, Value>, free_answers: bool) -> Result<Vec<Request>, String> {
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
        return Err("a line sets no temperature of its own; remove 'temperature', and pass --temperature to sample".into());
    }
    let text = field(fields, "context", "a string")?;
    let messages =
        field(fields, "messages", "a list of objects with the strings 'role' and 'content'")?;
    let context = match (text, messages) {
        (Some(text), None) => Context::Text(text),
        (None, Some(messages)) => Context::Chat(messages),
        _ => return Err("a request takes either 'context' or 'messages'; give exactly one".into()),
    };
    let Some(choices) = field(fields, "choices", "a list of strings")? else {
        return Ok(vec![generation(fields, context)?]);
    };
    let free = free_answers.then(|| generation(fields, context.clone())).transpose()?;
    let free = free.filter(|request| !matches!(request, Request::Generate { max_tokens: 0, .. }));
    Ok([Request::Score { context, choices }].into_iter().chain(free).collect())
}

fn generation(fields: &Map<String, Value>, context: Context) -> Result<Request, String> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Stop {
        One(String),
        Many(Vec<String>),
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
    body: Option<Body<'a>>,
    /// These two are the free answer of a line that also has choices, and the trace.
    #[serde(flatten)]
    more: Option<Body<'a>>,
    #[serde(flatten)]
    last: Option<Body<'a>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    random_weights: bool,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Body<'a> {
    Scores {
        choices: Vec<Choice<'a>>,
        best: Option<usize>,
    },
    Text {
        text: &'a str,
        finish: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        stopped_by: Option<&'a str>,
    },
    Thought {
        trace: &'a Trace,
    },
    Error {
        error: String,
    },
}

#[derive(Serialize)]
struct Choice<'a> {
    logprob: f64,
    token_logprobs: &'a [f32],
}

impl<'a> From<&'a Reply> for Body<'a> {
    fn from(reply: &'a Reply) -> Self {
        match reply {
            Reply::Scores(scores) => Self::Scores {
                choices: Vec::from_iter(scores.iter().map(|score| Choice {
                    logprob: score.sum(),
                    token_logprobs: &score.token_logprobs,
                })),
                best: best(scores.iter().map(ChoiceScore::sum)),
            },
            Reply::Thought(thought) => Self::Thought { trace: &thought.trace },
            Reply::Text(generation) => Self::Text {
                text: &generation.text,
                finish: generation.finish.name(),
                stopped_by: match &generation.finish {
                    Finish::Stop(stop) => Some(stop),
                    Finish::Eos | Finish::Length => None,
                },
            },
        }
    }
}

/// Takes the replies to a line's requests, and then any trace.
pub fn format(
    id: &Value,
    replies: &Result<Vec<Reply>, Failure>,
    random_weights: bool,
) -> serde_json::Result<String> {
    let bodies = match replies {
        Ok(replies) => [0, 1, 2].map(|place| replies.get(place).map(Body::from)),
        Err(failure) => [Some(Body::Error { error: failure.to_string() }), None, None],
    };
    let [body, more, last] = bodies;
    serde_json::to_string(&Output { id, body, more, last, random_weights })
}
