//! Episodes: the units that a run is made of.

use std::collections::VecDeque;

use serde_json::{Value, json};

use crate::{Answer, Item, Recording, Request, Sampling, Trial};

/// One item, or a run of items that share a context or a conversation.
pub trait Episode: Send {
    /// Returns what the episode asks, for export. A later item's context assumes right answers to
    /// the earlier ones.
    fn items(&self) -> Vec<Item>;

    /// Returns the lines of its export.
    fn export(&self) -> Vec<Value> {
        self.items().iter().map(|item| json!(item)).collect()
    }

    /// Returns what its items ask, each with the item's id.
    fn named_requests(&self) -> Vec<(String, Request)> {
        let named =
            |item: Item| item.requests().into_iter().map(move |request| (item.id.clone(), request));
        self.items().into_iter().flat_map(named).collect()
    }

    /// Returns its place in a data set, by which trials and exports are ordered.
    fn row(&self) -> Option<usize> {
        None
    }

    /// Takes the answers to its last requests, in order; the first call has none.
    fn advance(&mut self, answers: Vec<Answer>) -> Step;

    /// Returns the index of the trial that its last requests are for.
    fn trials_graded(&self) -> usize {
        0
    }

    /// Returns how the traces that precede its last requests are sampled, unless they are greedy.
    fn trace_sampling(&self) -> Option<Sampling> {
        None
    }

    /// Returns, for a conversation, a request about as long as its last, so that room can be kept
    /// for it.
    fn longest_request(&self) -> Option<Request> {
        None
    }

    /// Grades those of its items that the recording has an answer to.
    fn replay(&mut self, recording: &Recording) -> Vec<Trial>;
}

pub enum Step {
    Ask(Vec<Request>),
    Done(Vec<Trial>),
}

/// A task's episodes, in an order that spreads every prefix evenly over the conditions. Each depends
/// on the setup and its index alone.
pub struct Episodes {
    /// The number of episodes that are run without `--limit`. A generated task goes on past that.
    pub default_size: usize,
    pub all: Box<dyn Iterator<Item = Box<dyn Episode>> + Send>,
    /// The hash of the items, where only reading them tells it.
    pub sha256: Option<String>,
}

impl Episodes {
    pub(crate) fn new<E: Episode + 'static>(
        default_size: usize,
        all: impl Iterator<Item = E> + Send + 'static,
    ) -> Self {
        Self {
            default_size,
            all: Box::new(all.map(|episode| Box::new(episode) as _)),
            sha256: None,
        }
    }
}

/// Takes one item from each stream in turn. A stream drops out when it ends.
pub(crate) fn interleave<I: Iterator>(
    streams: impl IntoIterator<Item = I>,
) -> impl Iterator<Item = I::Item> {
    Interleave(VecDeque::from_iter(streams))
}

struct Interleave<I>(VecDeque<I>);

impl<I: Iterator> Iterator for Interleave<I> {
    type Item = I::Item;

    fn next(&mut self) -> Option<I::Item> {
        loop {
            let mut stream = self.0.pop_front()?;
            if let Some(next) = stream.next() {
                self.0.push_back(stream);
                return Some(next);
            }
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (0, self.0.iter().try_fold(0usize, |sum, stream| sum.checked_add(stream.size_hint().1?)))
    }
}
