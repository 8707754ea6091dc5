//! Changes the plain-text prompts of any task, in its requests, its trials and its export alike.

use std::sync::Arc;

use crate::{Answer, Context, Episode, Episodes, Item, Recording, Request, Step, Trial};

pub trait Rewrite: Send + Sync + 'static {
    fn prompt(&self, text: String) -> Context;

    /// Changes a choice or a key that follows such a prompt.
    fn answer(&self, _answer: &mut String) {}
}

pub fn wrap(episodes: Episodes, rewrite: impl Rewrite) -> Episodes {
    let rewrite: Arc<dyn Rewrite> = Arc::new(rewrite);
    let all = episodes.all.map(move |episode| Rewritten { episode, rewrite: rewrite.clone() });
    Episodes::new(episodes.default_size, all)
}

struct Rewritten {
    episode: Box<dyn Episode>,
    rewrite: Arc<dyn Rewrite>,
}

impl Episode for Rewritten {
    fn items(&self) -> Vec<Item> {
        let mut items = self.episode.items();
        for Item { context, choices, answer, .. } in &mut items {
            self.apply(context, choices.iter_mut().chain([answer]));
        }
        items
    }

    fn trials_graded(&self) -> usize {
        self.episode.trials_graded()
    }

    fn advance(&mut self, answers: Vec<Answer>) -> Step {
        let mut step = self.episode.advance(answers);
        match &mut step {
            Step::Ask(requests) => {
                requests.iter_mut().for_each(|request| self.apply_to_request(request))
            }
            Step::Done(trials) => trials.iter_mut().for_each(|trial| self.apply_to_trial(trial)),
        }
        step
    }

    fn replay(&mut self, recording: &Recording) -> Vec<Trial> {
        let mut trials = self.episode.replay(recording);
        trials.iter_mut().for_each(|trial| self.apply_to_trial(trial));
        trials
    }
}

impl Rewritten {
    fn apply_to_request(&self, request: &mut Request) {
        match request {
            Request::Score { context, choices } | Request::Loglikelihood { context, choices } => {
                self.apply(context, choices)
            }
            Request::Generate { context, .. } => self.apply(context, []),
            Request::Truncated(request)
            | Request::Think { request, .. }
            | Request::After { request, .. } => self.apply_to_request(request),
            Request::Perplexity { .. } => {}
        }
    }

    fn apply_to_trial(&self, trial: &mut Trial) {
        let choices = trial.choices.iter_mut().map(|choice| &mut choice.text);
        self.apply(&mut trial.context, choices.chain([&mut trial.answer]));
        trial.original.iter_mut().for_each(|original| self.apply_to_trial(original));
    }

    fn apply<'a>(&self, context: &mut Context, answers: impl IntoIterator<Item = &'a mut String>) {
        if let Context::Text(text) = context {
            *context = self.rewrite.prompt(std::mem::take(text));
            answers.into_iter().for_each(|answer| self.rewrite.answer(answer));
        }
    }
}
