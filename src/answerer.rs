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

    /// The share of its KV budget that a request takes by itself. A server keeps its own count.
    fn kv_share(&self, _request: &Request) -> f64 {
        0.0
    }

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

    fn kv_share(&self, request: &Request) -> f64 {
        self.kv_share(request)
    }

    fn is_idle(&self) -> bool {
        self.is_idle()
    }

    fn usage(&self) -> Usage {
        self.usage()
    }
}
