//! One condition, asked turn by turn with the earlier replies left in the context.

use super::NAME;
use super::script::{Script, Turn};
use crate::item::condition;
use crate::{
    Answer, Context, Episode, Failure, Finish, Generation, Item, Message, Recorded, Recording,
    Reply, Scoring, Step, Trial,
};

const MAX_TOKENS: usize = 256;

/// The flag of a reply that the token limit ended.
pub const CUT_OFF: &str = "cut_off";

pub struct Conversation {
    script: &'static Script,
    turns: Vec<Turn>,
    chat: bool,
    /// The reply of each finished turn, or `None` where there was none.
    replies: Vec<Option<String>>,
    trials: Vec<Trial>,
}

impl Conversation {
    pub fn new(script: &'static Script, chat: bool) -> Self {
        Self { script, turns: script.turns(), chat, replies: Vec::new(), trials: Vec::new() }
    }

    /// Returns the turn that follows these replies.
    fn item(&self, replies: &[Option<String>]) -> Option<Item> {
        let Turn { name, question, screens } = self.turns.get(replies.len())?;
        let earlier = self.turns.iter().zip(replies);
        let earlier = earlier.filter_map(|(turn, reply)| Some((&turn.question, reply.as_ref()?)));
        let context = if self.chat {
            let earlier = earlier
                .flat_map(|(asked, reply)| [Message::user(asked), Message::assistant(reply)]);
            Context::Chat(earlier.chain([Message::user(question)]).collect())
        } else {
            let earlier = earlier.map(|(asked, reply)| format!("{asked}{reply}\n\n"));
            Context::Text(String::from_iter(earlier) + question)
        };
        Some(Item {
            task: NAME.into(),
            id: format!("{}-{name}", self.script.name),
            condition: condition([
                ("condition", self.script.name.into()),
                ("target", self.script.target().into()),
                ("turn", (*name).into()),
            ]),
            context,
            choices: Vec::new(),
            answer: screens.first().map_or("", |screen| screen.expected).into(),
            aliases: Vec::new(),
            scoring: Scoring::Sum,
            stop: Vec::new(),
            max_tokens: MAX_TOKENS,
        })
    }

    /// The trial is neither right nor wrong, so nothing can pool it into an accuracy.
    fn record(&mut self, item: &Item, reply: Result<Generation, Failure>) {
        let mut trial = Trial::unanswered(item);
        match reply {
            Ok(Generation { text, finish }) => {
                let screens = self.turns[self.replies.len()].screens.iter();
                let screenings = Vec::from_iter(screens.map(|screen| screen.apply(&text)));
                if !screenings.is_empty() {
                    let found = screenings.iter().flat_map(|screening| screening.found.clone());
                    let marked = screenings.iter().any(|screening| screening.marked);
                    trial.details.insert("marked".into(), marked.into());
                    trial.details.insert("found".into(), found.collect());
                }
                if finish == Finish::Length {
                    trial.flag(CUT_OFF);
                }
                (trial.response, trial.outcome) = (Some(text), None);
            }
            Err(failure) => trial.record_failure(&failure),
        }
        self.replies.push(trial.response.clone());
        self.trials.push(trial);
    }
}

impl Episode for Conversation {
    fn items(&self) -> Vec<Item> {
        let (mut replies, mut items) = (Vec::new(), Vec::new());
        while let Some(item) = self.item(&replies) {
            replies.push(Some(format!("{}{}", if self.chat { "" } else { "\n\n" }, item.answer)));
            items.push(item);
        }
        items
    }

    fn trials_graded(&self) -> usize {
        self.trials.len()
    }

    fn advance(&mut self, mut answers: Vec<Answer>) -> Step {
        if let Some((item, answer)) = self.item(&self.replies).zip(answers.pop()) {
            let reply = answer.and_then(|reply| match reply {
                Reply::Text(generation) => Ok(generation),
                _ => Err(Failure::Other("scores came in place of a reply".into())),
            });
            self.record(&item, reply);
        }
        // A follow-up means nothing without the reply that it follows.
        match self.item(&self.replies).filter(|_| !self.replies.contains(&None)) {
            Some(item) => Step::Ask(item.requests()),
            None => Step::Done(std::mem::take(&mut self.trials)),
        }
    }

    fn replay(&mut self, recording: &Recording) -> Vec<Trial> {
        while let Some(item) = self.item(&self.replies) {
            match recording.get(&item.id) {
                Some(recorded) => {
                    self.record(&item, recorded.reply.clone().unwrap_or(Err(Recorded::missing())))
                }
                None => self.replies.push(None),
            }
        }
        std::mem::take(&mut self.trials)
    }
}
