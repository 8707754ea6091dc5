//! The UCLA Verbal Analogy Test (Lu, Wu and Holyoak, 2019), as Webb, Holyoak and Lu (2023) ran it.
//! The summary figures are computed from their data.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::NAME;
use super::analogy::{Analogy, Form};
use super::chain::Chain;
use crate::files::{Mark, Npz};
use crate::stats::Proportion;
use crate::{Answers, Episode, Level, Published, Recorded, Recording, Reference, Setup, Source};

const ITEMS: &str = "UCLA_VAT/UCLA_VAT.xlsx";
const RESULTS: &str = "UCLA_VAT/UCLA_VAT_results.npz";

const PARTICIPANTS: usize = 57;

/// Each level's name, its items, people's right answers and standard error, and GPT-3's right
/// answers.
const FIGURES: [(&str, usize, usize, f64, usize); 5] = [
    ("overall", 80, 3848, 0.023163, 74),
    ("synonym", 20, 960, 0.026953, 19),
    ("opposite", 20, 978, 0.020709, 18),
    ("function", 20, 928, 0.022450, 17),
    ("category", 20, 982, 0.028265, 20),
];

/// GPT-3 was run in a growing context only.
pub fn references(level: Option<Level>, growing: bool) -> Vec<Reference> {
    let level = level.map_or("overall", |level| level.name);
    let Some(&(_, items, people, sem, gpt3)) = FIGURES.iter().find(|row| row.0 == level) else {
        return Vec::new();
    };
    let people = Proportion::new(people, items * PARTICIPANTS);
    let gpt3 = growing.then(|| Reference::share("GPT-3", Proportion::new(gpt3, items), None));
    [Reference::share("people", people, Some(sem))].into_iter().chain(gpt3).collect()
}

pub fn people() -> Proportion {
    let (_, items, right, ..) = FIGURES[0];
    Proportion::new(right, items * PARTICIPANTS)
}

pub fn analogies(published: &Published) -> Result<Vec<Analogy>> {
    Form::TwoChoice.read(ITEMS, &published.file(NAME, ITEMS)?, &drop)
}

/// Orders the analogies as GPT-3 was given them.
pub fn in_stored_order(analogies: &[Analogy], published: &Published) -> Result<Vec<Analogy>> {
    in_order(analogies, &mut published.npz(NAME, RESULTS)?, RESULTS)
}

fn in_order(analogies: &[Analogy], results: &mut Npz, name: &str) -> Result<Vec<Analogy>> {
    let order: Vec<usize> = results.get("prob_order")?;
    ensure!(
        order.len() == analogies.len() && (0..order.len()).all(|number| order.contains(&number)),
        "'prob_order' in {name} does not hold each of the {} items once; get the file again",
        analogies.len()
    );
    Ok(order.into_iter().map(|number| analogies[number].clone()).collect())
}

/// The file has a list of marks for each relation, in the order of presentation. With two choices,
/// a mark tells which was chosen.
pub fn answers(path: &Path, setup: &Setup) -> Result<Answers> {
    let (mut results, name) = (Npz::open(path)?, path.display().to_string());
    let presented = in_order(&analogies(setup.published)?, &mut results, &name)?;
    let mut recording = Recording::new();
    for (relation, ..) in &FIGURES[1..] {
        let marks: Vec<Mark> = results.get(relation)?;
        let own = presented.iter().filter(|analogy| analogy.relation.as_deref() == Some(relation));
        for (place, analogy) in own.enumerate() {
            let Mark(right) = marks.get(place).with_context(|| {
                format!("{name} has too few marks for '{relation}'; get the file again")
            })?;
            let chosen = if *right { &analogy.key } else { &analogy.foils[0] };
            recording.insert(Source::Published.id(analogy.number), Recorded::text(chosen));
        }
    }
    let mut chain = Chain::new(NAME, presented, Source::Published, setup.seed);
    Ok(Answers::Graded(vec![(0, chain.replay(&recording))]))
}
