//! Answers requests from an OpenAI-compatible server.

mod endpoint;
mod events;
mod generate;
mod http;
mod prefill;
mod probe;
mod queue;
mod score;
mod stream;
mod think_first;
mod thinking;
mod trace;

use std::collections::BTreeSet;
use std::num::{NonZeroU32, NonZeroUsize};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use corvid_diagnostics::{Monitor, refuse};
use corvid_tasks::{Answer, Context, Failure, Reply, Request};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

pub use self::endpoint::{Endpoint, RawUrl};
use self::http::{Http, RequestError, RetryPolicy};
pub use self::probe::PromptKind;
pub use self::queue::Queue;
pub use self::stream::TimedReply;
use self::thinking::{TEMPLATE_SWITCH, ThinkingState};
use super::settings::ServerSettings;
use super::thinking::Thinking;

/// The environment variable that holds the key for `--endpoint`.
pub const KEY_VARIABLE: &str = "OPENAI_API_KEY";

/// A server may refuse these fields, and a request can do without them.
const OPTIONAL_FIELDS: [&str; 13] = [
    "max_tokens",
    "ignore_eos",
    "stream_options",
    TEMPLATE_SWITCH,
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

const OLLAMA_FINGERPRINT: &str = "fp_ollama";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ServedSpec {
    /// The model's name on the server.
    pub name: String,
    pub endpoint: RawUrl,
    /// The environment variable that holds the key. A spec never holds the key itself.
    pub key_variable: Option<String>,
    pub options: ServerOptions,
    pub thinking: Option<Thinking>,
}

/// Each of these means what its flag does.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct ServerOptions {
    pub concurrency: NonZeroUsize,
    pub retries: u32,
    pub timeout_seconds: NonZeroU32,
    pub reasoning_tokens: usize,
}

impl ServerOptions {
    pub const DEFAULT: Self = Self {
        concurrency: NonZeroUsize::new(8).unwrap(),
        retries: 4,
        timeout_seconds: NonZeroU32::new(600).unwrap(),
        reasoning_tokens: 0,
    };
}

impl ServedSpec {
    /// Checks the URL and the key, and sends nothing yet.
    pub fn connect(&self, monitor: &Monitor) -> Result<Arc<Server>> {
        let ServerOptions { concurrency, retries, timeout_seconds, reasoning_tokens } =
            self.options;
        let policy =
            RetryPolicy { retries, timeout: Duration::from_secs(timeout_seconds.get().into()) };
        let key = self.key_variable.as_ref().and_then(|variable| std::env::var(variable).ok());
        let http = Http::new(self.endpoint.0.parse()?, key, policy, monitor.clone())?;
        let (model, concurrency) = (self.name.clone(), concurrency.get());
        monitor.info(format!("{model} at {}, {concurrency} requests at a time", http.endpoint));
        let (refused, scores, thinking_state, templates_text, tokens) = Default::default();
        Ok(Arc::new(Server {
            model,
            reasoning_tokens,
            concurrency,
            http,
            refused,
            scores,
            thinking: self.thinking,
            thinking_state,
            templates_text,
            tokens,
        }))
    }
}

pub struct Server {
    pub model: String,
    /// These are added to every limit, and the server then decides whether the model thinks. At 0,
    /// and without `thinking`, thinking is switched off.
    pub reasoning_tokens: usize,
    pub thinking: Option<Thinking>,
    pub concurrency: usize,
    http: Http,
    refused: Mutex<BTreeSet<&'static str>>,
    /// These say whether it scores plain text, and chats. Each is probed when it is first needed.
    scores: [Mutex<Option<bool>>; 2],
    thinking_state: ThinkingState,
    templates_text: AtomicBool,
    tokens: AtomicU64,
}

/// The outer error ends the run; the inner one fails a request.
type Outcome<T> = Result<Result<T, Failure>>;

/// The outer error ends the run; the inner one is the server's word on one request.
type Exchange<T> = Result<Result<T, RequestError>>;

impl Server {
    pub fn monitor(&self) -> &Monitor {
        &self.http.monitor
    }

    pub fn settings(&self) -> ServerSettings {
        let [scores_text, scores_chat] = self.scores.each_ref().map(|scores| *lock(scores));
        let refused = lock(&self.refused).iter().map(|&name| name.into()).collect();
        ServerSettings {
            endpoint: self.http.endpoint.to_string(),
            concurrency: self.concurrency,
            refused,
            scores_text,
            scores_chat,
            thinking_switches: self.thinking_switches(),
            replies_with_trace: Some(
                self.thinking_state.replies_with_trace.load(Ordering::Relaxed),
            ),
            templates_text: self.templates_text.load(Ordering::Relaxed),
        }
    }

    fn answer(&self, request: &Request) -> Result<Answer> {
        Ok(match request {
            Request::Score { context, choices } => {
                self.score(context, None, choices)?.map(Reply::Scores)
            }
            Request::Generate { context, stop, max_tokens, sampling } => self
                .generate(context, *max_tokens, *sampling)?
                .map(|text| Reply::Text(text.cut(stop))),
            Request::Think { request, budget, sampling } => {
                self.think(request, *budget, *sampling)?.map(Reply::Thought)
            }
            Request::After { thought, request } => self.answer_after(thought, request)?,
            // These need the model's token ids, which a server does not give.
            Request::Perplexity { .. } | Request::Loglikelihood { .. } => Err(Failure::NoLogprobs),
            Request::Truncated(_) => Err(Failure::TooLong(
                "a server's prompts cannot be cut to its context; run the model locally".into(),
            )),
        })
    }

    /// Sends the context with `fields`, less any that the server turns out to refuse. They may
    /// replace its messages.
    fn complete(&self, context: &Context, fields: &Value) -> Exchange<Value> {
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
            let name = match &reply {
                Ok(reply) => {
                    self.observe(context, reply);
                    None
                }
                Err(error @ RequestError::Refused { status: 400 | 422, message }) => {
                    refused_field(message, &body).filter(|_| !error.is_too_long())
                }
                Err(_) => None,
            };
            let Some(name) = name else { return Ok(reply) };
            if lock(&self.refused).insert(name) && name == "temperature" {
                self.monitor()
                    .note("the server refuses a temperature, so its answers are not greedy");
            }
        }
    }

    fn refuses(&self, field: &str) -> bool {
        lock(&self.refused).contains(field)
    }

    /// Takes from a reply what it tells about the server.
    fn observe(&self, context: &Context, reply: &Value) {
        let tokens = reply["usage"]["total_tokens"].as_u64();
        self.tokens.fetch_add(tokens.unwrap_or(0), Ordering::Relaxed);
        if reply["system_fingerprint"] != OLLAMA_FINGERPRINT {
            return;
        }
        self.monitor().note(
            "Ollama may shorten a prompt that exceeds its context without saying so, and takes \
             top_k, min_p and repeat_penalty from the model's own settings",
        );
        if let Context::Text(_) = context {
            self.templates_text.store(true, Ordering::Relaxed);
            self.monitor().warn(
                "Ollama wraps a plain prompt in the model's chat template, so these are not raw \
                 prompts; pass --chat, or give the model's GGUF file to --model",
            );
        }
    }

    /// An error that every request would have ends the run.
    fn failure(&self, context: &Context, error: RequestError) -> Result<Failure> {
        let (endpoint, model) = (&self.http.endpoint, &self.model);
        let is_too_long = error.is_too_long();
        Ok(match error {
            RequestError::Refused { message, .. } if is_too_long => Failure::TooLong(format!(
                "the server refused it ({message}); serve the model with a longer context"
            )),
            RequestError::Refused { status: 404 | 405, message } => {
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
            RequestError::Refused { status, message } => Failure::Other(format!(
                "the server answered {status} ({message}); see its log, and run the same command again"
            )),
            RequestError::Exhausted { cause, .. } => {
                Failure::Other(format!("{cause}; run the same command to try it again"))
            }
        })
    }
}

/// Returns the field that a refusal names, if the request can go again without it.
fn refused_field(message: &str, body: &Map<String, Value>) -> Option<&'static str> {
    let words = Vec::from_iter(message.split(|c: char| !c.is_alphanumeric() && c != '_'));
    let is_named = |name| match name {
        "max_tokens" => words.contains(&"max_completion_tokens"),
        // vLLM refuses it under the shorter name, for a model with Mistral's tokenizer.
        TEMPLATE_SWITCH => words.contains(&name) || words.contains(&"chat_template"),
        _ => words.contains(&name),
    };
    OPTIONAL_FIELDS.into_iter().find(|&name| body.contains_key(name) && is_named(name))
}

/// No panic can leave what these mutexes guard half changed, so poisoning is ignored.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
