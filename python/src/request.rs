//! Requests from Python's values, and replies as its dictionaries.

use std::collections::HashMap;

use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::error::BadInput;

const NO_PROMPT: &str = "a prompt is a string, or a list of messages that each have only the strings 'role' and 'content'";

pub struct Prompt(pub corvid::Prompt);

impl FromPyObject<'_, '_> for Prompt {
    type Error = PyErr;

    fn extract(value: Borrowed<PyAny>) -> PyResult<Self> {
        if value.is_instance_of::<PyString>() {
            return Ok(Self(value.extract::<String>()?.into()));
        }
        let turn = |mut message: HashMap<String, String>| {
            let turn = message.remove("role").zip(message.remove("content"));
            turn.filter(|_| message.is_empty())
        };
        let messages = value.extract::<Vec<_>>().ok();
        let turns = messages.and_then(|own| own.into_iter().map(turn).collect::<Option<Vec<_>>>());
        turns.map(|own| Self(corvid::Prompt::chat(own))).ok_or_else(|| BadInput::new_err(NO_PROMPT))
    }
}

#[pyclass(frozen, from_py_object, module = "corvid._native")]
#[derive(Clone)]
pub struct Request(pub corvid::Request);

#[pymethods]
impl Request {
    #[staticmethod]
    fn score(prompt: Prompt, choices: Vec<String>) -> Self {
        Self(corvid::Request::score(prompt.0, choices))
    }

    #[staticmethod]
    fn generate(
        prompt: Prompt,
        stop: Vec<String>,
        max_tokens: usize,
        temperature: f32,
        seed: u64,
    ) -> Self {
        let stop = Vec::from_iter(stop.iter().map(String::as_str));
        Self(corvid::Request::generate(prompt.0, &stop, max_tokens).sampled(temperature, seed))
    }

    #[staticmethod]
    fn loglikelihood(context: &str, continuations: Vec<String>) -> Self {
        Self(corvid::Request::loglikelihood(context, continuations))
    }

    #[staticmethod]
    fn rolling(text: &str) -> Self {
        Self(corvid::Request::rolling(text))
    }

    fn truncated_to_fit(&self) -> Self {
        Self(self.0.clone().truncated_to_fit())
    }
}

#[derive(IntoPyObject)]
pub struct Reply {
    logprobs: Vec<f64>,
    is_greedy: Vec<bool>,
    best: Option<usize>,
    text: Option<String>,
    cut_off: bool,
    trace: Option<String>,
    error: Option<String>,
}

impl Reply {
    pub fn of(reply: &corvid::Reply) -> Self {
        Self {
            logprobs: reply.logprobs().unwrap_or_default(),
            is_greedy: reply.is_greedy().unwrap_or_default(),
            best: reply.best(),
            text: reply.text().map(String::from),
            cut_off: reply.was_cut_off(),
            trace: reply.trace().map(String::from),
            error: reply.error(),
        }
    }
}
