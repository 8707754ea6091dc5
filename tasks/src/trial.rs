//! A graded item, with enough of the exchange to grade it again without the model.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{ChoiceScore, Condition, Context, Failure, Item, Scoring, Trace, best};

/// How a free answer fared.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Correct,
    Wrong,
    /// The reply was not in the form of an answer.
    Unparsed,
    /// The token limit ended the reply.
    CutOff,
    /// There was no reply. The trial is left out of the accuracy.
    Failed,
}

impl Outcome {
    pub(crate) fn of(right: bool) -> Self {
        if right { Self::Correct } else { Self::Wrong }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ScoredChoice {
    pub text: String,
    /// The log-probability, summed over the choice's tokens.
    pub logprob: f64,
    pub tokens: usize,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub task: String,
    pub id: String,
    /// The index of its episode in the task, which is set when the trial is saved.
    pub episode: usize,
    /// The number of trials in its episode, set likewise. It tells a whole episode from one that
    /// was cut short.
    #[serde(default = "one", skip_serializing_if = "is_one")]
    pub episode_size: usize,
    /// The trials of a saved run share equal ones, since a map takes a kilobyte.
    pub condition: Arc<Condition>,
    #[serde(flatten)]
    pub context: Context,
    pub answer: String,
    /// With thinking on, there is one for each time that the model was asked for this item.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub traces: Vec<Trace>,
    pub response: Option<String>,
    /// This is `None` where no free answer was asked for.
    pub outcome: Option<Outcome>,
    pub correct: Option<bool>,
    pub choices: Vec<ScoredChoice>,
    pub chosen: Option<usize>,
    pub choice_correct: Option<bool>,
    /// The things that a task noticed about the reply, such as `unclosed`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub flags: Vec<String>,
    /// The values that a task worked out from the reply, such as a rank.
    #[serde(default, skip_serializing_if = "serde_json::Map::is_empty")]
    pub details: serde_json::Map<String, serde_json::Value>,
    /// In a test of robustness, the trial of the item that this one was made from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub original: Option<Box<Trial>>,
    /// The reason that a request failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

fn one() -> usize {
    1
}

fn is_one(size: &usize) -> bool {
    *size == 1
}

impl Trial {
    /// This flag marks a trial whose choices the server could not score.
    pub const NO_LOGPROBS: &str = "no_logprobs";
    /// This key of its details holds its place in a data set.
    pub const ROW: &str = "row";
    pub(crate) const TOO_LONG: &str = "too_long";
    pub(crate) const TRUNCATED: &str = "truncated";
    pub(crate) const NO_RANKS: &str = "no_ranks";
    pub(crate) const NOT_A_CHOICE: &str = "not_a_choice";
    pub(crate) const NO_FREE_ANSWER: &str = "no_free_answer";

    pub(crate) fn unanswered(item: &Item) -> Self {
        let aliases =
            (!item.aliases.is_empty()).then(|| ("aliases".into(), item.aliases.clone().into()));
        Self {
            task: item.task.clone(),
            id: item.id.clone(),
            episode: 0,
            episode_size: 1,
            condition: Arc::new(item.condition.clone()),
            context: item.context.clone(),
            answer: item.answer.clone(),
            traces: Vec::new(),
            response: None,
            outcome: (item.max_tokens > 0).then_some(Outcome::Failed),
            correct: None,
            choices: Vec::new(),
            chosen: None,
            choice_correct: None,
            flags: Vec::new(),
            details: aliases.into_iter().collect(),
            original: None,
            error: None,
        }
    }

    /// Returns the level of a factor, as text.
    pub fn level(&self, factor: &str) -> Option<String> {
        let level = self.condition.get(factor).filter(|level| !level.is_null())?;
        Some(level.as_str().map_or_else(|| level.to_string(), String::from))
    }

    pub(crate) fn flag(&mut self, flag: &str) {
        self.flags.push(flag.into());
    }

    pub(crate) fn has_flag(&self, flag: &str) -> bool {
        self.flags.iter().any(|own| own == flag)
    }

    pub(crate) fn record_failure(&mut self, failure: &Failure) {
        match failure {
            Failure::NoLogprobs => self.flag(Self::NO_LOGPROBS),
            _ => self.error = Some(failure.to_string()),
        }
    }

    /// Records a choice that was recorded elsewhere, without scores.
    pub(crate) fn record_pick(&mut self, item: &Item, pick: &str) {
        self.chosen = item.choices.iter().position(|choice| choice.trim() == pick.trim());
        self.choice_correct = Some(item.right_answers().any(|key| key.trim() == pick.trim()));
        if self.chosen.is_none() {
            self.flag(Self::NOT_A_CHOICE);
        }
    }

    pub(crate) fn record_response(&mut self, response: String, outcome: Outcome) {
        self.response = Some(response);
        self.outcome = Some(outcome);
        self.correct = Some(outcome == Outcome::Correct);
    }

    pub(crate) fn record_choice(&mut self, item: &Item, scores: &[ChoiceScore]) {
        let merits = Vec::from_iter(scores.iter().map(match item.scoring {
            Scoring::Sum => ChoiceScore::sum,
            Scoring::Mean => ChoiceScore::mean,
        }));
        // A model that cannot tell any choices apart has not chosen the first.
        let indifferent = merits.len() > 1 && merits.iter().all(|&merit| merit == merits[0]);
        self.chosen = best(merits).filter(|_| !indifferent);
        self.choice_correct =
            Some(self.chosen.is_some_and(|i| item.accepts_choice(&item.choices[i])));
        self.choices =
            Vec::from_iter(item.choices.iter().zip(scores).map(|(text, score)| ScoredChoice {
                text: text.clone(),
                logprob: score.sum(),
                tokens: score.token_logprobs.len(),
            }));
    }
}
