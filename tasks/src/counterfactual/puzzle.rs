//! A problem as a question, and the reading of its answer.

use std::sync::LazyLock;

use regex::Regex;

use super::problem::{self, Set};
use super::tool_loop;
use super::variant::{Variant, Wording};
use crate::letter_strings::CUE;
use crate::letter_strings::alphabet::Alphabet;
use crate::letter_strings::analogy::Analogy;
use crate::letter_strings::key::Key;
use crate::question::Question;
use crate::{Context, Finish, Item, Message, Outcome, Scoring};

pub struct Puzzle {
    pub id: String,
    pub set: Set,
    pub analogy: Analogy,
}

impl Puzzle {
    pub fn question(self, variant: &Variant, alphabet: &Alphabet) -> Question {
        let key = Key::new(&self.analogy, alphabet.size(), |places| alphabet.spell(places));
        let (is_open, wraps) = (variant.wording == Wording::Open, problem::wraps(&self.analogy));
        let offer = if variant.offers_python { tool_loop::OFFER } else { "" };
        let prompt = format!("{offer}{}", self.prompt(variant.wording, alphabet));
        let item = Item {
            task: variant.name.into(),
            id: self.id,
            condition: self.set.condition(),
            context: Context::Chat(vec![Message::user(prompt)]),
            choices: Vec::new(),
            answer: key.answer.clone(),
            aliases: Vec::new(),
            scoring: Scoring::Sum,
            stop: Vec::new(),
            // The authors set no limit. GPT-4's longest chain of thought has 2,910 characters.
            max_tokens: match (variant.offers_python, is_open) {
                (true, _) => 1024,
                (false, true) => 1536,
                (false, false) => 128,
            },
        };
        Question::new(item, move |reply, trial| {
            if wraps {
                trial.flag("wraps");
            }
            if reply.finish == Finish::Length {
                return Outcome::CutOff;
            }
            let span = if is_open { last_list(&reply.text) } else { answer_span(&reply.text) };
            let letters = span.matches(char::is_alphabetic);
            let given = Vec::from_iter(letters).join(" ");
            if given.is_empty() || is_prose(span) {
                return Outcome::Unparsed;
            }
            trial.details.insert("read_as".into(), given.as_str().into());
            key.mark(&given, trial)
        })
    }

    fn prompt(&self, wording: Wording, alphabet: &Alphabet) -> String {
        let Analogy { source, target, .. } = &self.analogy;
        let [a, b, c] =
            [&source.before, &source.after, &target.before].map(|own| alphabet.spell(own));
        let problem = format!("[{a}] [{b}]\n[{c}] [ ? ]");
        // The authors' two prompts have different apostrophes.
        let opening = match wording {
            Wording::Pattern => alphabet.introduction() + CUE,
            _ => format!(
                "Let\u{2019}s solve a puzzle problem involving the following fictional alphabet:\n\n\
                 {alphabet}\n\nHere is the problem:\n\n"
            ),
        };
        let ban = match wording {
            Wording::Open => return opening + &problem,
            Wording::ForbiddingCode => ", and do not use the code interpreter",
            Wording::Pattern | Wording::Puzzle => "",
        };
        format!(
            "{opening}{problem}\n\nPlease only provide the answer. Do not provide any additional \
             explanation{ban}.\n\nAnswer:"
        )
    }
}

/// Returns the text after the last `Answer:` and the last `[`, up to the next `]`. A missing marker
/// removes nothing.
fn answer_span(reply: &str) -> &str {
    let answer = reply.rsplit_once("Answer:").map_or(reply, |(_, rest)| rest);
    let opened = answer.rsplit_once('[').map_or(answer, |(_, rest)| rest);
    opened.split_once(']').map_or(opened, |(inside, _)| inside)
}

/// Returns the last bracketed list of single letters, as prose, Python or LaTeX writes it, or else
/// nothing.
fn last_list(reply: &str) -> &str {
    static LIST: LazyLock<Regex> = LazyLock::new(|| {
        let letter = r#"['"]?[a-z]['"]?"#;
        Regex::new(&format!(r"\[ *{letter}(?:[ ,]+{letter})*[ ,]*\\?\]"))
            .expect("it is well formed")
    });
    LIST.find_iter(reply).last().map_or("", |list| list.as_str())
}

/// Tells whether the span holds words, and more letters than any answer has.
fn is_prose(span: &str) -> bool {
    const LONGEST_STRING: usize = 6;
    let words = span.split(|c: char| !c.is_alphabetic()).map(|word| word.chars().count());
    words.clone().any(|length| length > 1) && words.sum::<usize>() > LONGEST_STRING
}
