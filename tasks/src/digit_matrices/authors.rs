//! The authors' problem files and answer files.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::problem::{Cell, LAST, Problem};
use super::{EASY_TO_HARD_NAME, NAME};
use crate::files::Npz;
use crate::{Answers, Published, Recorded, Recording, Source};

pub const ZERO_SHOT: &str = "digit_mat/all_problems.npz";
pub const EASY_TO_HARD: &str = "digit_mat/all_problems_1thru5.npz";

pub type BySubtype<T> = HashMap<String, Vec<T>>;

pub fn problems(published: &Published, file: &str) -> Result<BySubtype<Problem>> {
    #[derive(Deserialize)]
    struct Set {
        prob: Vec<Vec<Vec<Cell>>>,
        answer_choices: Vec<Vec<Cell>>,
        correct_ind: Vec<usize>,
    }
    let sets: HashMap<String, Set> = published.npz(NAME, file)?.get("all_problems")?;
    Ok(BySubtype::from_iter(sets.into_iter().map(|(subtype, set)| {
        let problems = set.prob.iter().zip(set.answer_choices).zip(set.correct_ind);
        let problems = problems.map(|((rows, choices), key)| {
            // A permuted key is in another order among the choices than in the grid.
            let mut grid = rows.concat();
            grid[LAST].clone_from(&choices[key]);
            Problem::new(grid, choices)
        });
        (subtype, problems.collect())
    })))
}

/// Entry `i` of a subtype answers its problem `i`.
pub fn zero_shot_answers(path: &Path, published: &Published) -> Result<Answers> {
    let mut file = Npz::open(path)?;
    let texts: BySubtype<String> = file.get("all_gen_pred")?;
    ensure!(
        !is_easy_to_hard(&texts),
        "{} is from the easy-to-hard experiment; pass --task {}",
        path.display(),
        EASY_TO_HARD_NAME
    );
    let (picks, problems) =
        (file.get::<BySubtype<usize>>("all_MC_pred")?, problems(published, ZERO_SHOT)?);
    let mut recording = Recording::new();
    for (subtype, texts) in texts {
        for (number, text) in texts.into_iter().enumerate() {
            let choice = || {
                let problem = problems.get(&subtype)?.get(number)?;
                let choice = problem.choices.get(*picks.get(&subtype)?.get(number)?)?;
                Some(format!("{}]", problem.spell(choice)))
            };
            let id = Source::Published.id(format!("{subtype}-{number}"));
            recording.insert(id, Recorded { choice: choice(), ..Recorded::text(text) });
        }
    }
    Ok(Answers::Replies(recording))
}

pub fn is_easy_to_hard(texts: &BySubtype<String>) -> bool {
    texts.contains_key("four_rule_prob0")
}
