//! Copies of a model, one on each device, that take their work from one queue.
//!
//! Each copy has an engine and a thread. After every batch it reports, and waits for its orders: the
//! next turns of the episodes that it has just answered, whose KV it holds, and a helping from the
//! queue if it has run short.

use std::collections::{HashSet, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use anyhow::{Result, anyhow};
use corvid_models::Model;
use corvid_tasks::{Answer, Request};

use crate::answerer::Answerer;
use crate::engine::{Engine, Limits, Ticket, Usage, estimate_tokens, kv_share};

/// What the queue holds for each copy. Half of it makes a few batches for a GPU.
const QUEUED_TURNS: usize = 2048;
const QUEUED_TOKENS: usize = 1 << 16;

type Turns = Vec<(Ticket, Vec<Request>)>;

struct Report {
    replica: usize,
    answered: Vec<(Ticket, Vec<Answer>)>,
    state: State,
}

#[derive(Clone, Copy)]
struct State {
    idle: bool,
    hungry: bool,
    usage: Usage,
}

impl State {
    fn of(engine: &Engine) -> Self {
        Self { idle: engine.is_idle(), hungry: engine.is_hungry(), usage: engine.usage() }
    }
}

struct Replica {
    orders: Sender<Turns>,
    /// As it last reported.
    state: State,
    working: bool,
    /// The turns of its last report, and what their episodes have asked since.
    answered: HashSet<Ticket>,
    sequels: Turns,
}

struct Replicas<'a> {
    model: &'a Model,
    limits: Limits,
    replicas: Vec<Replica>,
    queue: VecDeque<(Ticket, Vec<Request>)>,
    queued_tokens: usize,
    reports: Receiver<Result<Report>>,
}

/// Lends the engines to `work` as one.
pub fn together<T>(
    model: &Model,
    engines: Vec<Engine>,
    work: impl FnOnce(&mut dyn Answerer) -> Result<T>,
) -> Result<T> {
    let limits = engines.iter().map(Engine::limits).min_by_key(|limits| limits.kv_tokens);
    let limits = limits.expect("there is a replica");
    thread::scope(|scope| {
        let ((reporter, reports), mut replicas) = (mpsc::channel(), Vec::new());
        for (index, engine) in engines.into_iter().enumerate() {
            let ((orders, inbox), reporter) = (mpsc::channel(), reporter.clone());
            let (state, answered, sequels) = (State::of(&engine), HashSet::new(), Vec::new());
            replicas.push(Replica { orders, state, working: false, answered, sequels });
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
    orders: Receiver<Turns>,
    reporter: Sender<Result<Report>>,
) {
    for turns in orders {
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
    /// Helpings shrink with the queue, so that fast and slow devices end together.
    fn dispatch(&mut self) -> Result<()> {
        let helping = self.queue.len().div_ceil(2 * self.replicas.len());
        for replica in self.replicas.iter_mut().filter(|replica| !replica.working) {
            let mut turns = std::mem::take(&mut replica.sequels);
            replica.answered.clear();
            let taken = if replica.state.hungry { helping.min(self.queue.len()) } else { 0 };
            for turn in self.queue.drain(..taken) {
                self.queued_tokens -= estimate_tokens(&turn.1);
                turns.push(turn);
            }
            if !(turns.is_empty() && replica.state.idle) {
                replica.orders.send(turns)?;
                replica.working = true;
            }
        }
        Ok(())
    }
}

impl Answerer for Replicas<'_> {
    fn submit(&mut self, turns: Turns) {
        for turn in turns {
            match self.replicas.iter_mut().find(|replica| replica.answered.contains(&turn.0)) {
                Some(replica) => replica.sequels.push(turn),
                None => {
                    self.queued_tokens += estimate_tokens(&turn.1);
                    self.queue.push_back(turn);
                }
            }
        }
    }

    fn step(&mut self) -> Result<Vec<(Ticket, Vec<Answer>)>> {
        self.dispatch()?;
        if self.is_idle() {
            return Ok(Vec::new());
        }
        let Report { replica, answered, state } = self.reports.recv()??;
        let replica = &mut self.replicas[replica];
        (replica.state, replica.working) = (state, false);
        replica.answered.extend(answered.iter().map(|(ticket, _)| ticket));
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
        let rests = |replica: &Replica| {
            !replica.working && replica.state.idle && replica.sequels.is_empty()
        };
        self.queue.is_empty() && self.replicas.iter().all(rests)
    }

    /// Counts are summed. The time in the model is that of the busiest.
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
