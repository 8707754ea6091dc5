//! One row of a definition as an episode: its requests, and the grading of their answers.

use std::sync::Arc;

use serde_json::{Value, json};

use super::definition::Definition;
use super::metrics::{BYTES, GREEDY, Kind, LOGPROB, MetricName, Outline, WORDS};
use super::rows::{Row, Rows};
use crate::own::DEFAULT_MAX_TOKENS;
use crate::{
    Answer, ChoiceScore, Context, Episode, Failure, Finish, Generation, Item, Message, Options,
    Outcome, Recording, Reply, Request, ScoredChoice, Scoring, Step, Trial, best,
};

/// What all the questions of a task share. A prompt is put together only when it is asked.
pub struct Loaded {
    pub name: String,
    pub definition: Definition,
    pub outline: Outline,
    pub options: Options,
    pub data: Rows,
}

pub struct Question {
    task: Arc<Loaded>,
    index: usize,
    is_truncated: bool,
}

impl Question {
    pub fn new(task: Arc<Loaded>, index: usize) -> Self {
        Self { task, index, is_truncated: false }
    }

    fn data(&self) -> &Row {
        &self.task.data.rows[self.index]
    }

    /// Returns all that precedes an answer, with `ending` after the row's own prompt.
    fn context(&self, ending: &str) -> Context {
        let (Row { system, description, prompt, examples, .. }, task) = (self.data(), &self.task);
        let gap =
            if system.is_empty() || system.ends_with(char::is_whitespace) { "" } else { "\n\n" };
        let examples = examples.iter().map(|&index| &task.data.examples[index]);
        if !task.options.chat {
            let separator = task.definition.separator();
            let examples = String::from_iter(
                examples.flat_map(|own| [&own.prompt, separator, &own.answer, "\n\n"]),
            );
            return Context::Text(format!("{system}{gap}{description}{examples}{prompt}{ending}"));
        }
        let content = if description.is_empty() {
            system.clone()
        } else {
            format!("{system}{gap}{description}")
        };
        let system = (!content.is_empty()).then(|| Message { role: "system".into(), content });
        let turns =
            examples.flat_map(|own| [Message::user(&own.prompt), Message::assistant(&own.answer)]);
        Context::Chat(
            system
                .into_iter()
                .chain(turns)
                .chain([Message::user(format!("{prompt}{ending}"))])
                .collect(),
        )
    }

    /// In a chat, the template joins a reply to its prompt.
    fn joined(&self, answer: &str) -> String {
        let separator = if self.task.options.chat { "" } else { self.task.definition.separator() };
        format!("{separator}{answer}")
    }

    pub fn item(&self) -> Item {
        let (row, Loaded { name, definition, outline, data, .. }) = (self.data(), &*self.task);
        let choices = match (outline.kind, &row.continuation) {
            (Kind::Likelihood, _) => vec![self.joined(&row.answers[0])],
            (_, Some(_)) => row.choices.clone(),
            (_, None) => row.choices.iter().map(|choice| self.joined(choice)).collect(),
        };
        let mut keys = match outline.kind {
            Kind::Choice | Kind::SharedChoice => {
                row.right.iter().map(|&index| choices[index].clone()).collect()
            }
            Kind::Likelihood => choices.clone(),
            Kind::Generation | Kind::Text => row.answers.clone(),
        }
        .into_iter();
        let generates = outline.kind == Kind::Generation;
        Item {
            task: name.clone(),
            id: row.id.clone(),
            condition: data
                .conditions
                .iter()
                .cloned()
                .zip(row.levels.iter().map(|level| json!(level)))
                .collect(),
            context: self.context(""),
            answer: keys.next().unwrap_or_default(),
            aliases: keys.collect(),
            choices,
            scoring: Scoring::Sum,
            stop: if generates { definition.stop() } else { Vec::new() },
            max_tokens: if generates {
                definition.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS)
            } else {
                0
            },
        }
    }

    fn requests(&self) -> Vec<Request> {
        let (row, item) = (self.data(), self.item());
        let requests = match (self.task.outline.kind, &row.continuation) {
            (Kind::Generation, _) => item.requests(),
            (Kind::Text, _) => vec![Request::Perplexity { text: item.context }],
            (_, Some(rest)) => row
                .choices
                .iter()
                .map(|choice| score(self.context(choice), vec![self.joined(rest)]))
                .collect(),
            (_, None) => vec![score(item.context, item.choices)],
        };
        let cut = |request| {
            if self.is_truncated { Request::Truncated(Box::new(request)) } else { request }
        };
        requests.into_iter().map(cut).collect()
    }

    fn unanswered(&self, item: &Item) -> Trial {
        let mut trial = Trial::unanswered(item);
        trial.details.insert(Trial::ROW.into(), self.index.into());
        trial
    }

    fn trial(&self, answers: Vec<Answer>) -> Trial {
        let item = self.item();
        let (mut trial, mut scores) = (self.unanswered(&item), Vec::new());
        trial.flags.extend(self.is_truncated.then(|| Trial::TRUNCATED.into()));
        for answer in answers {
            match answer {
                Ok(Reply::Text(reply)) => self.record_reply(reply, &mut trial),
                Ok(Reply::Scores(own)) => scores.extend(own),
                Ok(Reply::Thought(_)) => {}
                Err(failure) => {
                    trial.flags.extend(
                        matches!(failure, Failure::TooLong(_)).then(|| Trial::TOO_LONG.into()),
                    );
                    trial.record_failure(&failure);
                    return trial;
                }
            }
        }
        self.record_scores(&item, &scores, &mut trial);
        trial
    }

    fn record_scores(&self, item: &Item, scores: &[ChoiceScore], trial: &mut Trial) {
        let (row, Outline { kind, metrics }) = (self.data(), &self.task.outline);
        let sums = Vec::from_iter(scores.iter().map(ChoiceScore::sum));
        trial.choices =
            Vec::from_iter(item.choices.iter().zip(scores).map(|(text, score)| ScoredChoice {
                text: text.clone(),
                logprob: score.sum(),
                tokens: score.token_logprobs.len(),
            }));
        let mut record = |key: &str, value: Value| _ = trial.details.insert(key.into(), value);
        let is_right = |index: Option<usize>| index.is_some_and(|index| row.right.contains(&index));
        match kind {
            Kind::Generation => {}
            Kind::Text => {
                record(LOGPROB, sums.iter().sum::<f64>().into());
                record(WORDS, row.size[0].into());
                record(BYTES, row.size[1].into());
            }
            Kind::Likelihood => {
                record(LOGPROB, sums[0].into());
                match scores[0].is_greedy {
                    Some(is_greedy) => record(GREEDY, is_greedy.into()),
                    None => trial.flag(Trial::NO_RANKS),
                }
            }
            Kind::SharedChoice => {
                let top = sums.iter().copied().fold(f64::MIN, f64::max);
                let mass = |index: usize| (sums[index] - top).exp();
                let right: f64 = row.right.iter().copied().map(mass).sum();
                record(
                    MetricName::Acc.key(),
                    (right / (0..sums.len()).map(mass).sum::<f64>()).into(),
                );
            }
            Kind::Choice => {
                if metrics.contains(&MetricName::AccNorm) {
                    let by_length = sums
                        .iter()
                        .zip(&row.choices)
                        .map(|(sum, text)| sum / text.chars().count() as f64);
                    record(MetricName::AccNorm.key(), is_right(best(by_length)).into());
                }
                trial.chosen = best(sums);
                trial.choice_correct = Some(is_right(trial.chosen));
            }
        }
    }

    /// The trial's own outcome is that of the first metric.
    fn record_reply(&self, reply: Generation, trial: &mut Trial) {
        let Loaded { definition, outline, .. } = &*self.task;
        let normalization = definition.normalize.clone().unwrap_or_default();
        let keys = Vec::from_iter(self.data().answers.iter().map(|key| normalization.apply(key)));
        let outcomes = Vec::from_iter(outline.metrics.iter().map(|name| {
            let found = definition
                .extract
                .get(name)
                .map_or(Some(&*reply.text), |rule| rule.find(&reply.text));
            let is_right = found.is_some_and(|answer| keys.contains(&normalization.apply(answer)));
            trial.details.insert(name.key().into(), is_right.into());
            match found {
                _ if is_right => Outcome::Correct,
                _ if reply.finish == Finish::Length => Outcome::CutOff,
                None => Outcome::Unparsed,
                Some(_) => Outcome::Wrong,
            }
        }));
        trial.record_response(reply.text, outcomes[0]);
    }
}

fn score(mut context: Context, mut choices: Vec<String>) -> Request {
    Request::move_trailing_spaces(&mut context, &mut choices);
    Request::Score { context, choices }
}

impl Episode for Question {
    fn items(&self) -> Vec<Item> {
        vec![self.item()]
    }

    fn export(&self) -> Vec<Value> {
        let mut line = json!(self.item());
        if let Some(rest) = &self.data().continuation {
            line["continuation"] = self.joined(rest).into();
        }
        vec![line]
    }

    fn named_requests(&self) -> Vec<(String, Request)> {
        self.requests().into_iter().map(|request| (self.data().id.clone(), request)).collect()
    }

    fn row(&self) -> Option<usize> {
        Some(self.index)
    }

    fn advance(&mut self, answers: Vec<Answer>) -> Step {
        let is_too_long = answers.iter().any(|answer| matches!(answer, Err(Failure::TooLong(_))));
        if is_too_long && self.task.options.truncate && !self.is_truncated {
            self.is_truncated = true;
        } else if !answers.is_empty() {
            return Step::Done(vec![self.trial(answers)]);
        }
        Step::Ask(self.requests())
    }

    fn replay(&mut self, recording: &Recording) -> Vec<Trial> {
        let Some(recorded) = recording.get(&self.data().id) else { return Vec::new() };
        let (item, kind) = (self.item(), self.task.outline.kind);
        let mut trial = self.unanswered(&item);
        let is_as_exported = kind != Kind::Text && self.data().continuation.is_none();
        match &recorded.scores {
            Some(scores) if is_as_exported && scores.len() == item.choices.len() => {
                self.record_scores(&item, scores, &mut trial)
            }
            None if matches!(kind, Kind::Choice | Kind::Generation) => {
                recorded.enter(&item, &mut trial, |reply, trial| self.record_reply(reply, trial));
            }
            _ => trial.record_failure(&Failure::Other(
                "what was recorded is not what this item is graded by; use `corvid run`".into(),
            )),
        }
        vec![trial]
    }
}
