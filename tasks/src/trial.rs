//! A graded item, with enough of the exchange to grade it again without the model.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{ChoiceScore, Context, Item, Scoring, best};

pub type Condition = BTreeMap<String, serde_json::Value>;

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

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ScoredChoice {
    pub text: String,
    /// Summed over its tokens.
    pub logprob: f64,
    pub tokens: usize,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub task: String,
    pub id: String,
    pub condition: Condition,
    #[serde(flatten)]
    pub context: Context,
    pub answer: String,
    pub response: Option<String>,
    pub outcome: Outcome,
    pub correct: Option<bool>,
    pub choices: Vec<ScoredChoice>,
    pub chosen: Option<usize>,
    pub choice_correct: Option<bool>,
    /// What a task noticed about the reply, such as `unclosed`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub flags: Vec<String>,
    /// Why a request failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Trial {
    pub(crate) fn unanswered(item: &Item) -> Self {
        Self {
            task: item.task.clone(),
            id: item.id.clone(),
            condition: item.condition.clone(),
            context: item.context.clone(),
            answer: item.answer.clone(),
            response: None,
            outcome: Outcome::Failed,
            correct: None,
            choices: Vec::new(),
            chosen: None,
            choice_correct: None,
            flags: Vec::new(),
            error: None,
        }
    }

    pub(crate) fn record_response(&mut self, response: String, outcome: Outcome) {
        self.response = Some(response);
        self.outcome = outcome;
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
        self.choice_correct = Some(self.chosen.is_some_and(|i| item.choices[i] == item.answer));
        self.choices =
            Vec::from_iter(item.choices.iter().zip(scores).map(|(text, score)| ScoredChoice {
                text: text.clone(),
                logprob: score.sum(),
                tokens: score.token_logprobs.len(),
            }));
    }
}
