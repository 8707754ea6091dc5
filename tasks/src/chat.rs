//! `--chat`: any plain-text prompt becomes a user's message.

use crate::{Answer, Context, Episode, Episodes, Item, Message, Recording, Request, Step, Trial};

pub fn wrap(episodes: Episodes) -> Episodes {
    Episodes::new(episodes.default_size, episodes.all.map(InChat))
}

struct InChat(Box<dyn Episode>);

impl Episode for InChat {
    fn items(&self) -> Vec<Item> {
        let mut items = self.0.items();
        items.iter_mut().for_each(|item| wrap_context(&mut item.context));
        items
    }

    fn advance(&mut self, answers: Vec<Answer>) -> Step {
        let mut step = self.0.advance(answers);
        match &mut step {
            Step::Ask(requests) => requests.iter_mut().for_each(|request| {
                let (Request::Score { context, .. } | Request::Generate { context, .. }) = request;
                wrap_context(context);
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
    wrap_context(&mut trial.context);
    trial.original.iter_mut().for_each(|original| wrap_trial(original));
}

fn wrap_context(context: &mut Context) {
    if let Context::Text(text) = context {
        *context = Context::Chat(vec![Message::user(std::mem::take(text))]);
    }
}
