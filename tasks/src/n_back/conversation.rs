//! A block as one chat, and how its replies are graded.
//!
//! The history keeps each answer as `m` or `-`, whatever else the reply said. A saved trial holds
//! only the messages that are new in its turn: those of a block's trials, joined, are the chat.

use super::block::{Block, Kind};
use super::options::is_forced_choice;
use super::prompts::{self, REMINDER};
use super::scores::{self, BARE, INVALID, WRONG_LABEL};
use super::variant::{Manipulation, SCORED_TRIALS};
use super::{MATCH, NON_MATCH, label};
use crate::item::condition;
use crate::{
    Answer, ChoiceScore, Context, Episode, Failure, Finish, Generation, Item, Message, Outcome,
    Recording, Reply, Request, Sampling, Scoring, Setup, Step, Trial,
};

/// The first character is the answer, so the rest of a reply is only for the record.
const REPLY_TOKENS: usize = 8;
const REASONED_REPLY_TOKENS: usize = 48;

/// Some chat formats put a space before a reply, and some do not.
const SPELLINGS: [&str; 4] = ["m", " m", "-", " -"];

#[derive(Clone, Copy, PartialEq)]
pub enum Answering {
    Greedy,
    Sampled { temperature: f32, seed: u64 },
    ForcedChoice,
}

impl Answering {
    pub fn new(Setup { options, seed, .. }: &Setup) -> Self {
        match options.temperature {
            _ if is_forced_choice(options) => Self::ForcedChoice,
            0.0 => Self::Greedy,
            temperature => Self::Sampled { temperature, seed: *seed },
        }
    }
}

pub struct Conversation {
    block: Block,
    answering: Answering,
    /// The messages of the finished trials.
    history: Vec<Message>,
    /// The messages of the trial under way.
    turn: Vec<Message>,
    reminded: bool,
    trials: Vec<Trial>,
}

impl Conversation {
    pub fn new(block: Block, answering: Answering) -> Self {
        let (history, turn, trials) = Default::default();
        Self { block, answering, history, turn, reminded: false, trials }
    }

    /// Returns the places of the cues that the model answers.
    pub fn places(&self) -> std::ops::Range<usize> {
        self.block.cues.len() - SCORED_TRIALS..self.block.cues.len()
    }

    fn place(&self) -> usize {
        self.places().start + self.trials.len()
    }

    /// Returns what a turn adds to the chat: the answer to the last one and its own cue, or all the
    /// opening.
    fn new_messages(&self, place: usize, last_was_right: bool) -> Vec<Message> {
        let Block { variant, n, ref cues, .. } = self.block;
        let first = if place == self.places().start { 0 } else { place };
        let pairs = (first..=place).map(|place| {
            let before = match place.checked_sub(1) {
                None => prompts::instruction(variant, n),
                Some(last) => {
                    Message::assistant(label((cues[last].kind == Kind::Match) == last_was_right))
                }
            };
            [
                before,
                prompts::cue(variant, &cues[place].shown, (place > 0).then_some(last_was_right)),
            ]
        });
        pairs.flatten().collect()
    }

    fn id(&self, place: usize) -> String {
        format!("{}-{place}", self.block.id)
    }

    fn item(&self, place: usize, messages: Vec<Message>) -> Item {
        let Block { variant, n, ref cues, .. } = self.block;
        let kind = cues[place].kind;
        let (choices, max_tokens) = match (self.answering, variant.manipulation) {
            (Answering::ForcedChoice, _) => (vec![MATCH.into(), NON_MATCH.into()], 0),
            (_, Manipulation::ChainOfThought) => (Vec::new(), REASONED_REPLY_TOKENS),
            _ => (Vec::new(), REPLY_TOKENS),
        };
        Item {
            task: variant.name.into(),
            id: self.id(place),
            condition: condition([
                ("n", n.into()),
                ("place", place.into()),
                ("kind", kind.name().into()),
            ]),
            context: Context::Chat(messages),
            choices,
            answer: label(kind == Kind::Match).into(),
            aliases: Vec::new(),
            scoring: Scoring::Sum,
            stop: Vec::new(),
            max_tokens,
        }
    }

    pub fn unanswered(&self, place: usize, messages: Vec<Message>) -> (Item, Trial) {
        let item = self.item(place, messages);
        let mut trial = Trial::unanswered(&item);
        if self.block.cues[place].wrong_label {
            trial.flag(WRONG_LABEL);
        }
        (item, trial)
    }

    fn request(&self) -> Request {
        let messages = [&self.history[..], &self.turn].concat();
        let Item { task, id, context, stop, max_tokens, .. } = self.item(self.place(), messages);
        let sampling = match self.answering {
            Answering::ForcedChoice => {
                return Request::Score { context, choices: SPELLINGS.map(String::from).into() };
            }
            Answering::Greedy => None,
            Answering::Sampled { temperature, seed } => {
                let attempt = format!("{id} attempt {}", u8::from(self.reminded));
                Some(Sampling { temperature, seed }.for_part(&task, &attempt))
            }
        };
        Request::Generate { context, stop, max_tokens, sampling }
    }

    fn record_reply(&mut self, reply: Reply) {
        if let Reply::Text(Generation { text, .. }) = &reply
            && parse(text).is_none()
            && !self.reminded
        {
            self.turn.extend([Message::assistant(text.trim()), Message::user(REMINDER)]);
            self.reminded = true;
            return;
        }
        let (item, mut trial) = self.unanswered(self.place(), self.turn.clone());
        match reply {
            Reply::Text(generation) => self.grade(generation, &mut trial),
            Reply::Scores(scores) => {
                trial.record_choice(&item, &Vec::from_iter(scores.chunks(2).map(pooled)));
            }
            Reply::Thought(_) => {}
        }
        let right = scores::is_right(&trial) == Some(true);
        self.trials.push(trial);
        self.history.append(&mut self.turn);
        self.reminded = false;
        if self.trials.len() < SCORED_TRIALS {
            self.turn = self.new_messages(self.place(), right);
        }
    }

    fn grade(&self, Generation { text, finish }: Generation, trial: &mut Trial) {
        let answer = parse(&text);
        if answer.is_none() || self.reminded {
            trial.flag(INVALID);
        }
        if self.block.variant.manipulation == Manipulation::ChainOfThought
            && answer == Some(text.trim())
        {
            trial.flag(BARE);
        }
        let outcome = match answer {
            Some(answer) => Outcome::of(answer == trial.answer),
            None if finish == Finish::Length && text.trim().is_empty() => Outcome::CutOff,
            None => Outcome::Unparsed,
        };
        trial.record_response(text, outcome);
    }

    /// A chat cannot go on without an answer, so the trials that are left share the failure.
    fn abandon(&mut self, failure: &Failure) {
        for place in self.place()..self.places().end {
            let messages = std::mem::take(&mut self.turn);
            let (_, mut trial) = self.unanswered(place, messages);
            trial.record_failure(failure);
            self.trials.push(trial);
        }
    }
}

impl Episode for Conversation {
    fn items(&self) -> Vec<Item> {
        let mut messages = Vec::new();
        Vec::from_iter(self.places().map(|place| {
            messages.extend(self.new_messages(place, true));
            self.item(place, messages.clone())
        }))
    }

    fn trials_graded(&self) -> usize {
        self.trials.len()
    }

    fn advance(&mut self, mut answers: Vec<Answer>) -> Step {
        match answers.pop() {
            None => self.turn = self.new_messages(self.place(), true),
            Some(Ok(reply)) => self.record_reply(reply),
            Some(Err(failure)) => self.abandon(&failure),
        }
        if self.trials.len() < SCORED_TRIALS {
            Step::Ask(vec![self.request()])
        } else {
            Step::Done(std::mem::take(&mut self.trials))
        }
    }

    fn longest_request(&self) -> Option<Request> {
        let messages = self.places().flat_map(|place| self.new_messages(place, true));
        self.item(self.places().last()?, messages.collect()).requests().pop()
    }

    /// The replies are to the export's chat, in which every earlier answer is right.
    fn replay(&mut self, recording: &Recording) -> Vec<Trial> {
        Vec::from_iter(self.places().filter_map(|place| {
            let recorded = recording.get(&self.id(place))?;
            let (item, mut trial) = self.unanswered(place, self.new_messages(place, true));
            recorded.enter(&item, &mut trial, |reply, trial| self.grade(reply, trial));
            Some(trial)
        }))
    }
}

pub fn parse(reply: &str) -> Option<&'static str> {
    [MATCH, NON_MATCH].into_iter().find(|answer| reply.trim_start().starts_with(answer))
}

/// Returns the log-probability of an answer in any of its spellings.
fn pooled(spellings: &[ChoiceScore]) -> ChoiceScore {
    let top = spellings.iter().map(ChoiceScore::sum).fold(f64::MIN, f64::max);
    let share: f64 = spellings.iter().map(|score| (score.sum() - top).exp()).sum();
    ChoiceScore::new(vec![(top + share.ln()) as f32])
}
