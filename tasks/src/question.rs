//! The simplest episode: one item, asked once.

use crate::{Answer, Episode, Generation, Item, Outcome, Recording, Reply, Request, Step, Trial};

/// Marks a free answer, and may add flags and details to its trial.
type GradeReply = Box<dyn Fn(&Generation, &mut Trial) -> Outcome + Send>;

pub struct Question {
    pub item: Item,
    grade: GradeReply,
    original: Option<Box<Question>>,
}

impl Question {
    pub fn new(
        item: Item,
        grade: impl Fn(&Generation, &mut Trial) -> Outcome + Send + 'static,
    ) -> Self {
        Self { item, grade: Box::new(grade), original: None }
    }

    /// A test of robustness also asks the item that it was made from, and the two are compared.
    pub fn paired_with(self, original: Self) -> Self {
        Self { original: Some(Box::new(original)), ..self }
    }

    pub fn requests(&self) -> Vec<Request> {
        let original = self.original.iter().flat_map(|original| original.requests());
        self.item.requests().into_iter().chain(original).collect()
    }

    /// Takes the answers to [`Self::requests`].
    pub fn trial(&self, mut answers: Vec<Answer>) -> Trial {
        let mut trial = Trial::unanswered(&self.item);
        if let Some(original) = &self.original {
            let original = original.trial(answers.split_off(self.item.requests().len()));
            trial.error.clone_from(&original.error);
            trial.original = Some(Box::new(original));
        }
        for answer in answers {
            match answer {
                Ok(Reply::Text(generation)) => self.record(generation, &mut trial),
                Ok(Reply::Scores(scores)) => trial.record_choice(&self.item, &scores),
                Ok(Reply::Thought(_)) => {}
                Err(failure) => trial.record_failure(&failure),
            }
        }
        trial
    }

    /// Returns the question's trial, if the recording answers it.
    pub fn recorded_trial(&self, recording: &Recording) -> Option<Trial> {
        let recorded = recording.get(&self.item.id)?;
        let mut trial = Trial::unanswered(&self.item);
        recorded.enter(&self.item, &mut trial, |reply, trial| self.record(reply, trial));
        Some(trial)
    }

    fn record(&self, generation: Generation, trial: &mut Trial) {
        let outcome = (self.grade)(&generation, trial);
        trial.record_response(generation.text, outcome);
    }
}

impl Episode for Question {
    fn items(&self) -> Vec<Item> {
        vec![self.item.clone()]
    }

    fn advance(&mut self, answers: Vec<Answer>) -> Step {
        if answers.is_empty() {
            Step::Ask(self.requests())
        } else {
            Step::Done(vec![self.trial(answers)])
        }
    }

    fn replay(&mut self, recording: &Recording) -> Vec<Trial> {
        Vec::from_iter(self.recorded_trial(recording))
    }
}
