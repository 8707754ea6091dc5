//! All that crosses between a task and a model.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    pub role: String,
    pub content: String,
}

/// Flattened into a record, it is the field `context` or `messages`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Context {
    /// Sent as it is.
    #[serde(rename = "context")]
    Text(String),
    /// Sent in the model's chat format, with the assistant's turn opened.
    #[serde(rename = "messages")]
    Chat(Vec<Message>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Request {
    /// The log-probability of each choice as the continuation of the context.
    Score { context: Context, choices: Vec<String> },
    /// The greedy continuation, up to the first of the stop strings.
    Generate { context: Context, stop: Vec<String>, max_tokens: usize },
}

impl Request {
    pub fn context(&self) -> &Context {
        let (Self::Score { context, .. } | Self::Generate { context, .. }) = self;
        context
    }
}

/// A reply, or why there is none.
pub type Answer = Result<Reply, String>;

#[derive(Debug, Clone, PartialEq)]
pub enum Reply {
    Scores(Vec<ChoiceScore>),
    Text(Generation),
}

#[derive(Debug, Clone, PartialEq)]
pub struct ChoiceScore {
    /// In nats, for each token that covers a character of the choice. Never empty.
    pub token_logprobs: Vec<f32>,
}

impl ChoiceScore {
    pub fn sum(&self) -> f64 {
        self.token_logprobs.iter().copied().map(f64::from).sum()
    }

    pub fn mean(&self) -> f64 {
        self.sum() / self.token_logprobs.len() as f64
    }
}

/// The index of the largest score; the first wins a tie.
pub fn best(scores: impl IntoIterator<Item = f64>) -> Option<usize> {
    let scores = scores.into_iter().enumerate();
    let top = scores.reduce(|top, next| if next.1 > top.1 { next } else { top });
    top.map(|(index, _)| index)
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Generation {
    /// Without the stop string.
    pub text: String,
    pub finish: Finish,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Finish {
    /// This stop string appeared.
    Stop(String),
    /// The model ended its text.
    Eos,
    /// The token limit cut it off.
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
