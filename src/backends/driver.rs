//! The one loop that drives an answerer.

use anyhow::Result;
use corvid_diagnostics::{Meter, Monitor};
use corvid_tasks::{Answer, Request, Sampling};

use super::answerer::{Answerer, TURNS_PER_SUBMIT, Turn, TurnId, Usage};

/// Turns are submitted early once they take this much memory, so that huge ones do not pile up.
const BYTES_PER_SUBMIT: usize = 1 << 20;

/// A source of turns, which also takes their answers.
pub trait Workload {
    /// Returns a new turn, or `None` if none can start before the answerer has done more work.
    /// When the answerer is idle, `None` ends the work.
    fn next_turn(&mut self, answerer: &dyn Answerer) -> Result<Option<Turn>>;

    /// Takes a turn's answers. Any requests that it returns are the next turn under the same id,
    /// and reuse the KV of this one. With thinking on, the turn's traces follow its answers.
    fn on_answers(&mut self, id: TurnId, answers: Vec<Answer>) -> Result<Option<Vec<Request>>>;

    /// Returns how the turn's traces are sampled, unless they are greedy.
    fn trace_sampling(&self, _id: TurnId) -> Option<Sampling> {
        None
    }

    fn after_step(&mut self, _usage: Usage) -> Result<()> {
        Ok(())
    }
}

/// Keeps the answerer full until the workload ends, and returns what that took.
pub fn drive(
    answerer: &mut dyn Answerer,
    workload: &mut dyn Workload,
    monitor: &Monitor,
) -> Result<Usage> {
    loop {
        monitor.check()?;
        let (mut turns, mut bytes) = (Vec::new(), 0);
        while answerer.has_room()
            && let Some(turn) = workload.next_turn(answerer)?
        {
            bytes += turn.1.iter().map(size_in_memory).sum::<usize>();
            turns.push(turn);
            if turns.len() == TURNS_PER_SUBMIT || bytes >= BYTES_PER_SUBMIT {
                answerer.submit(std::mem::take(&mut turns));
                bytes = 0;
            }
        }
        answerer.submit(turns);
        if answerer.is_idle() {
            return Ok(answerer.usage());
        }

        let mut follow_ups = Vec::new();
        for (id, answers) in answerer.step()? {
            follow_ups.extend(workload.on_answers(id, answers)?.map(|requests| (id, requests)));
        }
        answerer.submit(follow_ups);
        workload.after_step(answerer.usage())?;
    }
}

pub fn size_in_memory(request: &Request) -> usize {
    request
        .context()
        .texts()
        .chain(request.endings())
        .map(|text| size_of::<String>() + text.len())
        .sum()
}

/// Turns that do not depend on any answer. Their ids count from 0.
pub struct FixedWorkload<I, F> {
    turns: std::iter::Enumerate<I>,
    on_answers: F,
    meter: Meter,
}

impl<I, F> FixedWorkload<I, F>
where
    I: Iterator<Item = Vec<Request>>,
    F: FnMut(TurnId, Vec<Answer>) -> Result<()>,
{
    /// The meter counts the turns that are answered.
    pub fn new(turns: I, meter: Meter, on_answers: F) -> Self {
        Self { turns: turns.enumerate(), on_answers, meter }
    }
}

impl<I, F> Workload for FixedWorkload<I, F>
where
    I: Iterator<Item = Vec<Request>>,
    F: FnMut(TurnId, Vec<Answer>) -> Result<()>,
{
    fn next_turn(&mut self, _: &dyn Answerer) -> Result<Option<Turn>> {
        Ok(self.turns.next())
    }

    fn on_answers(&mut self, id: TurnId, answers: Vec<Answer>) -> Result<Option<Vec<Request>>> {
        (self.on_answers)(id, answers)?;
        self.meter.advance(1)?;
        Ok(None)
    }

    fn after_step(&mut self, usage: Usage) -> Result<()> {
        self.meter.set_tokens_computed(usage.tokens_computed);
        Ok(self.meter.advance(0)?)
    }
}
