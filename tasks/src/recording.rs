//! Answers that were recorded elsewhere.

use std::collections::HashMap;

use crate::{ChoiceScore, Failure, Finish, Generation, Item, Trial};

/// Recorded answers, by item id.
pub type Recording = HashMap<String, Recorded>;

#[derive(Debug, Clone)]
pub struct Recorded {
    /// The free answer, uncut; or the choice's text, where an item has only choices. It is `None`
    /// where only a choice was asked for.
    pub reply: Option<Result<Generation, Failure>>,
    /// The choice's text, where an item has both.
    pub choice: Option<String>,
    /// The log-probabilities of the item's choices, in their order.
    pub scores: Option<Vec<ChoiceScore>>,
}

impl Recorded {
    pub(crate) fn text(text: impl Into<String>) -> Self {
        let reply = Generation { text: text.into(), finish: Finish::Eos };
        Self { reply: Some(Ok(reply)), choice: None, scores: None }
    }

    pub(crate) fn missing() -> Failure {
        Failure::Other("no response was recorded".into())
    }

    /// Records the answer to `item` in its `trial`. `grade` takes a free answer.
    pub(crate) fn enter(
        &self,
        item: &Item,
        trial: &mut Trial,
        grade: impl FnOnce(Generation, &mut Trial),
    ) {
        match &self.reply {
            Some(Ok(reply)) if item.max_tokens > 0 => grade(reply.clone().cut(&item.stop), trial),
            Some(Ok(reply)) => trial.record_pick(item, &reply.text),
            Some(Err(failure)) => trial.record_failure(failure),
            None if item.choices.is_empty() => trial.record_failure(&Self::missing()),
            None if item.max_tokens > 0 => {
                trial.outcome = None;
                trial.flag(Trial::NO_FREE_ANSWER);
            }
            None => {}
        }
        match (&self.scores, &self.choice) {
            (Some(scores), _) if scores.len() != item.choices.len() => {
                trial.record_failure(&Failure::Other(format!(
                    "it has {} choices, but {} were scored; score the export as it is",
                    item.choices.len(),
                    scores.len()
                )));
            }
            (Some(scores), _) => trial.record_choice(item, scores),
            (None, Some(choice)) if !item.choices.is_empty() => trial.record_pick(item, choice),
            (None, _) => {}
        }
    }
}

pub enum Answers {
    /// Replies that are to be graded against the task's items.
    Replies(Recording),
    /// Each episode's trials, by its index, where the file holds its own items or only marks.
    Graded(Vec<(usize, Vec<Trial>)>),
}
