//! The easy-to-hard experiment: 42 problems in one growing context, which keeps the model's choices.

use std::collections::VecDeque;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use rand::seq::IndexedRandom;

use super::authors::{self, BySubtype, is_easy_to_hard};
use super::puzzle::Puzzle;
use super::subtype::{LONG_SUBTYPES, SUBTYPES, Subtype};
use super::{analyses, charts, figures};
use crate::chart::{Chart, Cohort};
use crate::files::{Mark, Npz};
use crate::question::Question;
use crate::{
    AnalysisInput, Answer, Answers, Context, Episode, Episodes, Failure, Findings, Info, Item,
    Level, Outcome, Recording, Reference, Scoring, Setup, Source, Step, Task, Trial, seed,
};

const NAME: &str = super::EASY_TO_HARD_NAME;

const RUNS: usize = 20;

/// The solved grid that opens the context, as in the authors' code.
const OPENING: &str = "[1] [1] [1]\n[2] [2] [2]\n[3] [3] [3]\n\n";

pub struct EasyToHard;

pub fn subtypes() -> impl Iterator<Item = &'static Subtype> + Clone {
    SUBTYPES.iter().filter(|subtype| subtype.rule_count().is_some()).chain(&LONG_SUBTYPES)
}

pub fn id(source: Source, run: usize, subtype: &Subtype) -> String {
    source.id(format!("run{run}-{}", subtype.name))
}

impl Task for EasyToHard {
    fn info(&self) -> Info {
        let summary = "Runs of 42 problems, from one rule to five, in a growing context";
        Info { default_size: RUNS, ..super::info(NAME, summary, subtypes()) }
    }

    fn episodes(&self, setup: &Setup) -> Result<Episodes> {
        let Setup { seed, source, .. } = *setup;
        let published = (source == Source::Published)
            .then(|| authors::problems(setup.published, authors::EASY_TO_HARD))
            .transpose()?;
        let runs = (0..).map(move |run| {
            let puzzles = subtypes().filter_map(|subtype| {
                let id = id(source, run, subtype);
                let mut random = seed::stream(NAME, &id, seed);
                let problem = match &published {
                    Some(sets) => sets.get(subtype.name)?.choose(&mut random)?.clone(),
                    None => subtype.problems(random).next()?,
                };
                Some(Puzzle { subtype, id, problem })
            });
            Run {
                puzzles: puzzles.collect(),
                blocks: [OPENING.into()].into(),
                dropped: 0,
                trials: Vec::new(),
            }
        });
        Ok(Episodes::new(RUNS, runs))
    }

    fn references(&self, measure: &str, level: Option<Level>) -> Vec<Reference> {
        figures::EASY_TO_HARD.references(measure, level)
    }

    fn analyse(&self, input: &AnalysisInput, findings: &mut Findings) {
        analyses::against_the_papers_people(&figures::EASY_TO_HARD, input.trials, findings);
        analyses::order_by_type(input, findings);
    }

    fn level_name(&self, level: Level) -> Option<String> {
        charts::level_name(level)
    }

    fn charts(&self, cohort: &Cohort) -> Vec<Chart> {
        charts::all(cohort, &figures::EASY_TO_HARD)
    }

    fn authors_answers(&self, path: &Path, _: &Setup) -> Result<Answers> {
        authors_marks(path)
    }
}

#[derive(Clone)]
struct Run {
    puzzles: Vec<Puzzle>,
    /// The solved grids in the context, the oldest first.
    blocks: VecDeque<String>,
    /// The number of grids that have been dropped from the front of the context.
    dropped: usize,
    trials: Vec<Trial>,
}

impl Run {
    fn question(&self) -> Option<Question> {
        let puzzle = self.puzzles.get(self.trials.len())?.clone();
        Some(puzzle.question(NAME, &String::from_iter(self.blocks.iter().map(String::as_str))))
    }

    /// The grid stays with the model's choice in it, or, failing that, its free answer.
    fn keep(&mut self, mut trial: Trial) {
        let puzzle = &self.puzzles[self.trials.len()];
        let problem = &puzzle.problem;
        let chosen = trial.chosen.map(|index| problem.choices[index].clone());
        if let Some(cell) = chosen.or_else(|| problem.parse(trial.response.as_ref()?)) {
            self.blocks.push_back(format!("{}{}\n\n", problem.prompt(), puzzle.closed(&cell)));
        }
        if self.dropped > 0 {
            trial.flag("context_shortened");
        }
        self.trials.push(trial);
    }
}

impl Episode for Run {
    fn items(&self) -> Vec<Item> {
        let (mut run, mut items) = (self.clone(), Vec::new());
        while let Some(Question { item, .. }) = run.question() {
            let mut trial = Trial::unanswered(&item);
            trial.record_pick(&item, &item.answer);
            run.keep(trial);
            items.push(item);
        }
        items
    }

    fn trials_graded(&self) -> usize {
        self.trials.len()
    }

    fn advance(&mut self, answers: Vec<Answer>) -> Step {
        let too_long = answers.iter().any(|answer| matches!(answer, Err(Failure::TooLong(_))));
        if too_long && self.blocks.pop_front().is_some() {
            self.dropped += 1;
        } else if let Some(question) = self.question().filter(|_| !answers.is_empty()) {
            self.keep(question.trial(answers));
        }
        match self.question() {
            Some(question) => Step::Ask(question.requests()),
            None => Step::Done(std::mem::take(&mut self.trials)),
        }
    }

    /// What the recorded model had in its context is not known, so each trial shows its own grid.
    fn replay(&mut self, recording: &Recording) -> Vec<Trial> {
        let questions = self.puzzles.drain(..).map(|puzzle| puzzle.question(NAME, ""));
        questions.filter_map(|question| question.recorded_trial(recording)).collect()
    }
}

/// Entry `i` of a subtype is from run `i`. Its problem was not saved, so the authors' marks stand.
fn authors_marks(path: &Path) -> Result<Answers> {
    let (mut file, shown) = (Npz::open(path)?, path.display());
    let texts: BySubtype<String> = file.get("all_gen_pred")?;
    ensure!(
        is_easy_to_hard(&texts),
        "{shown} is from the zero-shot experiment; pass --task {}",
        super::NAME
    );
    let free: BySubtype<Mark> = file.get("all_gen_correct_pred")?;
    let chosen: BySubtype<Mark> = file.get("all_MC_correct_pred")?;
    let runs = (0..texts.values().map(Vec::len).min().unwrap_or(0)).map(|run| {
        let trials = subtypes().map(|subtype| {
            let mut trial = Trial::unanswered(&Item {
                task: NAME.into(),
                id: id(Source::Published, run, subtype),
                condition: subtype.condition(),
                context: Context::Text(String::new()),
                choices: Vec::new(),
                answer: String::new(),
                aliases: Vec::new(),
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
