//! What a model thought before it answered, as trials keep it and results count it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Generation, Trial};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Trace {
    /// The text between the trace's marks. Some servers hide it.
    pub text: String,
    /// A server may not count them.
    pub tokens: Option<usize>,
    /// The budget ended it.
    pub cut_off: bool,
}

/// A trace, with what its backend needs to go on from it.
#[derive(Debug, Clone, PartialEq)]
pub struct Thought {
    pub trace: Trace,
    pub sequel: Sequel,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Sequel {
    /// The ids that a local model wrote. `rest` is the text that shared a token with the closing
    /// mark.
    Tokens { ids: Vec<u32>, rest: String },
    /// The answer that a server gave along with the trace, if it got so far.
    Answer(Option<Generation>),
}

impl Trial {
    /// In a test of robustness the original form is asked last, and keeps its own trace.
    pub fn record_traces(&mut self, mut traces: Vec<Trace>) {
        if let Some(original) = self.original.as_mut().filter(|_| traces.len() > 1) {
            original.traces.extend(traces.pop());
        }
        self.traces.append(&mut traces);
    }
}

/// How much a model thought.
#[derive(Debug, PartialEq, Serialize)]
pub struct TraceCounts {
    pub traces: usize,
    /// These two are absent unless every trace was counted.
    pub tokens: Option<usize>,
    pub mean_tokens: Option<f64>,
    /// The number of traces that the budget ended.
    pub cut_off: usize,
}

impl TraceCounts {
    /// Returns `None` if no trial has a trace.
    pub fn of<'a>(trials: impl IntoIterator<Item = &'a Trial>) -> Option<Self> {
        let traces = Vec::from_iter(trials.into_iter().flat_map(|trial| &trial.traces));
        let tokens =
            traces.iter().try_fold(0usize, |sum, trace| Some(sum.saturating_add(trace.tokens?)));
        (!traces.is_empty()).then(|| Self {
            traces: traces.len(),
            tokens,
            mean_tokens: tokens.map(|tokens| tokens as f64 / traces.len() as f64),
            cut_off: traces.iter().filter(|trace| trace.cut_off).count(),
        })
    }
}

impl fmt::Display for TraceCounts {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { traces, cut_off, .. } = self;
        match self.tokens.zip(self.mean_tokens) {
            Some((all, mean)) => write!(formatter, "{all} tokens, {mean:.1} a trace")?,
            None => formatter.write_str("tokens that the server did not count")?,
        }
        write!(formatter, "; the budget ended {cut_off} of {traces} traces")
    }
}
