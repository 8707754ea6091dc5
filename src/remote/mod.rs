//! Answers requests from an OpenAI-compatible server.

mod endpoint;
mod generate;
mod http;
mod queue;
mod score;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use corvid_diagnostics::refuse;
use corvid_tasks::{Answer, Context, Failure, Reply, Request};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

pub use self::endpoint::Endpoint;
use self::http::Trouble;
pub use self::http::{Http, Patience};
pub use self::queue::Queue;
use crate::text::notice;

/// Settings that a server may refuse, and that a request can do without.
const DISPENSABLE: [&str; 10] = [
    "max_tokens",
    "repetition_penalty",
    "repeat_penalty",
    "top_k",
    "min_p",
    "frequency_penalty",
    "presence_penalty",
    "top_p",
    "seed",
    "temperature",
];

/// How servers say that a prompt is beyond the context: OpenAI and vLLM, SGLang, and llama.cpp.
const TOO_LONG: [&str; 4] = ["context length", "context_length", "context window", "context size"];

pub struct Server {
    pub model: String,
    /// Added to every limit, for a model that thinks before it answers.
    pub reasoning_tokens: usize,
    pub concurrency: usize,
    http: Http,
    refused: Mutex<BTreeSet<&'static str>>,
    /// Whether it scores plain text, and chats. Each is probed when it is first needed.
    scores: [Mutex<Option<bool>>; 2],
    tokens: AtomicU64,
}

/// How a launch used a server, as the manifest records it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ServerSettings {
    pub endpoint: String,
    pub concurrency: usize,
    /// The settings that the server would not take, and so chose for itself.
    pub refused: Vec<String>,
    /// Absent if nothing was scored.
    pub scores_text: Option<bool>,
    pub scores_chat: Option<bool>,
}

/// The outer error ends the run; the inner one fails a request.
type Outcome<T> = Result<Result<T, Failure>>;

impl Server {
    pub fn new(
        model: String,
        http: Http,
        concurrency: usize,
        reasoning_tokens: usize,
    ) -> Arc<Self> {
        let (refused, scores, tokens) = Default::default();
        Arc::new(Self { model, reasoning_tokens, concurrency, http, refused, scores, tokens })
    }

    pub fn settings(&self) -> ServerSettings {
        let [scores_text, scores_chat] = self.scores.each_ref().map(|scores| *lock(scores));
        ServerSettings {
            endpoint: self.http.endpoint.to_string(),
            concurrency: self.concurrency,
            refused: lock(&self.refused).iter().map(|&name| name.into()).collect(),
            scores_text,
            scores_chat,
        }
    }

    fn answer(&self, request: &Request) -> Result<Answer> {
        Ok(match request {
            Request::Score { context, choices } => self.score(context, choices)?.map(Reply::Scores),
            Request::Generate { context, stop, max_tokens, sampling } => self
                .generate(context, *max_tokens, *sampling)?
                .map(|text| Reply::Text(text.cut(stop))),
        })
    }

    /// Sends the context with `fields`, less any that the server turns out to refuse.
    fn complete(&self, context: &Context, fields: &Value) -> Result<Result<Value, Trouble>> {
        let (route, prompt) = match context {
            Context::Text(text) => ("completions", json!({"prompt": text})),
            Context::Chat(messages) => ("chat/completions", json!({"messages": messages})),
        };
        let parts = [&json!({"model": self.model, "stream": false}), &prompt, fields];
        let mut body = Map::from_iter(
            parts
                .iter()
                .flat_map(|part| part.as_object())
                .flatten()
                .map(|(k, v)| (k.clone(), v.clone())),
        );
        loop {
            for &name in lock(&self.refused).iter() {
                // OpenAI's newer models take the limit under another name.
                if let Some(limit) = body.remove(name).filter(|_| name == "max_tokens") {
                    body.insert("max_completion_tokens".into(), limit);
                }
            }
            let reply = self.http.post(route, &json!(body))?;
            let Err(Trouble::Refused { status: 400 | 422, message }) = &reply else {
                let tokens =
                    reply.as_ref().ok().and_then(|reply| reply["usage"]["total_tokens"].as_u64());
                self.tokens.fetch_add(tokens.unwrap_or(0), Ordering::Relaxed);
                return Ok(reply);
            };
            let Some(name) = blamed(message, &body) else { return Ok(reply) };
            if lock(&self.refused).insert(name) && name == "temperature" {
                notice("note: the server refuses a temperature, so its answers are not greedy");
            }
        }
    }

    /// Trouble that every request would have ends the run.
    fn failure(&self, context: &Context, trouble: Trouble) -> Result<Failure> {
        let (endpoint, model) = (&self.http.endpoint, &self.model);
        Ok(match trouble {
            Trouble::Refused { message, .. } if is_too_long(&message) => Failure::TooLong(format!(
                "the server refused it ({message}); serve the model with a longer context"
            )),
            Trouble::Refused { status: 404 | 405, message } => {
                let fix = "check --endpoint and --model";
                match context {
                    Context::Text(_) => refuse!(
                        "{endpoint} has no completions for {model} ({message}); {fix}, or pass --chat if it only chats"
                    ),
                    Context::Chat(_) => {
                        refuse!("{endpoint} has no chat with {model} ({message}); {fix}")
                    }
                }
            }
            Trouble::Refused { status, message } => Failure::Other(format!(
                "the server answered {status} ({message}); see its log, and run the same command again"
            )),
            Trouble::Lasting(cause) => {
                Failure::Other(format!("{cause}; run the same command to try it again"))
            }
        })
    }
}

fn is_too_long(message: &str) -> bool {
    TOO_LONG.iter().any(|words| message.to_lowercase().contains(words))
}

/// The setting that a refusal names, if the request can go again without it.
fn blamed(message: &str, body: &Map<String, Value>) -> Option<&'static str> {
    let words = Vec::from_iter(message.split(|c: char| !c.is_alphanumeric() && c != '_'));
    let named =
        |name| words.contains(&if name == "max_tokens" { "max_completion_tokens" } else { name });
    DISPENSABLE
        .into_iter()
        .find(|&name| body.contains_key(name) && named(name) && !is_too_long(message))
}

/// What these guard stays whole, whichever thread panics.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
