//! A problem as a question, and the grading of its free answer.

use super::problem::{Cell, Problem};
use super::subtype::Subtype;
use crate::question::Question;
use crate::{Context, Finish, Generation, Item, Outcome, Scoring, Trial};

/// The paper allows 10 tokens, which a long answer fills when spaces are tokens of their own.
const MAX_TOKENS: usize = 16;

#[derive(Clone)]
pub struct Puzzle {
    pub subtype: &'static Subtype,
    pub id: String,
    pub problem: Problem,
}

impl Puzzle {
    /// `earlier` is the text that comes before its grid.
    pub fn question(self, task: &str, earlier: &str) -> Question {
        let Self { subtype, problem, id } = &self;
        let item = Item {
            task: task.into(),
            id: id.clone(),
            condition: subtype.condition(),
            context: Context::Text(format!("{earlier}{}", problem.prompt())),
            choices: problem.choices.iter().map(|choice| self.closed(choice)).collect(),
            answer: self.closed(problem.answer()),
            aliases: Vec::new(),
            scoring: Scoring::Mean,
            stop: vec!["]".into(), "\n".into()],
            max_tokens: MAX_TOKENS,
        };
        Question::new(item, move |reply, trial| self.grade(reply, trial))
    }

    pub fn closed(&self, cell: &Cell) -> String {
        format!("{}]", self.problem.spell(cell))
    }

    fn grade(&self, Generation { text, finish }: &Generation, trial: &mut Trial) -> Outcome {
        if !matches!(finish, Finish::Stop(stop) if stop == "]") {
            trial.flag("unclosed");
        }
        if *finish == Finish::Length {
            return Outcome::CutOff;
        }
        let Some(digits) = self.problem.parse(text) else { return Outcome::Unparsed };
        let is = |cell: &Cell| self.subtype.same_cell(&digits, cell);
        if self.subtype.other_answer_by_rows(&self.problem).is_some_and(is) {
            trial.flag("valid_by_rows");
        }
        Outcome::of(is(self.problem.answer()))
    }
}
