//! `--chat`: any plain-text prompt becomes a user's message.

use crate::{Answer, Context, Episode, Episodes, Item, Message, Recording, Request, Step, Trial};

pub fn wrap(episodes: Episodes) -> Episodes {
    Episodes::new(episodes.default_size, episodes.all.map(InChat))
}

struct InChat(Box<dyn Episode>);

impl Episode for InChat {
    fn items(&self) -> Vec<Item> {
        let mut items = self.0.items();
        for Item { context, choices, answer, .. } in &mut items {
            wrap_prompt(context, choices.iter_mut().chain([answer]));
        }
        items
    }

    fn advance(&mut self, answers: Vec<Answer>) -> Step {
        let mut step = self.0.advance(answers);
        match &mut step {
            Step::Ask(requests) => requests.iter_mut().for_each(|request| match request {
                Request::Score { context, choices } => wrap_prompt(context, choices),
                Request::Generate { context, .. } => wrap_prompt(context, []),
            }),
            Step::Done(trials) => trials.iter_mut().for_each(wrap_trial),
        }
        step
    }

    fn replay(&mut self, recording: &Recording) -> Vec<Trial> {
        let mut trials = self.0.replay(recording);
        trials.iter_mut().for_each(wrap_trial);
        trials
    }
}

fn wrap_trial(trial: &mut Trial) {
    let choices = trial.choices.iter_mut().map(|choice| &mut choice.text);
    wrap_prompt(&mut trial.context, choices.chain([&mut trial.answer]));
    trial.original.iter_mut().for_each(|original| wrap_trial(original));
}

/// An answer loses the space that joined it to plain text. In a chat, the template decides that.
fn wrap_prompt<'a>(context: &mut Context, answers: impl IntoIterator<Item = &'a mut String>) {
    if let Context::Text(text) = context {
        *context = Context::Chat(vec![Message::user(std::mem::take(text))]);
        for answer in
            answers.into_iter().filter(|answer| answer.len() > 1 && answer.starts_with(' '))
        {
            answer.remove(0);
        }
    }
}
