//! Digit Matrices (Webb, Holyoak and Lu, 2023): complete a 3 x 3 grid of digits, first freely and
//! then among eight choices that the model never sees.

mod analyses;
mod authors;
mod balanced;
mod charts;
mod distractors;
mod easy_to_hard;
mod figures;
mod logic;
mod problem;
mod puzzle;
mod subtype;
#[cfg(test)]
mod tests;
mod transformation;

use std::path::Path;

use anyhow::Result;

use self::problem::{CHOICES, Problem, SYMBOLS};
use self::puzzle::Puzzle;
use self::subtype::{SUBTYPES, Subtype};
use crate::chart::{Chart, Cohort};
use crate::episode::interleave;
use crate::question::Question;
use crate::{
    AnalysisInput, Answers, Episodes, Factor, Findings, Info, Level, Measure, Reference, Setup,
    Source, Task, seed,
};

const NAME: &str = "digit-matrices";
const EASY_TO_HARD_NAME: &str = "digit-matrices/easy-to-hard";

/// The letter strings and the verbal analogies are from the same paper.
pub const CREDIT: &str =
    "Webb, Holyoak and Lu (2023), Emergent analogical reasoning in large language models";

/// The paper's number of problems, where a subtype has so many.
const PER_SUBTYPE: usize = 40;

pub fn tasks() -> Vec<Box<dyn Task>> {
    vec![
        Box::new(ZeroShot::Paper),
        Box::new(easy_to_hard::EasyToHard),
        Box::new(ZeroShot::Balanced),
        Box::new(ZeroShot::Symbols),
        Box::new(ZeroShot::MovedBlank),
    ]
}

/// The variants that ask each problem in an empty context.
#[derive(Clone, Copy, PartialEq)]
enum ZeroShot {
    Paper,
    Balanced,
    Symbols,
    MovedBlank,
}

impl Task for ZeroShot {
    fn info(&self) -> Info {
        let summary = match self {
            Self::Paper => "Complete a 3 x 3 grid of digits, in the manner of Raven's matrices",
            Self::Balanced => "With choices that give nothing away by themselves",
            Self::Symbols => "With other symbols for the digits, paired with the original",
            Self::MovedBlank => "With another cell hidden, paired with the original",
        };
        let info = info(self.name(), summary, self.subtypes());
        Info {
            main: *self == Self::Paper,
            sources: if *self == Self::Balanced { vec![Source::Generated] } else { info.sources },
            default_size: self.size(PER_SUBTYPE),
            suite_size: if *self == Self::Paper { self.size(20) } else { 0 },
            ..info
        }
    }

    fn episodes(&self, setup: &Setup) -> Result<Episodes> {
        let (variant, seed, source) = (*self, setup.seed, setup.source);
        let mut published = (source == Source::Published)
            .then(|| authors::problems(setup.published, authors::ZERO_SHOT))
            .transpose()?;
        let streams = self.subtypes().map(|subtype| {
            let problems: Box<dyn Iterator<Item = Problem> + Send> = match &mut published {
                Some(sets) => Box::new(sets.remove(subtype.name).unwrap_or_default().into_iter()),
                None => subtype.problems(seed::stream(NAME, subtype.name, seed)),
            };
            problems.enumerate().map(move |(number, problem)| Puzzle {
                subtype,
                id: source.id(format!("{}-{number}", subtype.name)),
                problem,
            })
        });
        let puzzles = interleave(mixed(streams.collect()));
        let questions = puzzles.map(move |puzzle| variant.question(puzzle, seed));
        Ok(Episodes::new(self.size(PER_SUBTYPE), questions))
    }

    fn references(&self, measure: &str, level: Option<Level>) -> Vec<Reference> {
        match self {
            Self::Paper => figures::ZERO_SHOT.references(measure, level),
            _ => Vec::new(),
        }
    }

    fn analyse(&self, input: &AnalysisInput, findings: &mut Findings) {
        if *self == Self::Paper {
            analyses::against_the_papers_people(&figures::ZERO_SHOT, input.trials, findings);
        }
        analyses::within_groups(*self == Self::Paper, input.trials, findings);
    }

    fn level_name(&self, level: Level) -> Option<String> {
        charts::level_name(level)
    }

    fn charts(&self, cohort: &Cohort) -> Vec<Chart> {
        charts::all(cohort, &figures::ZERO_SHOT)
    }

    fn authors_answers(&self, path: &Path, setup: &Setup) -> Result<Answers> {
        anyhow::ensure!(
            *self == Self::Paper,
            "the authors did not run {}; pass --task {NAME}",
            self.name()
        );
        authors::zero_shot_answers(path, setup.published)
    }
}

impl ZeroShot {
    fn name(self) -> &'static str {
        match self {
            Self::Paper => NAME,
            Self::Balanced => "digit-matrices/balanced",
            Self::Symbols => "digit-matrices/symbols",
            Self::MovedBlank => "digit-matrices/moved-blank",
        }
    }

    fn subtypes(self) -> impl Iterator<Item = &'static Subtype> + Clone {
        SUBTYPES.iter().filter_map(move |subtype| match self {
            // Symbols have no order to progress in.
            Self::Symbols if subtype.has_progression() => None,
            Self::Balanced => Some(subtype.with_a_key_that_varies()),
            _ => Some(subtype),
        })
    }

    fn size(self, per_subtype: usize) -> usize {
        self.subtypes().map(|subtype| subtype.at_most(per_subtype)).sum()
    }

    fn question(self, mut puzzle: Puzzle, seed: u64) -> Question {
        let random = &mut seed::stream(self.name(), &puzzle.id, seed);
        let original = puzzle.clone();
        match self {
            Self::Paper => return puzzle.question(NAME, ""),
            Self::Balanced => {
                puzzle.problem.choices = balanced::choices(puzzle.subtype, &puzzle.problem, random);
                return puzzle.question(self.name(), "");
            }
            Self::Symbols => puzzle.problem.alphabet = SYMBOLS,
            Self::MovedBlank => puzzle.subtype.move_blank(&mut puzzle.problem, random),
        }
        puzzle.question(self.name(), "").paired_with(original.question(NAME, ""))
    }
}

/// Returns what the variants have in common.
fn info(
    name: &str,
    summary: &'static str,
    subtypes: impl Iterator<Item = &'static Subtype> + Clone,
) -> Info {
    let mut problem_types = Vec::from_iter(subtypes.clone().map(Subtype::problem_type));
    problem_types.dedup();
    Info {
        name: name.into(),
        summary,
        credit: CREDIT,
        version: 1,
        main: false,
        sources: vec![Source::Generated, Source::Published],
        completion: true,
        default_size: 0,
        suite_size: 0,
        measures: vec![
            Measure::accuracy("free answer", None),
            Measure::choice_accuracy("8-way choice", Some(1.0 / CHOICES as f64)),
        ],
        factors: vec![
            Factor { name: "problem_type", levels: problem_types },
            Factor { name: "subtype", levels: subtypes.map(|subtype| subtype.name).collect() },
        ],
        ..Info::default()
    }
}

/// Returns an order of the subtypes whose first few hold every problem type.
fn mixed<T>(subtypes: Vec<T>) -> Vec<T> {
    let count = subtypes.len();
    // The stride must share no factor with the count, which is 32 or 21.
    let stride = if count.is_multiple_of(3) { 5 } else { 9 };
    let mut left = Vec::from_iter(subtypes.into_iter().map(Some));
    (0..count).filter_map(|turn| left[turn * stride % count].take()).collect()
}
