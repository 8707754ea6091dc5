//! All that crosses between a task and a model.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Thought;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    pub role: String,
    pub content: String,
}

impl Message {
    pub fn user(content: impl Into<String>) -> Self {
        Self { role: "user".into(), content: content.into() }
    }

    pub fn assistant(content: impl Into<String>) -> Self {
        Self { role: "assistant".into(), content: content.into() }
    }

    /// Returns a notice if the message, as JSON gives it, holds more than a model is sent.
    pub fn doubt_about(message: &Value) -> Option<&'static str> {
        let is_read = |name: &str| name == "role" || name == "content";
        let mut fields = message.as_object()?.iter();
        fields.any(|(name, value)| !is_read(name) && !value.is_null()).then_some(
            "a message has fields besides role and content, which are not sent; put their text into its content",
        )
    }
}

/// Flattened into a record, a context is the field `context` or `messages`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Context {
    /// Plain text, which is sent as it is.
    #[serde(rename = "context")]
    Text(String),
    /// Messages, which are sent in the model's chat format, with the assistant's turn opened.
    #[serde(rename = "messages")]
    Chat(Vec<Message>),
}

impl Context {
    /// Returns the plain text, or each message's.
    pub fn texts(&self) -> impl Iterator<Item = &String> {
        let (text, messages) = match self {
            Self::Text(text) => (Some(text), &[][..]),
            Self::Chat(messages) => (None, &messages[..]),
        };
        text.into_iter().chain(messages.iter().map(|message| &message.content))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Request {
    /// Asks for the log-probability of each choice as the continuation of the context.
    Score { context: Context, choices: Vec<String> },
    /// Asks the same by lm-evaluation-harness's rule: the context keeps the tokens that it has alone,
    /// and a choice has those of the joined text beyond that count.
    Loglikelihood { context: Context, choices: Vec<String> },
    /// Asks for the continuation, up to the first of the stop strings. It is greedy, unless it has
    /// `sampling`.
    Generate { context: Context, stop: Vec<String>, max_tokens: usize, sampling: Option<Sampling> },
    /// Asks for the log-probability of a whole text, as a score for each window of the model's context.
    Perplexity { text: Context },
    /// Asks the same, but drops as much of the prompt's start as the model's context requires.
    Truncated(Box<Request>),
    /// Asks for the reasoning trace that precedes the request, in at most `budget` tokens. No task
    /// asks this or the next: `--thinking on` puts them in place of a task's own request.
    Think { request: Box<Request>, budget: usize, sampling: Option<Sampling> },
    /// Asks the request once the trace is closed.
    After { thought: Thought, request: Box<Request> },
}

/// Draws each token from the whole vocabulary.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Sampling {
    /// The temperature is above 0.
    pub temperature: f32,
    pub seed: u64,
}

impl Request {
    /// Moves the white space that ends a context to each of its choices, as the harness does.
    pub fn move_trailing_spaces(context: &mut Context, choices: &mut [String]) {
        if let Context::Text(text) = context {
            let spaces = text.split_off(text.trim_end().len());
            choices.iter_mut().for_each(|choice| choice.insert_str(0, &spaces));
        }
    }

    pub fn context(&self) -> &Context {
        match self {
            Self::Score { context, .. }
            | Self::Loglikelihood { context, .. }
            | Self::Generate { context, .. }
            | Self::Perplexity { text: context } => context,
            Self::Truncated(request)
            | Self::Think { request, .. }
            | Self::After { request, .. } => request.context(),
        }
    }

    /// Returns its choices, or its stop strings.
    pub fn endings(&self) -> &[String] {
        match self {
            Self::Score { choices: texts, .. }
            | Self::Loglikelihood { choices: texts, .. }
            | Self::Generate { stop: texts, .. } => texts,
            Self::Perplexity { .. } => &[],
            Self::Truncated(request)
            | Self::Think { request, .. }
            | Self::After { request, .. } => request.endings(),
        }
    }

    /// Tells whether a free answer is what it asks for in the end.
    pub fn is_generation(&self) -> bool {
        match self {
            Self::Generate { .. } => true,
            Self::Score { .. } | Self::Loglikelihood { .. } | Self::Perplexity { .. } => false,
            Self::Truncated(request)
            | Self::Think { request, .. }
            | Self::After { request, .. } => request.is_generation(),
        }
    }
}

pub type Answer = Result<Reply, Failure>;

/// Why there is no reply. A message names the cause and the fix.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Failure {
    /// The request does not fit the model's context.
    TooLong(String),
    /// The model gives no log-probabilities at all. That leaves a metric out, and fails no trial.
    NoLogprobs,
    Other(String),
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::TooLong(message) | Self::Other(message) => message,
            Self::NoLogprobs => "the server gives no log-probabilities for a prompt; run the model locally to score choices",
        })
    }
}

impl std::error::Error for Failure {}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        error.downcast().unwrap_or_else(|error| Self::Other(format!("{error:#}")))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Reply {
    Scores(Vec<ChoiceScore>),
    Text(Generation),
    /// It never reaches an episode.
    Thought(Thought),
}

#[derive(Debug, Clone, PartialEq)]
pub struct ChoiceScore {
    /// The log-probability, in nats, of each token that covers a character of the choice. There is
    /// at least one.
    pub token_logprobs: Vec<f32>,
    /// Whether each of them was the likeliest token in its place, where that is known.
    pub is_greedy: Option<bool>,
}

impl ChoiceScore {
    pub fn new(token_logprobs: Vec<f32>) -> Self {
        Self { token_logprobs, is_greedy: None }
    }

    pub fn sum(&self) -> f64 {
        self.token_logprobs.iter().copied().map(f64::from).sum()
    }

    pub fn mean(&self) -> f64 {
        self.sum() / self.token_logprobs.len() as f64
    }
}

/// Returns the index of the largest score; the first wins a tie.
pub fn best(scores: impl IntoIterator<Item = f64>) -> Option<usize> {
    let scores = scores.into_iter().enumerate();
    let top = scores.reduce(|top, next| if next.1 > top.1 { next } else { top });
    top.map(|(index, _)| index)
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Generation {
    /// The text, without the stop string.
    pub text: String,
    pub finish: Finish,
}

impl Generation {
    /// Ends the text at the first of the stop strings, for a reply that was made without them.
    pub fn cut(mut self, stops: &[String]) -> Self {
        let found = stops.iter().filter_map(|stop| Some((self.text.find(stop)?, stop)));
        if let Some((start, stop)) = found.min_by_key(|&(start, _)| start) {
            self.text.truncate(start);
            self.finish = Finish::Stop(stop.clone());
        }
        self
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Finish {
    /// This stop string appeared.
    Stop(String),
    /// The model ended its text.
    Eos,
    /// The token limit cut the text off.
    Length,
}

impl Finish {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Stop(_) => "stop",
            Self::Eos => "eos",
            Self::Length => "length",
        }
    }
}
