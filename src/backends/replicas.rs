//! Copies of a model, one on each device, that take their work from one queue.
//!
//! Each copy has an engine and a thread. After every batch it reports, and waits for more turns: the
//! follow-ups to those that it has just answered, whose KV it holds, and a share of the queue if
//! it has run short.

use std::collections::{HashSet, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use anyhow::{Result, anyhow};
use corvid_models::Model;
use corvid_tasks::{Answer, Request};

use super::answerer::{Answerer, Turn, TurnId, Usage};
use super::engine::{Engine, Limits, estimate_tokens, kv_share};

/// The queue holds this much for each copy. Half of it makes a few batches for a GPU.
const QUEUED_TURNS: usize = 2048;
const QUEUED_TOKENS: usize = 1 << 16;

struct Report {
    replica: usize,
    answered: Vec<(TurnId, Vec<Answer>)>,
    state: State,
}

#[derive(Clone, Copy)]
struct State {
    idle: bool,
    wants_work: bool,
    usage: Usage,
}

impl State {
    fn of(engine: &Engine) -> Self {
        Self { idle: engine.is_idle(), wants_work: engine.wants_work(), usage: engine.usage() }
    }
}

struct Replica {
    sender: Sender<Vec<Turn>>,
    /// The state that it last reported.
    state: State,
    working: bool,
    /// The turns of its last report, and what their episodes have asked since.
    answered: HashSet<TurnId>,
    follow_ups: Vec<Turn>,
}

struct Replicas<'a> {
    model: &'a Model,
    limits: Limits,
    replicas: Vec<Replica>,
    queue: VecDeque<Turn>,
    queued_tokens: usize,
    reports: Receiver<Result<Report>>,
}

/// Hands the engines to `work` as one answerer.
pub fn with_shared_queue<T>(
    model: &Model,
    engines: Vec<Engine>,
    work: impl FnOnce(&mut dyn Answerer) -> Result<T>,
) -> Result<T> {
    let limits = engines.iter().map(Engine::limits).min_by_key(|limits| limits.kv_tokens);
    let limits = limits.expect("there is a replica");
    thread::scope(|scope| {
        let ((reporter, reports), mut replicas) = (mpsc::channel(), Vec::new());
        for (index, engine) in engines.into_iter().enumerate() {
            let ((sender, inbox), reporter) = (mpsc::channel(), reporter.clone());
            let (state, answered, follow_ups) = (State::of(&engine), HashSet::new(), Vec::new());
            replicas.push(Replica { sender, state, working: false, answered, follow_ups });
            thread::Builder::new()
                .spawn_scoped(scope, move || serve(index, engine, inbox, reporter))?;
        }
        let queue = VecDeque::new();
        work(&mut Replicas { model, limits, replicas, queue, queued_tokens: 0, reports })
    })
}

fn serve(
    replica: usize,
    mut engine: Engine,
    inbox: Receiver<Vec<Turn>>,
    reporter: Sender<Result<Report>>,
) {
    for turns in inbox {
        let batch = AssertUnwindSafe(|| {
            engine.submit(turns);
            Ok(Report { replica, answered: engine.step()?, state: State::of(&engine) })
        });
        // Without a report, the others would wait for ever.
        let report = catch_unwind(batch).unwrap_or_else(|_| Err(anyhow!("a replica crashed")));
        if reporter.send(report).is_err() {
            return;
        }
    }
}

impl Replicas<'_> {
    /// Shares shrink with the queue, so that fast and slow devices end together.
    fn dispatch(&mut self) -> Result<()> {
        let share = self.queue.len().div_ceil(2 * self.replicas.len());
        for replica in self.replicas.iter_mut().filter(|replica| !replica.working) {
            let mut turns = std::mem::take(&mut replica.follow_ups);
            replica.answered.clear();
            let taken = if replica.state.wants_work { share.min(self.queue.len()) } else { 0 };
            for turn in self.queue.drain(..taken) {
                self.queued_tokens -= estimate_tokens(&turn.1);
                turns.push(turn);
            }
            if !(turns.is_empty() && replica.state.idle) {
                replica.sender.send(turns)?;
                replica.working = true;
            }
        }
        Ok(())
    }
}

impl Answerer for Replicas<'_> {
    fn submit(&mut self, turns: Vec<Turn>) {
        for turn in turns {
            match self.replicas.iter_mut().find(|replica| replica.answered.contains(&turn.0)) {
                Some(replica) => replica.follow_ups.push(turn),
                None => {
                    self.queued_tokens += estimate_tokens(&turn.1);
                    self.queue.push_back(turn);
                }
            }
        }
    }

    fn step(&mut self) -> Result<Vec<(TurnId, Vec<Answer>)>> {
        self.dispatch()?;
        if self.is_idle() {
            return Ok(Vec::new());
        }
        let Report { replica, answered, state } = self.reports.recv()??;
        let replica = &mut self.replicas[replica];
        (replica.state, replica.working) = (state, false);
        replica.answered.extend(answered.iter().map(|(id, _)| id));
        Ok(answered)
    }

    fn has_room(&self) -> bool {
        let count = self.replicas.len();
        self.queue.len() < count * QUEUED_TURNS && self.queued_tokens < count * QUEUED_TOKENS
    }

    fn kv_share(&self, request: &Request) -> f64 {
        kv_share(self.model, self.limits, request) / self.replicas.len() as f64
    }

    fn is_idle(&self) -> bool {
        let is_idle = |replica: &Replica| {
            !replica.working && replica.state.idle && replica.follow_ups.is_empty()
        };
        self.queue.is_empty() && self.replicas.iter().all(is_idle)
    }

    /// Counts are summed. The time in the model is the busiest replica's.
    fn usage(&self) -> Usage {
        let each = self.replicas.iter().map(|replica| replica.state.usage);
        each.fold(Usage::default(), |all, one| Usage {
            tokens_requested: all.tokens_requested + one.tokens_requested,
            tokens_computed: all.tokens_computed + one.tokens_computed,
            merged_joins: all.merged_joins + one.merged_joins,
            model_seconds: all.model_seconds.max(one.model_seconds),
        })
    }
}
