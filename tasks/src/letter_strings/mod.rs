//! Letter-string analogies (Webb, Holyoak and Lu, 2023): see how one string changes, and change
//! another in the same way. The counterfactual study builds on the public modules.

pub mod alphabet;
pub mod analogy;
pub mod analyses;
pub mod authors;
pub mod charts;
mod figures;
pub mod key;
mod problem;
mod puzzle;
#[cfg(test)]
mod tests;

use std::path::Path;

use anyhow::{Context, Result};

use self::problem::{Problem, Set};
use self::puzzle::Puzzle;
use crate::chart::{Chart, Cohort};
use crate::digit_matrices::CREDIT;
use crate::episode::interleave;
use crate::{
    AnalysisInput, Answers, Episodes, Factor, Findings, Info, Level, Reference, Setup, Source,
    Task, seed,
};

const NAME: &str = "letter-strings";

pub const CUE: &str = "Let's try to complete the pattern:\n\n";

/// The number of problems in a set, which is as many as GPT-3 was given.
const PER_SET: usize = 50;

pub fn tasks() -> Vec<Box<dyn Task>> {
    use Variant::*;
    [Standard, NoPrompt, Sentence, Greek, Symbols].map(|variant| Box::new(variant) as _).into()
}

#[derive(Clone, Copy, PartialEq)]
enum Variant {
    Standard,
    NoPrompt,
    Sentence,
    Greek,
    Symbols,
}

/// Each problem with its set and its number there.
type Problems = Box<dyn Iterator<Item = (Set, usize, Problem)> + Send>;

impl Task for Variant {
    fn info(&self) -> Info {
        let factor = |name| Factor {
            name,
            levels: figures::rows(name).map(|row| row.level.as_str()).collect(),
        };
        let transformations = analogy::Transformation::ALL.map(|own| own.name()).into();
        Info {
            name: self.name().into(),
            summary: match self {
                Self::Standard => "Change a string of letters as another was changed",
                Self::NoPrompt => "Without the opening cue",
                Self::Sentence => "Asked as a sentence",
                Self::Greek => "In Greek letters, paired with the original",
                Self::Symbols => "In an alphabet of symbols, paired with the original",
            },
            credit: CREDIT,
            version: 1,
            main: *self == Self::Standard,
            sources: vec![Source::Generated, Source::Published],
            completion: true,
            default_size: self.size(PER_SET),
            suite_size: if *self == Self::Standard { self.size(10) } else { 0 },
            measures: key::measures(),
            factors: vec![
                factor("generalizations"),
                factor("targets"),
                Factor { name: "transformation", levels: transformations },
                factor("set"),
                factor("subtype"),
            ],
            ..Info::default()
        }
    }

    fn episodes(&self, setup: &Setup) -> Result<Episodes> {
        let (variant, source) = (*self, setup.source);
        let problems = match source {
            Source::Published => self.published(setup)?,
            _ => self.generated(setup.seed),
        };
        let questions = problems.map(move |(set, number, problem)| {
            let puzzle = Puzzle { id: source.id(format!("{}-{number}", set.name())), set, problem };
            let question = puzzle.question(variant);
            if variant.is_respelled() {
                question.paired_with(puzzle.question(Self::Standard))
            } else {
                question
            }
        });
        Ok(Episodes::new(self.size(PER_SET), questions))
    }

    fn references(&self, measure: &str, level: Option<Level>) -> Vec<Reference> {
        if measure == "accuracy" { figures::references(*self, level) } else { Vec::new() }
    }

    fn analyse(&self, input: &AnalysisInput, findings: &mut Findings) {
        analyses::analyse(!self.is_respelled(), input.trials, findings);
        key::note_other_rules(input.trials, findings);
        if *self == Self::Sentence {
            findings.note("The prompt ends in a space, as in the authors' code, so the score depends on the tokenizer.");
        }
    }

    fn level_name(&self, level: Level) -> Option<String> {
        charts::level_name(level)
    }

    fn charts(&self, cohort: &Cohort) -> Vec<Chart> {
        charts::all(cohort)
    }

    fn authors_answers(&self, path: &Path, _: &Setup) -> Result<Answers> {
        authors::answers(*self, path)
    }
}

impl Variant {
    fn name(self) -> &'static str {
        match self {
            Self::Standard => NAME,
            Self::NoPrompt => "letter-strings/no-prompt",
            Self::Sentence => "letter-strings/sentence",
            Self::Greek => "letter-strings/greek",
            Self::Symbols => "letter-strings/symbols",
        }
    }

    fn is_respelled(self) -> bool {
        matches!(self, Self::Greek | Self::Symbols)
    }

    /// A real-world target has no letters to respell.
    fn sets(self) -> impl Iterator<Item = Set> {
        let asked = move |set: &Set| !(self.is_respelled() && matches!(set, Set::RealWorld(_)));
        Set::mixed().into_iter().filter(asked)
    }

    fn size(self, per_set: usize) -> usize {
        self.sets().count() * per_set
    }

    fn generated(self, seed: u64) -> Problems {
        let size = self.alphabet().size();
        let sets = self.sets().map(|set| (set, seed::stream(NAME, &set.name(), seed)));
        Box::new(analogy::distinct(sets.collect(), move |set, random| set.draw(size, random)))
    }

    /// Returns the published problems that the alphabet can spell: Greek has nothing for `y` and
    /// `z`.
    fn published(self, setup: &Setup) -> Result<Problems> {
        let (mut stored, size) = (authors::stored(setup.published)?, self.alphabet().size());
        let streams = self.sets().map(|set| {
            let problems = stored.remove(&set.name()).context("a published set is missing")?;
            let numbered = problems.problems()?.into_iter().enumerate();
            Ok(numbered
                .filter(move |(_, problem)| problem.analogy.places().all(|place| place < size))
                .map(move |(number, problem)| (set, number, problem)))
        });
        Ok(Box::new(interleave(streams.collect::<Result<Vec<_>>>()?)))
    }
}
