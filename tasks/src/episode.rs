//! Episodes: the units that a run is made of.

use crate::{Answer, Item, Recording, Request, Trial};

/// One item, or a run of items that share a context or a conversation.
pub trait Episode: Send {
    /// Returns what the episode asks, for export. A later item's context assumes right answers to
    /// the earlier ones.
    fn items(&self) -> Vec<Item>;

    /// Takes the answers to its last requests, in order; the first call has none.
    fn advance(&mut self, answers: Vec<Answer>) -> Step;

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
}

impl Episodes {
    pub(crate) fn new<E: Episode + 'static>(
        default_size: usize,
        all: impl Iterator<Item = E> + Send + 'static,
    ) -> Self {
        Self { default_size, all: Box::new(all.map(|episode| Box::new(episode) as _)) }
    }
}

/// Takes one item from each stream in turn. A stream drops out when it ends.
pub(crate) fn interleave<I: Iterator>(
    streams: impl IntoIterator<Item = I>,
) -> impl Iterator<Item = I::Item> {
    let mut streams = std::collections::VecDeque::from_iter(streams);
    std::iter::from_fn(move || {
        loop {
            let mut stream = streams.pop_front()?;
            if let Some(next) = stream.next() {
                streams.push_back(stream);
                return Some(next);
            }
        }
    })
}
