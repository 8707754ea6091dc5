//! Counterfactual letter-string analogies (Webb, Holyoak and Lu, 2024): the same problems over a
//! shuffled alphabet, which no model can have learned.

mod analyses;
mod authors;
mod charts;
mod comprehension;
mod figures;
mod problem;
mod puzzle;
#[cfg(test)]
mod tests;
mod tool_loop;
mod variant;

use std::path::Path;

use anyhow::Result;

use self::problem::Set;
use self::puzzle::Puzzle;
use self::tool_loop::ToolLoop;
use self::variant::{VARIANTS, Variant};
use crate::chart::{Chart, Cohort};
use crate::episode::interleave;
use crate::letter_strings::analogy::{self, Analogy, Transformation};
use crate::letter_strings::key;
use crate::{
    AnalysisInput, Answers, Episodes, Factor, Findings, Info, Level, Measure, Reference, Setup,
    Source, Task, seed,
};

const NAME: &str = "counterfactual";

const CREDIT: &str = "Webb, Holyoak and Lu (2024), Evidence from counterfactual tasks supports emergent \
                      analogical reasoning in large language models";

/// The shuffled alphabet of Hodel and West.
const FIRST_ALPHABET: &str = "x y l k w b f z t n j r q a h v g m u o p d i c s e";
const SECOND_ALPHABET: &str = "n h v b o p y z t m r w x f i q d j l c a s k g e u";

pub fn tasks() -> Vec<Box<dyn Task>> {
    let mut tasks = Vec::from(VARIANTS.map(|variant| Box::new(variant) as Box<dyn Task>));
    tasks.push(Box::new(comprehension::Comprehension));
    tasks
}

/// Each problem with its set and its number there.
type Problems = Box<dyn Iterator<Item = (Set, usize, Analogy)> + Send>;

impl Task for Variant {
    fn info(&self) -> Info {
        let transformations = Transformation::ALL.map(Transformation::name).into();
        Info {
            name: self.name.into(),
            summary: self.summary,
            credit: CREDIT,
            version: 1,
            main: self.name == NAME,
            sources: vec![Source::Generated, Source::Published],
            completion: false,
            default_size: self.default_size(),
            suite_size: 0,
            measures: key::measures(),
            factors: vec![
                Factor { name: "interval", levels: vec!["1", "2"] },
                Factor { name: "transformation", levels: transformations },
                Factor { name: "set", levels: Vec::new() },
            ],
            ..Info::default()
        }
    }

    fn episodes(&self, setup: &Setup) -> Result<Episodes> {
        let (variant, source, python) = (*self, setup.source, setup.python.clone());
        let alphabet = self.letters.alphabet(setup.seed);
        let questions = problems(setup)?.map(move |(set, number, analogy)| {
            Puzzle { id: set.id(source, number), set, analogy }.question(&variant, &alphabet)
        });
        let size = self.default_size();
        Ok(if self.offers_python {
            Episodes::new(
                size,
                questions.map(move |question| ToolLoop::new(question, python.clone())),
            )
        } else {
            Episodes::new(size, questions)
        })
    }

    fn references(&self, measure: &str, level: Option<Level>) -> Vec<Reference> {
        match measure {
            Measure::ACCURACY => figures::accuracies(self.models, level),
            _ if self.name == variant::CODE.name && level.is_none() => {
                figures::other_rules_with_code()
            }
            _ => Vec::new(),
        }
    }

    fn analyse(&self, input: &AnalysisInput, findings: &mut Findings) {
        analyses::against_the_paper(self, input.trials, findings);
        analyses::against_other_variants(self, input, findings);
        key::note_other_rules(input.trials, findings);
        if self.offers_python {
            analyses::count_runs(input.trials, findings);
        }
    }

    fn level_name(&self, level: Level) -> Option<String> {
        crate::letter_strings::charts::level_name(level)
    }

    fn charts(&self, cohort: &Cohort) -> Vec<Chart> {
        charts::all(cohort)
    }

    fn authors_answers(&self, path: &Path, setup: &Setup) -> Result<Answers> {
        authors::answers(self, path, setup)
    }
}

/// Returns the same problems for every variant, so that any two can be compared item by item.
fn problems(setup: &Setup) -> Result<Problems> {
    if setup.source == Source::Published {
        let sets = authors::problems(setup.published)?.into_iter().map(|(set, analogies)| {
            analogies.into_iter().enumerate().map(move |(number, analogy)| (set, number, analogy))
        });
        return Ok(Box::new(interleave(sets)));
    }
    let sets = Set::all().map(|set| (set, seed::stream(NAME, &set.name(), setup.seed)));
    Ok(Box::new(analogy::distinct(sets.collect(), Set::draw)))
}
