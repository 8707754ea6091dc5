//! The conditions in which the problems are asked.

use super::figures::{self, Scores};
use super::problem::Set;
use super::{FIRST_ALPHABET, NAME, SECOND_ALPHABET};
use crate::letter_strings::alphabet::{Alphabet, LATIN};
use crate::seed;

#[derive(Clone, Copy)]
pub struct Variant {
    pub name: &'static str,
    pub summary: &'static str,
    pub letters: Letters,
    pub wording: Wording,
    pub offers_python: bool,
    /// The published runs in this condition. The first is the one to test against.
    pub models: &'static [Scores],
    /// The variants that the authors set this one against.
    pub baselines: &'static [&'static str],
}

#[derive(Clone, Copy)]
pub enum Letters {
    First,
    Second,
    /// Each seed gives its own shuffle.
    Fresh,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Wording {
    /// The paper's prompt asks to complete the pattern, and to give only the answer.
    Pattern,
    /// The later rerun's prompt asks to solve a puzzle, and to give only the answer.
    Puzzle,
    /// The prompt asks to solve a puzzle, at any length.
    Open,
    /// The prompt is that of `Puzzle`, and forbids the interpreter.
    ForbiddingCode,
}

pub const ANSWER_ONLY: Variant = Variant {
    name: NAME,
    summary: "Letter-string analogies in a shuffled alphabet",
    letters: Letters::First,
    wording: Wording::Pattern,
    offers_python: false,
    models: &[figures::ANSWER_ONLY, figures::OLDER_ENGINE],
    baselines: &[],
};

const OTHER_ALPHABET: Variant = Variant {
    name: "counterfactual/second-alphabet",
    summary: "In the authors' second alphabet",
    letters: Letters::Second,
    models: &[],
    baselines: &[NAME],
    ..ANSWER_ONLY
};

const FRESH_ALPHABET: Variant = Variant {
    name: "counterfactual/fresh-alphabet",
    summary: "In an alphabet shuffled by the seed",
    letters: Letters::Fresh,
    ..OTHER_ALPHABET
};

pub const PUZZLE_PROMPT: Variant = Variant {
    name: "counterfactual/puzzle-prompt",
    summary: "With the prompt of the authors' later rerun",
    wording: Wording::Puzzle,
    models: &[figures::PUZZLE_PROMPT],
    baselines: &[NAME],
    ..ANSWER_ONLY
};

pub const CHAIN_OF_THOUGHT: Variant = Variant {
    name: "counterfactual/chain-of-thought",
    summary: "Free to reason before it answers",
    wording: Wording::Open,
    models: &[figures::CHAIN_OF_THOUGHT],
    baselines: &[PUZZLE_PROMPT.name, CODE.name],
    ..ANSWER_ONLY
};

pub const CODE: Variant = Variant {
    name: "counterfactual/code-execution",
    summary: "Free to write Python, which is run for it",
    wording: Wording::Open,
    offers_python: true,
    models: &[figures::CODE, figures::CODE_RERUN],
    ..ANSWER_ONLY
};

pub const CODE_SECOND_ALPHABET: Variant = Variant {
    name: "counterfactual/code-second-alphabet",
    summary: "With Python, in the authors' second alphabet",
    letters: Letters::Second,
    models: &[figures::CODE_SECOND_ALPHABET],
    baselines: &[CODE.name],
    ..CODE
};

pub const CODE_CONTROL: Variant = Variant {
    name: "counterfactual/code-control",
    summary: "Offered Python, but told not to use it",
    wording: Wording::ForbiddingCode,
    models: &[figures::CODE_CONTROL],
    baselines: &[PUZZLE_PROMPT.name],
    ..CODE
};

pub const VARIANTS: [Variant; 8] = [
    ANSWER_ONLY,
    OTHER_ALPHABET,
    FRESH_ALPHABET,
    PUZZLE_PROMPT,
    CHAIN_OF_THOUGHT,
    CODE,
    CODE_SECOND_ALPHABET,
    CODE_CONTROL,
];

impl Variant {
    /// Returns the number of problems that GPT-4 was given.
    pub fn default_size(&self) -> usize {
        Set::all().count() * if self.wording == Wording::Open { 10 } else { 50 }
    }
}

impl Letters {
    pub fn alphabet(self, seed: u64) -> Alphabet {
        match self {
            Self::First => Alphabet::new(FIRST_ALPHABET),
            Self::Second => Alphabet::new(SECOND_ALPHABET),
            Self::Fresh => Alphabet::new(LATIN).shuffled(&mut seed::stream(NAME, "alphabet", seed)),
        }
    }
}
