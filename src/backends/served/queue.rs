//! Keeps a bounded number of requests in flight.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use anyhow::{Result, bail};
use corvid_tasks::{Answer, Failure, Request};

use super::Server;
use crate::backends::answerer::{Answerer, Turn, TurnId, Usage};

/// This many failures in a row are the server's fault, and not the items'.
const MAX_FAILURES_IN_A_ROW: usize = 32;

/// A step ends after this long without a reply, so that a cancelled job need not wait for one.
const LONGEST_STEP: Duration = Duration::from_millis(100);

/// A turn, and a request's place in it.
type RequestId = (TurnId, usize);

pub struct Queue {
    server: Arc<Server>,
    /// The oldest turn goes first, so that a conversation goes on while the server has it cached.
    waiting: BTreeMap<RequestId, Request>,
    in_flight: usize,
    turns: HashMap<TurnId, Vec<Option<Answer>>>,
    sender: Sender<(RequestId, Result<Answer>)>,
    receiver: Receiver<(RequestId, Result<Answer>)>,
    failures_in_a_row: usize,
}

impl Queue {
    pub fn new(server: Arc<Server>) -> Self {
        let ((sender, receiver), (waiting, turns)) = (mpsc::channel(), Default::default());
        Self { server, waiting, in_flight: 0, turns, sender, receiver, failures_in_a_row: 0 }
    }

    fn receive(&mut self) -> Result<()> {
        let Ok(((id, place), answer)) = self.receiver.recv_timeout(LONGEST_STEP) else {
            return Ok(());
        };
        self.in_flight -= 1;
        let answer = answer?;
        match &answer {
            Ok(_) => self.failures_in_a_row = 0,
            Err(Failure::Other(cause)) if self.failures_in_a_row + 1 == MAX_FAILURES_IN_A_ROW => {
                bail!(
                    "{MAX_FAILURES_IN_A_ROW} requests in a row failed, so the run stops; in the last, {cause}"
                )
            }
            Err(Failure::Other(_)) => self.failures_in_a_row += 1,
            Err(Failure::TooLong(_) | Failure::NoLogprobs) => {}
        }
        self.turns.entry(id).and_modify(|answers| answers[place] = Some(answer));
        Ok(())
    }
}

impl Answerer for Queue {
    fn submit(&mut self, turns: Vec<Turn>) {
        for (id, requests) in turns {
            self.turns.insert(id, vec![None; requests.len()]);
            self.waiting.extend((0..).map(|place| (id, place)).zip(requests));
        }
    }

    fn step(&mut self) -> Result<Vec<(TurnId, Vec<Answer>)>> {
        while self.in_flight < self.server.concurrency
            && let Some((request_id, request)) = self.waiting.pop_first()
        {
            let (server, sender) = (self.server.clone(), self.sender.clone());
            std::thread::Builder::new()
                .spawn(move || sender.send((request_id, server.answer(&request))).is_ok())?;
            self.in_flight += 1;
        }
        if self.in_flight > 0 {
            self.receive()?;
        }
        let answered = self.turns.extract_if(|_, answers| answers.iter().all(Option::is_some));
        Ok(answered.map(|(id, answers)| (id, answers.into_iter().flatten().collect())).collect())
    }

    fn has_room(&self) -> bool {
        self.waiting.len() < self.server.concurrency
    }

    fn is_idle(&self) -> bool {
        self.turns.is_empty()
    }

    /// A server says what was asked of it, and not what it computed.
    fn usage(&self) -> Usage {
        Usage { tokens_requested: self.server.tokens.load(Ordering::Relaxed), ..Usage::default() }
    }
}
