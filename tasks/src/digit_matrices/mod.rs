//! Digit Matrices (Webb, Holyoak and Lu, 2023): complete a 3 x 3 grid of digits, first freely and
//! then among eight choices that the model never sees.

mod distractors;
mod figures;
mod logic;
mod problem;
mod subtype;
#[cfg(test)]
mod tests;
mod transformation;

use self::problem::{CHOICES, Problem};
use self::subtype::{PROBLEM_TYPES, SUBTYPES, Subtype};
use crate::{
    Answer, Context, Episode, Factor, Finish, Generation, Info, Item, Level, Measure, Outcome,
    Reference, Reply, Scoring, Source, Step, Task, Trial,
};

const NAME: &str = "digit-matrices";

/// The paper allows 10, which a long answer fills when spaces are tokens of their own.
const MAX_TOKENS: usize = 16;

pub struct DigitMatrices;

impl Task for DigitMatrices {
    fn info(&self) -> Info {
        Info {
            name: NAME.into(),
            summary: "Complete a 3 x 3 grid of digits, in the manner of Raven's matrices",
            credit: "Webb, Holyoak and Lu (2023), Emergent analogical reasoning in large language models",
            version: 1,
            source: Source::Generated,
            // 40 of each subtype, but only 12 and 4 one-rule progressions exist.
            default_size: 30 * 40 + 12 + 4,
            suite_size: 30 * 20 + 12 + 4,
            measures: vec![
                Measure {
                    name: "accuracy",
                    label: "free answer",
                    chance: None,
                    mark: |trial| trial.correct,
                },
                Measure {
                    name: "choice_accuracy",
                    label: "8-way choice",
                    chance: Some(1.0 / CHOICES as f64),
                    mark: |trial| trial.choice_correct,
                },
            ],
            factors: vec![
                Factor { name: "problem_type", levels: PROBLEM_TYPES.into() },
                Factor {
                    name: "subtype",
                    levels: SUBTYPES.iter().map(|subtype| subtype.name).collect(),
                },
            ],
        }
    }

    fn episodes(&self, seed: u64) -> Box<dyn Iterator<Item = Box<dyn Episode>> + Send> {
        Box::new(questions(seed).map(|question| Box::new(question) as Box<dyn Episode>))
    }

    fn references(&self, measure: &str, level: Option<Level>) -> Vec<Reference> {
        figures::references(measure, level.map_or("overall", |level| level.name))
    }
}

/// One problem of each subtype in turn; a subtype drops out when it has no new problem left.
fn questions(seed: u64) -> impl Iterator<Item = Question> + Send {
    // A stride through the list puts all four problem types among the first four items.
    const STRIDE: usize = 9;
    let subtypes = (0..SUBTYPES.len()).map(|turn| &SUBTYPES[turn * STRIDE % SUBTYPES.len()]);
    let mut streams: std::collections::VecDeque<_> =
        subtypes.map(|subtype| (subtype, subtype.problems(seed).enumerate())).collect();
    std::iter::from_fn(move || {
        loop {
            let (subtype, mut problems) = streams.pop_front()?;
            if let Some((number, problem)) = problems.next() {
                streams.push_back((subtype, problems));
                return Some(Question { subtype, number, problem });
            }
        }
    })
}

struct Question {
    subtype: &'static Subtype,
    number: usize,
    problem: Problem,
}

impl Question {
    fn item(&self) -> Item {
        let closed = |cell| format!("{}]", problem::spell(cell));
        let condition =
            [("subtype", self.subtype.name), ("problem_type", self.subtype.problem_type())];
        Item {
            task: NAME.into(),
            id: format!("{}-{}", self.subtype.name, self.number),
            condition: condition.map(|(key, level)| (key.into(), level.into())).into(),
            context: Context::Text(self.problem.prompt()),
            choices: self.problem.choices.iter().map(|choice| closed(choice)).collect(),
            answer: closed(&self.problem.answer),
            scoring: Scoring::Mean,
            stop: vec!["]".into(), "\n".into()],
            max_tokens: MAX_TOKENS,
        }
    }

    fn grade(&self, Generation { text, finish }: Generation, trial: &mut Trial) {
        let digits = problem::parse(&text);
        let outcome = match &digits {
            _ if finish == Finish::Length => Outcome::CutOff,
            None => Outcome::Unparsed,
            Some(digits) if self.subtype.same_cell(digits, &self.problem.answer) => {
                Outcome::Correct
            }
            Some(_) => Outcome::Wrong,
        };
        if !matches!(&finish, Finish::Stop(stop) if stop == "]") {
            trial.flags.push("unclosed".into());
        }
        if let (Some(digits), Some(other)) =
            (digits, self.subtype.other_answer_by_rows(&self.problem))
            && self.subtype.same_cell(&digits, other)
        {
            trial.flags.push("valid_by_rows".into());
        }
        trial.record_response(text, outcome);
    }
}

impl Episode for Question {
    fn items(&self) -> Vec<Item> {
        vec![self.item()]
    }

    fn advance(&mut self, answers: Vec<Answer>) -> Step {
        let item = self.item();
        if answers.is_empty() {
            return Step::Ask(item.requests());
        }
        let mut trial = Trial::unanswered(&item);
        for answer in answers {
            match answer {
                Ok(Reply::Text(generation)) => self.grade(generation, &mut trial),
                Ok(Reply::Scores(scores)) => trial.record_choice(&item, &scores),
                Err(cause) => trial.error = Some(cause),
            }
        }
        Step::Done(vec![trial])
    }
}
