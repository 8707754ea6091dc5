//! Lets a model think before it answers, whatever its backend is.
//!
//! A turn becomes two. The first asks for a trace for each of its chats, and the second asks the
//! turn's own requests after those traces. The engine still holds a trace's tokens then.

use std::collections::HashMap;
use std::fmt;
use std::num::NonZeroUsize;

use anyhow::Result;
use corvid_diagnostics::Monitor;
use corvid_tasks::{Answer, Context, Failure, Reply, Request, Sampling, Thought, Trace};
use serde::{Deserialize, Serialize};

use super::answerer::{Answerer, Turn, TurnId, Usage};
use super::driver::Workload;

/// What `--thinking on` allows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Thinking {
    /// The most tokens in one trace.
    pub reasoning_tokens: NonZeroUsize,
}

impl Thinking {
    pub const DEFAULT: Self = Self { reasoning_tokens: NonZeroUsize::new(2048).unwrap() };

    /// Returns the request for the trace that precedes `request`, if that is in a chat.
    pub fn before(self, request: &Request, sampling: Option<Sampling>) -> Option<Request> {
        let budget = self.reasoning_tokens.get();
        can_think(request).then(|| {
            wrapped(request.clone(), |request| Request::Think { request, budget, sampling })
        })
    }

    /// Returns what a folder's name gains, which is nothing with thinking off.
    pub fn suffix(thinking: Option<Self>) -> String {
        thinking.map(|own| format!("-think{}", own.reasoning_tokens)).unwrap_or_default()
    }

    /// Returns what a model's label gains, which is nothing with thinking off.
    pub fn remark(thinking: Option<Self>) -> String {
        thinking.map(|own| format!(", {own}")).unwrap_or_default()
    }

    /// Puts the setting into words, on or off.
    pub fn describe(thinking: Option<Self>) -> String {
        thinking.map_or("thinking off".into(), |own| own.to_string())
    }
}

impl fmt::Display for Thinking {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "thinking within {} tokens", self.reasoning_tokens)
    }
}

fn can_think(request: &Request) -> bool {
    matches!(request.context(), Context::Chat(_))
}

/// Truncation stays outermost, since it cuts the whole sequence.
fn wrapped(request: Request, wrap: impl FnOnce(Box<Request>) -> Request) -> Request {
    match request {
        Request::Truncated(request) => Request::Truncated(Box::new(wrap(request))),
        request => wrap(Box::new(request)),
    }
}

/// Takes the traces from the end of a turn's answers.
pub fn take_traces(answers: &mut Vec<Answer>) -> Vec<Trace> {
    let thoughts = answers.extract_if(.., |answer| matches!(answer, Ok(Reply::Thought(_))));
    Vec::from_iter(thoughts.filter_map(|answer| match answer {
        Ok(Reply::Thought(thought)) => Some(thought.trace),
        _ => None,
    }))
}

/// A workload whose turns think first. With thinking off, it passes everything on as it is.
pub struct ThinkFirst<'a> {
    workload: &'a mut dyn Workload,
    thinking: Option<Thinking>,
    monitor: &'a Monitor,
    stages: HashMap<TurnId, Stage>,
}

enum Stage {
    /// Each request has the index of its trace, unless it is plain text.
    Thinking(Vec<(Request, Option<usize>)>),
    Answering {
        /// A request whose trace failed has that failure, and is not asked.
        failures: Vec<Option<Failure>>,
        thoughts: Vec<Thought>,
    },
}

impl<'a> ThinkFirst<'a> {
    pub fn new(
        workload: &'a mut dyn Workload,
        thinking: Option<Thinking>,
        monitor: &'a Monitor,
    ) -> Self {
        Self { workload, thinking, monitor, stages: HashMap::new() }
    }

    /// A free answer and the choices of one chat share a trace.
    fn ask_for_traces(&mut self, id: TurnId, requests: Vec<Request>) -> Vec<Request> {
        let Some(thinking) = self.thinking else { return requests };
        if !requests.iter().all(can_think) {
            self.monitor.warn("a model can think only in a chat, so plain-text prompts are answered without thinking");
        }
        let mut leaders = Vec::<&Request>::new();
        let places = Vec::from_iter(requests.iter().map(|request| {
            let known = leaders.iter().position(|own| own.context() == request.context());
            match known {
                // A server answers along with its trace, so it must be asked for the free answer.
                Some(place) if request.is_generation() => leaders[place] = request,
                None if can_think(request) => leaders.push(request),
                _ => {}
            }
            can_think(request).then(|| known.unwrap_or(leaders.len() - 1))
        }));
        if leaders.is_empty() {
            return requests;
        }
        let sampling = self.workload.trace_sampling(id);
        let asked = Vec::from_iter(leaders.iter().flat_map(|own| thinking.before(own, sampling)));
        self.stages.insert(id, Stage::Thinking(requests.into_iter().zip(places).collect()));
        asked
    }

    fn ask_for_answers(
        &mut self,
        id: TurnId,
        requests: Vec<(Request, Option<usize>)>,
        traces: Vec<Answer>,
    ) -> Vec<Request> {
        let thoughts = Vec::from_iter(traces.into_iter().map(|answer| match answer? {
            Reply::Thought(thought) => Ok(thought),
            _ => Err(Failure::Other("an answer came in place of a trace".into())),
        }));
        let (mut asked, mut failures) = (Vec::new(), Vec::new());
        for (request, place) in requests {
            let thought = place.map(|place| thoughts[place].clone()).transpose();
            failures.push(thought.as_ref().err().cloned());
            asked.extend(thought.map(|thought| match thought {
                Some(thought) => wrapped(request, |request| Request::After { thought, request }),
                None => request,
            }));
        }
        let thoughts = thoughts.into_iter().flatten().collect();
        self.stages.insert(id, Stage::Answering { failures, thoughts });
        asked
    }
}

impl Workload for ThinkFirst<'_> {
    fn next_turn(&mut self, answerer: &dyn Answerer) -> Result<Option<Turn>> {
        let turn = self.workload.next_turn(answerer)?;
        Ok(turn.map(|(id, requests)| (id, self.ask_for_traces(id, requests))))
    }

    fn on_answers(&mut self, id: TurnId, mut answers: Vec<Answer>) -> Result<Option<Vec<Request>>> {
        match self.stages.remove(&id) {
            Some(Stage::Thinking(requests)) => {
                let asked = self.ask_for_answers(id, requests, answers);
                return if asked.is_empty() {
                    self.on_answers(id, Vec::new())
                } else {
                    Ok(Some(asked))
                };
            }
            Some(Stage::Answering { failures, thoughts }) => {
                let mut given = answers.into_iter();
                let each =
                    failures.into_iter().filter_map(|own| own.map(Err).or_else(|| given.next()));
                answers = each.chain(thoughts.into_iter().map(Reply::Thought).map(Ok)).collect();
            }
            None => {}
        }
        let next = self.workload.on_answers(id, answers)?;
        Ok(next.map(|requests| self.ask_for_traces(id, requests)))
    }

    fn after_step(&mut self, usage: Usage) -> Result<()> {
        self.workload.after_step(usage)
    }
}
