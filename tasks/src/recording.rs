//! Answers that were recorded elsewhere.

use std::collections::HashMap;

use crate::{Failure, Finish, Generation, Trial};

/// Recorded answers, by item id.
pub type Recording = HashMap<String, Recorded>;

#[derive(Debug, Clone)]
pub struct Recorded {
    /// The free answer, uncut; or the choice's text, where an item has only choices.
    pub reply: Result<Generation, Failure>,
    /// The choice's text, where an item has both.
    pub choice: Option<String>,
}

impl Recorded {
    pub(crate) fn text(text: impl Into<String>) -> Self {
        Self { reply: Ok(Generation { text: text.into(), finish: Finish::Eos }), choice: None }
    }
}

pub enum Answers {
    /// Replies that are to be graded against the task's items.
    Replies(Recording),
    /// Each episode's trials, by its index, where the file holds its own items or only marks.
    Graded(Vec<(usize, Vec<Trial>)>),
}
