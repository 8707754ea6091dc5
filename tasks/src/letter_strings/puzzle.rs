//! A problem as a question, in one of the paper's formats, and the grading of its answer.

use super::alphabet::{Alphabet, LATIN};
use super::key::Key;
use super::problem::{CONCEPTS, Problem, Set};
use super::{CUE, Variant};
use crate::question::Question;
use crate::{Context, Finish, Generation, Item, Outcome, Scoring, Trial};

const GREEK: &str = "α β γ δ ε ζ η θ ι κ λ μ ν ξ ο π ρ σ τ υ φ χ ψ ω";

/// No symbol is a bracket, a digit or the filler, and the order is not that of any character set.
const SYMBOLS: &str = "* @ % ! ^ # ~ $ = + & ? < / : § > £ | ; ¥ - ± _ € ¶";

pub struct Puzzle {
    pub id: String,
    pub set: Set,
    pub problem: Problem,
}

impl Variant {
    pub(super) fn alphabet(self) -> Alphabet {
        Alphabet::new(match self {
            Self::Greek => GREEK,
            Self::Symbols => SYMBOLS,
            _ => LATIN,
        })
    }
}

impl Puzzle {
    pub(super) fn question(&self, variant: Variant) -> Question {
        let (problem, letters) = (&self.problem, variant.alphabet());
        let spell_target = |places: &[usize]| problem.spell_target(places, &letters);
        let (source, c) = (&problem.analogy.source, spell_target(&problem.analogy.target.before));
        let [a, b] = [&source.before, &source.after].map(|places| letters.spell(places));
        let brackets = format!("[{a}] [{b}]\n[{c}] [");
        let prompt = match variant {
            Variant::Standard | Variant::Greek => format!("{CUE}{brackets}"),
            Variant::Symbols => format!("{}{CUE}{brackets}", letters.introduction()),
            Variant::NoPrompt => brackets,
            Variant::Sentence => format!("{CUE}If {a} changes to {b}, then {c} should change to "),
        };
        // GPT-3 often put a sentence's answer on a new line.
        let stop: &[&str] = if variant == Variant::Sentence { &["."] } else { &["]", "\n"] };
        let key =
            Key::new(&problem.analogy, problem.target_alphabet(&letters).size(), spell_target);
        let item = Item {
            task: variant.name().into(),
            id: self.id.clone(),
            condition: problem.condition(self.set),
            context: Context::Text(prompt),
            choices: Vec::new(),
            answer: key.answer.clone(),
            aliases: Vec::new(),
            scoring: Scoring::Sum,
            stop: stop.iter().map(|&stop| stop.into()).collect(),
            // The paper's 40 is too few where digits, or a letter's bytes, are tokens of their own.
            max_tokens: if variant.is_respelled() { 128 } else { 64 },
        };
        Question::new(item, move |reply, trial| grade(&key, reply, trial))
    }
}

fn grade(key: &Key, Generation { text, finish }: &Generation, trial: &mut Trial) -> Outcome {
    let items = Vec::from_iter(text.split_whitespace());
    if *finish == Finish::Length {
        Outcome::CutOff
    } else if items.is_empty() || !items.iter().all(|item| could_be_an_item(item)) {
        Outcome::Unparsed
    } else {
        key.mark(&items.join(" "), trial)
    }
}

fn could_be_an_item(text: &str) -> bool {
    text.chars().count() == 1
        || text.parse::<i64>().is_ok()
        || CONCEPTS.iter().any(|concept| concept.split(' ').any(|word| word == text))
}
