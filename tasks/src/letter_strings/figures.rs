//! Counts from the data of Webb, Holyoak and Lu (2023), Nature Human Behaviour,
//! doi:10.1038/s41562-023-01659-w, for 57 people and GPT-3 (`text-davinci-003`).

use std::sync::LazyLock;

use serde::Deserialize;

use super::Variant;
use crate::stats::Proportion;
use crate::{Level, Reference};

#[derive(Deserialize)]
pub struct Row {
    factor: String,
    pub level: String,
    people_trials: usize,
    people_right: usize,
    people_sem: Option<f64>,
    gpt3_trials: usize,
    gpt3_standard: usize,
    gpt3_no_prompt: usize,
    gpt3_sentence: usize,
}

static ROWS: LazyLock<Vec<Row>> = LazyLock::new(|| {
    let rows = csv::Reader::from_reader(&include_bytes!("figures.csv")[..]).into_deserialize();
    rows.collect::<Result<_, _>>().expect("the table is part of the program")
});

/// Returns a factor's levels, in the paper's order.
pub fn rows(factor: &str) -> impl Iterator<Item = &'static Row> {
    ROWS.iter().filter(move |row| row.factor == factor)
}

impl Row {
    pub fn people(&self) -> Proportion {
        Proportion::new(self.people_right, self.people_trials)
    }
}

/// A subtype that one side never met has no figure for that side.
pub(super) fn references(variant: Variant, level: Option<Level>) -> Vec<Reference> {
    let Level { factor, name } = level.unwrap_or(Level { factor: "all", name: "all" });
    let Some(row) = rows(factor).find(|row| row.level == name) else { return Vec::new() };
    let gpt3 = match variant {
        Variant::Standard => row.gpt3_standard,
        Variant::NoPrompt => row.gpt3_no_prompt,
        Variant::Sentence => row.gpt3_sentence,
        Variant::Greek | Variant::Symbols => return Vec::new(),
    };
    let both = [
        Reference::share("people", row.people(), row.people_sem),
        Reference::share("GPT-3", Proportion::new(gpt3, row.gpt3_trials), None),
    ];
    both.into_iter().filter(|reference| reference.n > 0).collect()
}
