//! The authors' problem files and answer files.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use serde::Deserialize;

use super::problem::{Cell, LAST, Problem};
use super::{NAME, easy_to_hard};
use crate::files::{Mark, Npz};
use crate::{
    Answers, Context, Item, Outcome, Published, Recorded, Recording, Scoring, Source, Trial,
};

pub const ZERO_SHOT: &str = "digit_mat/all_problems.npz";
pub const EASY_TO_HARD: &str = "digit_mat/all_problems_1thru5.npz";

type BySubtype<T> = HashMap<String, Vec<T>>;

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
        easy_to_hard::NAME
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

/// Entry `i` of a subtype is from run `i`. Its problem was not saved, so the authors' marks stand.
pub fn easy_to_hard_marks(path: &Path) -> Result<Answers> {
    let (mut file, shown) = (Npz::open(path)?, path.display());
    let texts: BySubtype<String> = file.get("all_gen_pred")?;
    ensure!(
        is_easy_to_hard(&texts),
        "{shown} is from the zero-shot experiment; pass --task {NAME}"
    );
    let free: BySubtype<Mark> = file.get("all_gen_correct_pred")?;
    let chosen: BySubtype<Mark> = file.get("all_MC_correct_pred")?;
    let runs = (0..texts.values().map(Vec::len).min().unwrap_or(0)).map(|run| {
        let trials = easy_to_hard::subtypes().map(|subtype| {
            let mut trial = Trial::unanswered(&Item {
                task: easy_to_hard::NAME.into(),
                id: easy_to_hard::id(Source::Published, run, subtype),
                condition: subtype.condition(),
                context: Context::Text(String::new()),
                choices: Vec::new(),
                answer: String::new(),
                scoring: Scoring::Mean,
                stop: Vec::new(),
                max_tokens: 0,
            });
            let mark = |marks: &BySubtype<Mark>| Some(marks.get(subtype.name)?.get(run)?.0);
            trial.record_response(texts.get(subtype.name)?[run].clone(), Outcome::of(mark(&free)?));
            trial.choice_correct = Some(mark(&chosen)?);
            trial.flag("marked_by_the_authors");
            Some(trial)
        });
        let trials = trials.collect::<Option<_>>();
        Ok((
            run,
            trials.with_context(|| format!("{shown} lacks marks for run {run}; get it again"))?,
        ))
    });
    Ok(Answers::Graded(runs.collect::<Result<_>>()?))
}

fn is_easy_to_hard(texts: &BySubtype<String>) -> bool {
    texts.contains_key("four_rule_prob0")
}
