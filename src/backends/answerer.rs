//! The interface that the engine, its replicas and a server share.

use anyhow::Result;
use corvid_tasks::{Answer, Request};
use serde::{Deserialize, Serialize};

/// Names a turn among those that are pending. Lower ids go first.
pub type TurnId = usize;

/// A turn is the requests that are submitted together and answered together.
pub type Turn = (TurnId, Vec<Request>);

/// The number of turns to submit at once: enough to tokenize on all threads, and few beside the
/// engine's window.
pub const TURNS_PER_SUBMIT: usize = 64;

pub trait Answerer {
    fn submit(&mut self, turns: Vec<Turn>);

    /// Does some work, and returns the turns that are now answered. An error ends the job.
    fn step(&mut self) -> Result<Vec<(TurnId, Vec<Answer>)>>;

    /// Tells whether it would gain from more turns. An idle answerer always would.
    fn has_room(&self) -> bool;

    /// Returns the share of the KV budget, or of the recurrent states, that a conversation's request
    /// takes by itself. A server has no budget that we know of.
    fn kv_share(&self, _request: &Request) -> f64 {
        0.0
    }

    fn is_idle(&self) -> bool;

    fn usage(&self) -> Usage;
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// Every token of every sequence, with shared prefixes counted each time.
    pub tokens_requested: u64,
    /// The rows that went through the model.
    pub tokens_computed: u64,
    /// The choices whose first token starts inside the context.
    pub merged_joins: u64,
    /// The time spent in the model's forward passes.
    pub model_seconds: f64,
}
