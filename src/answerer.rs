//! What answers requests: the local engine, or a server.

use anyhow::Result;
use corvid_tasks::{Answer, Request};

use crate::engine::{Engine, Ticket, Usage};

/// Work arrives in *turns*: requests that are answered together.
pub trait Answerer {
    fn submit(&mut self, turns: Vec<(Ticket, Vec<Request>)>);

    /// Does some work, and returns the turns that are now answered. An error ends the run.
    fn step(&mut self) -> Result<Vec<(Ticket, Vec<Answer>)>>;

    /// Whether it would gain from more turns.
    fn has_room(&self) -> bool;

    fn is_idle(&self) -> bool;

    fn usage(&self) -> Usage;
}

impl Answerer for Engine<'_> {
    fn submit(&mut self, turns: Vec<(Ticket, Vec<Request>)>) {
        self.submit(turns);
    }

    fn step(&mut self) -> Result<Vec<(Ticket, Vec<Answer>)>> {
        self.step()
    }

    fn has_room(&self) -> bool {
        self.has_room()
    }

    fn is_idle(&self) -> bool {
        self.is_idle()
    }

    fn usage(&self) -> Usage {
        self.usage()
    }
}
