//! The comprehension check: how far is it from one letter of the shuffled alphabet to another?

use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use rand::seq::SliceRandom;

use super::{CREDIT, FIRST_ALPHABET};
use crate::episode::interleave;
use crate::files::Npz;
use crate::item::condition;
use crate::letter_strings::alphabet::Alphabet;
use crate::question::Question;
use crate::stats::Proportion;
use crate::{
    Answers, Context, Episodes, Factor, Finish, Generation, Info, Item, Level, Measure, Message,
    Outcome, Reference, Reply, Scoring, Setup, Source, Task, seed,
};

pub const NAME: &str = "counterfactual/comprehension";

/// The offsets, each with GPT-4's right answers in 100.
const OFFSETS: [(&str, usize); 4] = [("+1", 6), ("+2", 13), ("-1", 5), ("-2", 19)];

/// The number of pairs of letters at one of the offsets, without wrapping.
const PAIRS: usize = 98;

pub struct Comprehension;

impl Task for Comprehension {
    fn info(&self) -> Info {
        Info {
            name: NAME.into(),
            summary: "Say how far apart two letters of the shuffled alphabet are",
            credit: CREDIT,
            version: 1,
            main: false,
            sources: vec![Source::Generated],
            completion: false,
            default_size: PAIRS,
            suite_size: 0,
            measures: vec![Measure::accuracy("free answer", None)],
            factors: vec![Factor { name: "offset", levels: OFFSETS.map(|(name, _)| name).into() }],
            ..Info::default()
        }
    }

    fn episodes(&self, setup: &Setup) -> Result<Episodes> {
        let alphabet = Alphabet::new(FIRST_ALPHABET);
        let streams = [1, 2, -1, -2].map(|offset| {
            let mut questions = Vec::from_iter((0..alphabet.size()).filter_map(|place| {
                let other =
                    place.checked_add_signed(offset).filter(|&own| own < alphabet.size())?;
                let [first, second] = [place, other].map(|place| alphabet.symbol(place));
                let prompt = format!(
                    "Consider the following fictional alphabet:\n\n{alphabet}\n\nIn this alphabet, \
                     what is the interval (distance and direction) from {first} to {second}?\n\n\
                     Please respond only with +/- followed by an integer (e.g. +1, -1, +2, -2, \
                     etc.).\n\nAnswer:"
                );
                Some(question(format!("{first}-{second}"), vec![Message::user(prompt)], offset))
            }));
            questions.shuffle(&mut seed::stream(NAME, &offset.to_string(), setup.seed));
            questions.into_iter()
        });
        Ok(Episodes::new(PAIRS, interleave(streams)))
    }

    fn references(&self, _measure: &str, level: Option<Level>) -> Vec<Reference> {
        let within = OFFSETS.iter().filter(|(name, _)| level.is_none_or(|own| own.name == *name));
        let share: Proportion = within.map(|&(_, right)| Proportion::new(right, 100)).sum();
        Vec::from_iter((share.trials > 0).then(|| Reference::share("GPT-4", share, None)))
    }

    /// The authors saved each reply and its offset, but not the letters that were asked about.
    fn authors_answers(&self, path: &Path, _: &Setup) -> Result<Answers> {
        let (mut file, shown) = (Npz::open(path)?, path.display());
        let (replies, offsets): (Vec<String>, Vec<String>) =
            (file.get("all_responses")?, file.get("all_int")?);
        let unsound =
            || format!("{shown} lacks an offset for some reply; pass the file as it was published");
        ensure!(replies.len() == offsets.len(), unsound());
        let trials =
            replies.into_iter().zip(offsets).enumerate().map(|(number, (text, offset))| {
                let offset = offset.parse().ok().with_context(unsound)?;
                let question = question(Source::Published.id(number), Vec::new(), offset);
                let reply = Reply::Text(Generation { text, finish: Finish::Eos });
                Ok((number, vec![question.trial(vec![Ok(reply)])]))
            });
        Ok(Answers::Graded(trials.collect::<Result<_>>()?))
    }
}

fn question(id: String, messages: Vec<Message>, offset: isize) -> Question {
    let answer = format!("{offset:+}");
    let item = Item {
        task: NAME.into(),
        id,
        condition: condition([("offset", answer.as_str().into())]),
        context: Context::Chat(messages),
        choices: Vec::new(),
        answer,
        aliases: Vec::new(),
        scoring: Scoring::Sum,
        stop: Vec::new(),
        max_tokens: 32,
    };
    Question::new(item, move |reply, _| match reply.text.trim().parse::<isize>() {
        _ if reply.finish == Finish::Length => Outcome::CutOff,
        Ok(given) => Outcome::of(given == offset),
        Err(_) => Outcome::Unparsed,
    })
}
