//! Requests and their replies.

use corvid_tasks::{self as tasks, Answer, ChoiceScore, Context, Finish, Message, Sampling, Trace};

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
pub struct Request {
    pub(super) inner: tasks::Request,
    pub(super) may_truncate: bool,
}

impl Request {
    /// Asks for the log-probability of each choice, which is joined to the prompt exactly as given.
    pub fn score(
        prompt: impl Into<Prompt>,
        choices: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        Self::of(tasks::Request::Score { context: prompt.into().0, choices: strings(choices) })
    }

    /// Asks for the greedy continuation, up to the first of the stop strings or `max_tokens`.
    pub fn generate(prompt: impl Into<Prompt>, stop: &[&str], max_tokens: usize) -> Self {
        let (context, stop) = (prompt.into().0, strings(stop.iter().copied()));
        Self::of(tasks::Request::Generate { context, stop, max_tokens, sampling: None })
    }

    /// Scores as lm-evaluation-harness does. White space that ends the context goes with each
    /// continuation, and the joined text's tokens are cut at the context's own count.
    pub fn loglikelihood(
        context: &str,
        continuations: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        let (mut context, mut choices) = (Context::Text(context.into()), strings(continuations));
        tasks::Request::move_trailing_spaces(&mut context, &mut choices);
        Self::of(tasks::Request::Loglikelihood { context, choices })
    }

    /// Asks for the log-probability of a text of any length, in the harness's windows of the model's
    /// context. The reply has a score for each window.
    pub fn rolling(text: &str) -> Self {
        Self::of(tasks::Request::Perplexity { text: Context::Text(text.into()) })
    }

    /// Makes a generation draw each token from the whole vocabulary. A temperature of 0 is greedy.
    #[must_use]
    pub fn sampled(mut self, temperature: f32, seed: u64) -> Self {
        if temperature != 0.0 {
            self.inner.sample(Sampling { temperature, seed }.for_part("", ""));
        }
        self
    }

    /// Lets the prompt lose its start, with a warning, if it does not fit the model's context.
    #[must_use]
    pub fn truncated_to_fit(self) -> Self {
        Self { may_truncate: true, ..self }
    }

    fn of(inner: tasks::Request) -> Self {
        Self { inner, may_truncate: false }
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

    /// Tells of each choice whether greedy decoding would give it. A server may not say.
    pub fn is_greedy(&self) -> Option<Vec<bool>> {
        let Ok(tasks::Reply::Scores(scores)) = &self.0 else { return None };
        scores.iter().map(|score| score.is_greedy).collect()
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
