//! Answers requests from a local model, computing each distinct token once.
//!
//! Work arrives in *turns*: requests that are answered together. A finished turn's tokens stay in
//! the tree until the next step, so an episode that asks again at once keeps its KV.
//!
//! With a GPU, the CPU tokenizes new turns and plans the next batch while the model runs.

mod flight;
mod lanes;
mod prepare;
mod scheduler;
#[cfg(test)]
mod tests;
mod transcript;
mod tree;

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::time::Instant;

use anyhow::Result;
use corvid_kernels::Prediction;
use corvid_models::{Forward, Model};
use corvid_tasks::{Answer, ChoiceScore, Context, Failure, Finish, Reply, Request};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

pub use self::lanes::Lanes;
use self::prepare::{Prepared, prepare};
pub use self::prepare::{Preview, preview};
use self::scheduler::{Budget, Finished, Scheduler};
use self::transcript::Transcript;
use self::tree::Path;

/// The window of pending work, which bounds memory however long the input is.
const WINDOW_TURNS: usize = 4096;
const WINDOW_TOKENS: usize = 1 << 16;

/// A guess, for text that counts against the window before it is tokenized.
const BYTES_PER_TOKEN: usize = 4;

/// Turns to submit at once: enough to tokenize on all threads, and little beside the window.
pub const INTAKE: usize = 64;

const NOT_FINITE: &str = "the model's logits are not finite; try --precision f32, and if that fails too, fetch the weights again";

/// Names a turn among those pending. Lower tickets go first.
pub type Ticket = usize;

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub batch_tokens: usize,
    pub kv_tokens: usize,
    /// Refuse a sequence longer than `kv_tokens`, instead of running it alone.
    pub kv_is_strict: bool,
    /// The model leaves the CPU free to prepare the next batch.
    pub overlap: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// Every token of every sequence, with shared prefixes counted each time.
    pub tokens_requested: u64,
    /// The rows that went through the model.
    pub tokens_computed: u64,
    /// Choices whose first token starts inside the context.
    pub merged_joins: u64,
    /// The time spent in the model's forward passes.
    pub model_seconds: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SequenceId {
    ticket: Ticket,
    request: usize,
    choice: usize,
}

#[derive(Default)]
struct Turn {
    /// Filled in as sequences finish.
    answers: Vec<Answer>,
    /// For each generation that is under way.
    transcripts: Vec<Option<Transcript>>,
    sequences_left: usize,
    paths: Vec<Path>,
}

pub struct Engine<'a> {
    decoder: &'a mut dyn Forward,
    desk: Desk<'a>,
}

/// All that the engine does without the decoder.
struct Desk<'a> {
    model: &'a Model,
    limits: Limits,
    scheduler: Scheduler<SequenceId>,
    /// Turns that are yet to be tokenized, and a guess at their size.
    inbox: Vec<(Ticket, Vec<Request>)>,
    inbox_tokens: usize,
    turns: HashMap<Ticket, Turn>,
    complete: Vec<Ticket>,
    /// The paths of the turns that the last step returned.
    lingering: Vec<Path>,
    usage: Usage,
}

impl<'a> Engine<'a> {
    pub fn new(model: &'a Model, decoder: &'a mut dyn Forward, limits: Limits) -> Self {
        let Limits { batch_tokens, kv_tokens, .. } = limits;
        let desk = Desk {
            model,
            limits,
            scheduler: Scheduler::new(Budget { batch_tokens, kv_tokens }),
            inbox: Vec::new(),
            inbox_tokens: 0,
            turns: HashMap::new(),
            complete: Vec::new(),
            lingering: Vec::new(),
            usage: Usage::default(),
        };
        Self { decoder, desk }
    }

    pub fn usage(&self) -> Usage {
        Usage { tokens_computed: self.desk.scheduler.tokens_computed(), ..self.desk.usage }
    }

    pub fn is_idle(&self) -> bool {
        self.desk.turns.is_empty() && self.desk.inbox.is_empty()
    }

    pub fn has_room(&self) -> bool {
        let Desk { turns, inbox, inbox_tokens, scheduler, .. } = &self.desk;
        self.is_idle()
            || (turns.len() + inbox.len() < WINDOW_TURNS
                && scheduler.tokens_held() + inbox_tokens < WINDOW_TOKENS)
    }

    /// All its work has started, so its next batch may not be full.
    pub fn is_hungry(&self) -> bool {
        self.has_room() && self.desk.inbox.is_empty() && !self.desk.scheduler.has_waiting()
    }

    pub fn limits(&self) -> Limits {
        self.desk.limits
    }

    pub fn kv_share(&self, request: &Request) -> f64 {
        kv_share(self.desk.model, self.desk.limits, request)
    }

    pub fn submit(&mut self, turns: Vec<(Ticket, Vec<Request>)>) {
        let desk = &mut self.desk;
        desk.inbox_tokens +=
            turns.iter().map(|(_, requests)| estimate_tokens(requests)).sum::<usize>();
        desk.inbox.extend(turns);
        // Behind other waiting work, these would miss the next batch in any case.
        if !(desk.limits.overlap && desk.scheduler.has_waiting()) {
            desk.open_inbox();
        }
    }

    /// Runs one batch, and returns the turns that are now answered.
    pub fn step(&mut self) -> Result<Vec<(Ticket, Vec<Answer>)>> {
        let Self { decoder, desk } = self;
        if desk.inbox.is_empty() {
            desk.release_lingering();
        }
        let flight = desk.scheduler.take_off();
        let (predictions, time) = rayon::in_place_scope(|scope| {
            if desk.limits.overlap && (desk.scheduler.has_waiting() || !desk.inbox.is_empty()) {
                scope.spawn(|_| {
                    desk.open_inbox();
                    desk.release_lingering();
                    desk.scheduler.plan_ahead();
                });
            }
            let clock = Instant::now();
            anyhow::Ok((flight.run(*decoder)?, clock.elapsed()))
        })?;
        desk.usage.model_seconds += time.as_secs_f64();
        Ok(desk.land(&predictions))
    }
}

/// The share of the KV budget that a request takes by itself.
pub fn kv_share(model: &Model, limits: Limits, request: &Request) -> f64 {
    let length = preview(model, request, limits).map_or(0, |preview| preview.length);
    length as f64 / limits.kv_tokens.max(1) as f64
}

/// The size of their contexts, before they are tokenized.
pub fn estimate_tokens(requests: &[Request]) -> usize {
    let bytes = requests.iter().map(|request| match request.context() {
        Context::Text(text) => text.len(),
        Context::Chat(messages) => messages.iter().map(|message| message.content.len()).sum(),
    });
    bytes.sum::<usize>() / BYTES_PER_TOKEN
}

impl Desk<'_> {
    fn open_inbox(&mut self) {
        self.inbox_tokens = 0;
        let turns = std::mem::take(&mut self.inbox);
        let (model, limits) = (self.model, self.limits);
        let prepare_all = |requests: &[Request]| {
            Vec::from_iter(requests.iter().map(|request| prepare(model, request, limits)))
        };
        let prepared: Vec<_> =
            turns.par_iter().map(|(ticket, requests)| (*ticket, prepare_all(requests))).collect();
        for (ticket, requests) in prepared {
            self.open_turn(ticket, requests);
        }
    }

    fn open_turn(&mut self, ticket: Ticket, requests: Vec<Result<Prepared>>) {
        let mut turn = Turn::default();
        for (request, prepared) in requests.into_iter().enumerate() {
            let blank = ChoiceScore { token_logprobs: Vec::new() };
            let (answer, prepared) = match prepared {
                Ok(prepared) => {
                    (Ok(Reply::Scores(vec![blank; prepared.sequences.len()])), prepared)
                }
                Err(error) => (Err(error.into()), Prepared::default()),
            };
            let Prepared { sequences, transcript, merged_joins } = prepared;
            turn.answers.push(answer);

            turn.transcripts.push(transcript);
            turn.sequences_left += sequences.len();
            self.usage.merged_joins += merged_joins as u64;
            for (choice, (tokens, goal)) in sequences.into_iter().enumerate() {
                self.usage.tokens_requested += tokens.len() as u64;
                self.scheduler.add(SequenceId { ticket, request, choice }, &tokens, goal);
            }
        }
        if turn.sequences_left == 0 {
            self.complete.push(ticket);
        }
        self.turns.insert(ticket, turn);
    }

    fn release_lingering(&mut self) {
        for path in self.lingering.drain(..) {
            self.scheduler.release(path);
        }
    }

    fn land(&mut self, predictions: &[Prediction]) -> Vec<(Ticket, Vec<Answer>)> {
        let finished = self.scheduler.land(predictions, |id, token| {
            self.usage.tokens_requested += 1;
            let turn = self.turns.get_mut(&id.ticket).expect("a sequence belongs to a turn");
            turn.hear(self.model, id.request, token)
        });
        for sequence in finished {
            let ticket = sequence.id.ticket;
            let turn = self.turns.get_mut(&ticket).expect("a sequence belongs to a turn");
            turn.finish(sequence);
            if turn.sequences_left == 0 {
                self.complete.push(ticket);
            }
        }
        let turns = self.complete.drain(..).filter_map(|ticket| self.turns.remove_entry(&ticket));
        Vec::from_iter(turns.map(|(ticket, turn)| {
            self.lingering.extend(turn.paths);
            (ticket, turn.answers)
        }))
    }
}

impl Turn {
    fn hear(&mut self, model: &Model, request: usize, token: u32) -> ControlFlow<()> {
        let transcript =
            self.transcripts[request].as_mut().expect("only a generation has new tokens");
        let Some(ending) = transcript.push(&model.tokenizer, token).transpose() else {
            return ControlFlow::Continue(());
        };
        self.answers[request] = ending.map(Reply::Text).map_err(Failure::from);
        self.transcripts[request] = None;
        ControlFlow::Break(())
    }

    fn finish(&mut self, Finished { id, logprobs, path }: Finished<SequenceId>) {
        match (logprobs, self.transcripts[id.request].take(), &mut self.answers[id.request]) {
            (Err(_), _, answer) => *answer = Err(Failure::Other(NOT_FINITE.into())),
            (_, Some(cut_off), answer) => *answer = Ok(Reply::Text(cut_off.ended(Finish::Length))),
            (Ok(logprobs), _, Ok(Reply::Scores(scores))) => {
                scores[id.choice].token_logprobs = logprobs
            }
            (Ok(_), None, Ok(Reply::Text(_)) | Err(_)) => {}
        }
        self.paths.push(path);
        self.sequences_left -= 1;
    }
}
