//! From a reply, or from log-probabilities, to the rank of the answer.

use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Method;
use super::puzzle::{CANDIDATES, Puzzle, TOP_SCORE};
use crate::question::Question;
use crate::{Answer, Episode, Finish, Generation, Item, Outcome, Recording, Step, Trial};

/// The keys of a trial's details.
pub const RANK: &str = "rank";
pub const TOP: &str = "top";
pub const DIFFERENCE: &str = "difference";
pub const LENGTH_RANK: &str = "length_rank";

/// Whether the answer has the highest score.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Top {
    Alone,
    Tied,
    Beaten,
}

/// Where the answer stands among the candidates.
#[derive(Debug, PartialEq)]
pub struct Standing {
    /// Tied candidates share their places evenly.
    pub rank: f64,
    pub top: Top,
    /// The answer's score, less the mean of the others.
    pub difference: f64,
}

impl Standing {
    pub fn new(scores: &[f64], key: usize) -> Self {
        let own = scores[key];
        let above = scores.iter().filter(|&&score| score > own).count();
        let tied = scores.iter().filter(|&&score| score == own).count().saturating_sub(1);
        Self {
            rank: 1.0 + above as f64 + tied as f64 / 2.0,
            top: match (above, tied) {
                (0, 0) => Top::Alone,
                (0, _) => Top::Tied,
                _ => Top::Beaten,
            },
            difference: own - (scores.iter().sum::<f64>() - own) / (scores.len() - 1) as f64,
        }
    }

    /// Returns where the answer stands when the longest candidate is put first.
    pub fn by_length(candidates: &[String], key: usize) -> Self {
        Self::new(&Vec::from_iter(candidates.iter().map(|text| text.chars().count() as f64)), key)
    }

    fn record(&self, trial: &mut Trial) {
        trial.details.insert(RANK.into(), json!(self.rank));
        trial.details.insert(TOP.into(), json!(self.top));
        trial.details.insert(DIFFERENCE.into(), json!(self.difference));
    }
}

/// One item, asked once.
pub struct Ranking {
    question: Question,
    key: usize,
    length_rank: f64,
}

impl Ranking {
    pub fn new(method: Method, puzzle: Puzzle) -> Self {
        let key = puzzle.key;
        Self {
            question: Question::new(puzzle.item(method), move |reply, trial| {
                grade(reply, key, trial)
            }),
            key,
            length_rank: Standing::by_length(&puzzle.candidates, key).rank,
        }
    }

    fn complete(&self, mut trial: Trial) -> Trial {
        if !trial.choices.is_empty() {
            let means = trial.choices.iter().map(|choice| choice.logprob / choice.tokens as f64);
            Standing::new(&Vec::from_iter(means), self.key).record(&mut trial);
        }
        if !trial.details.contains_key(RANK) {
            // A skip is not a wrong answer.
            trial.correct = None;
        }
        trial.details.insert("answer_number".into(), json!(self.key + 1));
        trial.details.insert(LENGTH_RANK.into(), json!(self.length_rank));
        trial
    }
}

impl Episode for Ranking {
    fn items(&self) -> Vec<Item> {
        self.question.items()
    }

    fn advance(&mut self, answers: Vec<Answer>) -> Step {
        if answers.is_empty() {
            Step::Ask(self.question.requests())
        } else {
            Step::Done(vec![self.complete(self.question.trial(answers))])
        }
    }

    fn replay(&mut self, recording: &Recording) -> Vec<Trial> {
        Vec::from_iter(self.question.recorded_trial(recording).map(|trial| self.complete(trial)))
    }
}

fn grade(reply: &Generation, key: usize, trial: &mut Trial) -> Outcome {
    let cut_off = reply.finish == Finish::Length;
    let Some(scores) = parse_scores(settled(reply)) else {
        return if cut_off { Outcome::CutOff } else { Outcome::Unparsed };
    };
    let standing = Standing::new(&scores.map(f64::from), key);
    trial.details.insert("scores".into(), json!(scores));
    standing.record(trial);
    if cut_off {
        trial.flag("cut_off_after_scoring");
    }
    if scores.iter().any(|&score| score > TOP_SCORE) {
        // Such scores still give an order, but no difference on the common scale.
        trial.flag("off_the_scale");
        trial.details.shift_remove(DIFFERENCE);
    }
    Outcome::of(standing.top == Top::Alone)
}

/// Returns the text, without a last number that the token limit may have split.
pub fn settled(reply: &Generation) -> &str {
    match reply.finish {
        Finish::Length => reply.text.trim_end_matches(|c: char| c.is_ascii_digit()),
        _ => &reply.text,
    }
}

/// Pairs off the numbers that follow either opening tag. This lenient rule is the one that
/// reproduces the leaderboard.
fn parse_scores(text: &str) -> Option<[u32; CANDIDATES]> {
    static TAGGED: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"<(?:number|score)>\s*([0-9]+)").expect("a valid pattern"));
    let values = TAGGED.captures_iter(text).map(|found| found[1].parse().unwrap_or(u32::MAX));
    complete_scores(Vec::from_iter(values).chunks_exact(2).map(|pair| (pair[0], pair[1])))
}

/// Returns the scores of the entries numbered 1 to `N`, if each has one. A later score overrides an
/// earlier.
pub fn complete_scores<const N: usize>(
    pairs: impl Iterator<Item = (u32, u32)>,
) -> Option<[u32; N]> {
    let scores = std::collections::HashMap::<u32, u32>::from_iter(pairs);
    let scores = (1..).take(N).map(|number| scores.get(&number).copied());
    scores.collect::<Option<Vec<_>>>()?.try_into().ok()
}
