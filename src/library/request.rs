//! Requests and their replies.

use corvid_tasks::{self as tasks, Answer, ChoiceScore, Context, Finish, Message, Trace};

/// What a model is to continue: plain text, which any string converts to, or a chat.
#[derive(Debug, Clone)]
pub struct Prompt(pub(super) Context);

impl Prompt {
    /// Takes pairs of a role and its text. They go in the model's chat format, with the assistant's
    /// turn opened.
    pub fn chat<R: Into<String>, T: Into<String>>(turns: impl IntoIterator<Item = (R, T)>) -> Self {
        let message = |(role, text): (R, T)| Message { role: role.into(), content: text.into() };
        Self(Context::Chat(turns.into_iter().map(message).collect()))
    }
}

impl From<String> for Prompt {
    fn from(text: String) -> Self {
        Self(Context::Text(text))
    }
}

impl From<&str> for Prompt {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

/// One thing to ask a model.
#[derive(Debug, Clone)]
pub struct Request(pub(super) tasks::Request);

impl Request {
    /// Asks for the log-probability of each choice, which is joined to the prompt exactly as given.
    pub fn score(
        prompt: impl Into<Prompt>,
        choices: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        Self(tasks::Request::Score { context: prompt.into().0, choices: strings(choices) })
    }

    /// Asks for the greedy continuation, up to the first of the stop strings or `max_tokens`.
    pub fn generate(prompt: impl Into<Prompt>, stop: &[&str], max_tokens: usize) -> Self {
        let (context, stop) = (prompt.into().0, strings(stop.iter().copied()));
        Self(tasks::Request::Generate { context, stop, max_tokens, sampling: None })
    }
}

pub(super) fn strings(texts: impl IntoIterator<Item: Into<String>>) -> Vec<String> {
    texts.into_iter().map(Into::into).collect()
}

/// The reply to one request: log-probabilities, text or an error.
#[derive(Debug, Clone)]
pub struct Reply(pub(super) Answer, pub(super) Option<Trace>);

impl Reply {
    /// Returns the sum over each choice's tokens, in nats.
    pub fn logprobs(&self) -> Option<Vec<f64>> {
        let Ok(tasks::Reply::Scores(scores)) = &self.0 else { return None };
        Some(scores.iter().map(ChoiceScore::sum).collect())
    }

    /// Returns the index of the likeliest choice; the first wins a tie.
    pub fn best(&self) -> Option<usize> {
        tasks::best(self.logprobs()?)
    }

    /// Returns what was generated, without the stop string.
    pub fn text(&self) -> Option<&str> {
        let Ok(tasks::Reply::Text(generation)) = &self.0 else { return None };
        Some(&generation.text)
    }

    /// Tells whether `max_tokens` ended the text.
    pub fn was_cut_off(&self) -> bool {
        matches!(&self.0, Ok(tasks::Reply::Text(generation)) if generation.finish == Finish::Length)
    }

    /// Returns what the model thought first, if [thinking](crate::Options::thinking) is on.
    pub fn trace(&self) -> Option<&str> {
        self.1.as_ref().map(|trace| &*trace.text)
    }

    /// Tells whether the budget for thinking ended the trace.
    pub fn trace_was_cut_off(&self) -> bool {
        self.1.as_ref().is_some_and(|trace| trace.cut_off)
    }

    /// Tells why this request alone failed, such as a prompt beyond the model's context.
    pub fn error(&self) -> Option<String> {
        self.0.as_ref().err().map(ToString::to_string)
    }
}
