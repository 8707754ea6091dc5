//! Answers requests from a local model, computing each distinct token once.
//!
//! A step has three parts: the scheduler picks a batch from the prefix tree, the decoder runs it,
//! and postprocessing turns its predictions into answers. A finished turn's tokens stay in the tree
//! until the next step, so an episode that asks again at once keeps its KV.
//!
//! With a GPU, the CPU tokenizes new turns and plans the next batch while the model runs.

mod batch;
mod detokenizer;
mod guess;
mod prepare;
mod request_size;
mod scheduler;
mod sequence;
mod states;
mod streams;
#[cfg(test)]
mod tests;
mod tree;

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::time::Instant;

use anyhow::Result;
use corvid_kernels::Prediction;
use corvid_models::{Forward, Model};
use corvid_tasks::{Answer, ChoiceScore, Failure, Finish, Reply, Request};
use rayon::ThreadPool;
use rayon::prelude::*;

pub use self::batch::SPARE_STATES;
use self::detokenizer::Detokenizer;
use self::prepare::{Prepared, RewrittenTokens, prepare};
pub use self::prepare::{Preview, preview, token_ids};
use self::scheduler::{Budget, Finished, Scheduler, Trail};
pub use self::states::{FEWEST_STATES, STATES_PER_GENERATION};
pub use self::streams::Streams;
use super::answerer::{Answerer, Turn, TurnId, Usage};

/// These two limit the pending work, which bounds memory however long the input is.
const WINDOW_TURNS: usize = 4096;
const WINDOW_TOKENS: usize = 1 << 16;

/// This is a guess, for text that must be counted before it is tokenized.
pub const BYTES_PER_TOKEN: usize = 4;

const NOT_FINITE: &str = "the model's logits are not finite; try --precision f32, and if that fails too, fetch the weights again";

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub batch_tokens: usize,
    pub kv_tokens: usize,
    /// A sequence longer than `kv_tokens` is refused, where otherwise it would run alone.
    pub kv_is_strict: bool,
    /// The number of recurrent states that can be kept, if the model has any.
    pub states: Option<usize>,
    /// The model leaves the CPU free to prepare the next batch.
    pub overlap: bool,
    /// A batch of fewer rows may be filled up to so many with guessed tokens.
    pub thin_batch: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SequenceId {
    turn: TurnId,
    request: usize,
    choice: usize,
}

#[derive(Default)]
struct PendingTurn {
    /// These are filled in as sequences finish.
    answers: Vec<Answer>,
    /// A request has one while its generation is under way.
    detokenizers: Vec<Option<Detokenizer>>,
    sequences_left: usize,
    trails: Vec<Trail>,
}

pub struct Engine<'a> {
    decoder: &'a mut dyn Forward,
    state: State<'a>,
}

/// This is apart from the decoder, so that another thread can plan while the decoder runs.
struct State<'a> {
    model: &'a Model,
    threads: &'a ThreadPool,
    limits: Limits,
    scheduler: Scheduler<SequenceId>,
    /// The turns that are yet to be tokenized, and a guess at their size.
    untokenized: Vec<Turn>,
    untokenized_estimate: usize,
    turns: HashMap<TurnId, PendingTurn>,
    complete: Vec<TurnId>,
    /// The trails of the turns that the last step returned.
    finished_trails: Vec<Trail>,
    /// This is measured at the first chat, if the model has recurrent layers.
    rewritten: Option<RewrittenTokens>,
    usage: Usage,
}

impl<'a> Engine<'a> {
    pub fn new(
        model: &'a Model,
        decoder: &'a mut dyn Forward,
        limits: Limits,
        threads: &'a ThreadPool,
    ) -> Self {
        let Limits { batch_tokens, kv_tokens, states, thin_batch, .. } = limits;
        let state = State {
            model,
            threads,
            limits,
            scheduler: Scheduler::new(Budget { batch_tokens, kv_tokens, states, thin_batch }),
            untokenized: Vec::new(),
            untokenized_estimate: 0,
            turns: HashMap::new(),
            complete: Vec::new(),
            finished_trails: Vec::new(),
            rewritten: None,
            usage: Usage::default(),
        };
        Self { decoder, state }
    }

    /// Tells whether all its work has started, so that its next batch may not be full.
    pub fn wants_work(&self) -> bool {
        self.has_room() && self.state.untokenized.is_empty() && !self.state.scheduler.has_waiting()
    }

    pub fn limits(&self) -> Limits {
        self.state.limits
    }
}

impl Answerer for Engine<'_> {
    fn usage(&self) -> Usage {
        Usage { tokens_computed: self.state.scheduler.tokens_computed(), ..self.state.usage }
    }

    fn is_idle(&self) -> bool {
        self.state.turns.is_empty() && self.state.untokenized.is_empty()
    }

    fn has_room(&self) -> bool {
        let State { turns, untokenized, untokenized_estimate, scheduler, .. } = &self.state;
        self.is_idle()
            || (turns.len() + untokenized.len() < WINDOW_TURNS
                && scheduler.tokens_held() + untokenized_estimate < WINDOW_TOKENS)
    }

    fn kv_share(&self, request: &Request) -> f64 {
        kv_share(self.state.model, self.state.limits, request)
    }

    fn submit(&mut self, turns: Vec<Turn>) {
        let state = &mut self.state;
        state.untokenized_estimate +=
            turns.iter().map(|(_, requests)| estimate_tokens(requests)).sum::<usize>();
        state.untokenized.extend(turns);
        // Behind other waiting work, these would miss the next batch in any case.
        if !(state.limits.overlap && state.scheduler.has_waiting()) {
            state.tokenize_turns();
        }
    }

    /// Runs one batch, and returns the turns that are now answered.
    fn step(&mut self) -> Result<Vec<(TurnId, Vec<Answer>)>> {
        let Self { decoder, state } = self;
        if state.untokenized.is_empty() {
            state.release_finished_trails();
        }
        let (batch, threads, monitor) =
            (state.scheduler.schedule(), state.threads, &state.model.monitor);
        let (predictions, time) = threads.in_place_scope(|scope| {
            if state.limits.overlap
                && (state.scheduler.has_waiting() || !state.untokenized.is_empty())
            {
                scope.spawn(|_| {
                    state.tokenize_turns();
                    state.release_finished_trails();
                    state.scheduler.plan_ahead();
                });
            }
            let clock = Instant::now();
            anyhow::Ok((batch.run(*decoder, monitor)?, clock.elapsed()))
        })?;
        state.usage.model_seconds += time.as_secs_f64();
        Ok(state.postprocess(&predictions))
    }
}

/// Returns the share of the KV budget that a conversation's request takes by itself, or its share of
/// the recurrent states if that is larger.
pub fn kv_share(model: &Model, limits: Limits, request: &Request) -> f64 {
    let length = preview(model, request, limits).map_or(0, |preview| preview.length);
    let of_states = limits.states.map_or(0.0, states::conversation_share);
    (length as f64 / limits.kv_tokens.max(1) as f64).max(of_states)
}

/// Guesses the size of the requests' contexts, before they are tokenized.
pub fn estimate_tokens(requests: &[Request]) -> usize {
    let texts = requests.iter().flat_map(|request| request.context().texts());
    texts.map(String::len).sum::<usize>() / BYTES_PER_TOKEN
}

impl State<'_> {
    fn tokenize_turns(&mut self) {
        if self.untokenized.is_empty() {
            return;
        }
        self.untokenized_estimate = 0;
        let turns = std::mem::take(&mut self.untokenized);
        let (model, limits) = (self.model, self.limits);
        let prepare_all = |requests: &[Request]| {
            Vec::from_iter(requests.iter().map(|request| prepare(model, request, limits)))
        };
        let prepared: Vec<_> = self.threads.install(|| {
            turns.par_iter().map(|(id, requests)| (*id, prepare_all(requests))).collect()
        });
        for (id, requests) in prepared {
            self.add_turn(id, requests);
        }
    }

    fn add_turn(&mut self, id: TurnId, requests: Vec<Result<Prepared>>) {
        let mut turn = PendingTurn::default();
        for (request, prepared) in requests.into_iter().enumerate() {
            let blank = ChoiceScore::new(Vec::new());
            let (answer, prepared) = match prepared {
                Ok(prepared) => {
                    (Ok(Reply::Scores(vec![blank; prepared.sequences.len()])), prepared)
                }
                Err(error) => (Err(error.into()), Prepared::default()),
            };
            let Prepared { sequences, detokenizer, merged_joins, is_chat, .. } = prepared;
            let rewritten = self.rewritten_tokens(is_chat);
            turn.answers.push(answer);
            turn.detokenizers.push(detokenizer);
            turn.sequences_left += sequences.len();
            self.usage.merged_joins += merged_joins as u64;
            for (choice, (tokens, goal)) in sequences.into_iter().enumerate() {
                self.usage.tokens_requested += tokens.len() as u64;
                let id = SequenceId { turn: id, request, choice };
                self.scheduler.add(id, &tokens, goal, rewritten.of(goal));
            }
        }
        if turn.sequences_left == 0 {
            self.complete.push(id);
        }
        self.turns.insert(id, turn);
    }

    /// It only guides where states are kept, so a template that takes no second turn is no error.
    fn rewritten_tokens(&mut self, is_chat: bool) -> RewrittenTokens {
        if !is_chat || self.limits.states.is_none() {
            return RewrittenTokens::default();
        }
        *(self.rewritten)
            .get_or_insert_with(|| RewrittenTokens::measure(self.model).unwrap_or_default())
    }

    fn release_finished_trails(&mut self) {
        for trail in self.finished_trails.drain(..) {
            self.scheduler.release(trail);
        }
    }

    fn postprocess(&mut self, predictions: &[Prediction]) -> Vec<(TurnId, Vec<Answer>)> {
        let finished = self.scheduler.postprocess(predictions, |id, token| {
            self.usage.tokens_requested += 1;
            let turn = self.turns.get_mut(&id.turn).expect("a sequence belongs to a turn");
            turn.on_token(self.model, id.request, token)
        });
        for sequence in finished {
            let id = sequence.id.turn;
            let turn = self.turns.get_mut(&id).expect("a sequence belongs to a turn");
            turn.finish(sequence);
            if turn.sequences_left == 0 {
                self.complete.push(id);
            }
        }
        let turns = self.complete.drain(..).filter_map(|id| self.turns.remove_entry(&id));
        Vec::from_iter(turns.map(|(id, turn)| {
            self.finished_trails.extend(turn.trails);
            (id, turn.answers)
        }))
    }
}

impl PendingTurn {
    fn on_token(&mut self, model: &Model, request: usize, token: u32) -> ControlFlow<()> {
        let detokenizer =
            self.detokenizers[request].as_mut().expect("only a generation has new tokens");
        let Some(ending) = detokenizer.push(&model.tokenizer, token).transpose() else {
            return ControlFlow::Continue(());
        };
        self.answers[request] = ending.map_err(Failure::from);
        self.detokenizers[request] = None;
        ControlFlow::Break(())
    }

    fn finish(&mut self, Finished { id, logprobs, is_greedy, trail }: Finished<SequenceId>) {
        match (logprobs, self.detokenizers[id.request].take(), &mut self.answers[id.request]) {
            (Err(_), _, answer) => *answer = Err(Failure::Other(NOT_FINITE.into())),
            (_, Some(cut_off), answer) => *answer = Ok(cut_off.ended(Finish::Length)),
            (Ok(logprobs), _, Ok(Reply::Scores(scores))) => {
                scores[id.choice] =
                    ChoiceScore { token_logprobs: logprobs, is_greedy: Some(is_greedy) }
            }
            (Ok(_), None, Ok(Reply::Text(_) | Reply::Thought(_)) | Err(_)) => {}
        }
        self.trails.push(trail);
        self.sequences_left -= 1;
    }
}
