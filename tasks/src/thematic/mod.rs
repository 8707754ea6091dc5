//! Thematic generalization (Mazur, 2025): infer a narrow theme from three examples and three near
//! misses, and find the one candidate in eight that shares it.

mod authors;
mod charts;
pub mod forge;
mod grading;
mod leaderboard;
mod materials;
mod measures;
mod puzzle;
#[cfg(test)]
mod tests;

use std::path::Path;

use anyhow::{Result, ensure};
use rand::seq::SliceRandom;

use self::grading::Ranking;
use crate::chart::{Chart, Cohort};
use crate::{
    AnalysisInput, Answers, Episodes, Findings, Info, Level, Reference, Setup, Source, Task, seed,
};

const NAME: &str = "thematic";

pub fn tasks() -> Vec<Box<dyn Task>> {
    vec![Box::new(Method::Rating), Box::new(Method::Likelihood)]
}

/// How the model ranks the candidates.
#[derive(Clone, Copy, PartialEq)]
enum Method {
    /// The model writes a score for each.
    Rating,
    /// Candidates are ranked by their mean log-probability as the next example.
    Likelihood,
}

impl Method {
    /// Tells whether the method and the items are those of the author's leaderboard.
    fn is_the_authors(self, source: Source) -> bool {
        self == Self::Rating && source == Source::Published
    }

    fn name(self) -> &'static str {
        match self {
            Self::Rating => NAME,
            Self::Likelihood => "thematic/likelihood",
        }
    }
}

impl Task for Method {
    fn info(&self) -> Info {
        Info {
            name: self.name().into(),
            summary: match self {
                Self::Rating => "Infer a narrow theme from examples, and score eight candidates",
                Self::Likelihood => "With the candidates ranked by log-probability",
            },
            credit: "Mazur (2025), LLM Thematic Generalization Benchmark, version 1",
            version: 1,
            main: *self == Self::Rating,
            sources: vec![Source::Bundled, Source::Published, Source::Supplied],
            completion: *self == Self::Likelihood,
            default_size: materials::BUNDLED.lines().count(),
            suite_size: 0,
            measures: measures::all(*self),
            factors: Vec::new(),
            ..Info::default()
        }
    }

    fn episodes(&self, setup: &Setup) -> Result<Episodes> {
        let puzzles = match setup.source {
            Source::Published => {
                let mut puzzles = authors::puzzles(setup.published)?;
                puzzles.shuffle(&mut seed::stream(NAME, "order", setup.seed));
                puzzles
            }
            Source::Supplied => {
                materials::deal(materials::read(setup.materials()?, &*setup.notify)?, setup.seed)
            }
            Source::Bundled | Source::Generated => {
                materials::deal(materials::bundled()?, setup.seed)
            }
        };
        let method = *self;
        Ok(Episodes::new(
            puzzles.len(),
            puzzles.into_iter().map(move |puzzle| Ranking::new(method, puzzle)),
        ))
    }

    fn references(&self, measure: &str, _level: Option<Level>) -> Vec<Reference> {
        leaderboard::references(measure)
    }

    fn has_the_papers_items(&self, input: &AnalysisInput) -> bool {
        self.is_the_authors(input.source)
    }

    fn analyse(&self, input: &AnalysisInput, findings: &mut Findings) {
        measures::analyse(input.trials, findings);
        if self.has_the_papers_items(input) {
            leaderboard::add(findings);
        }
    }

    fn charts(&self, cohort: &Cohort) -> Vec<Chart> {
        charts::all(cohort, self.is_the_authors(cohort.runs[0].summary.source))
    }

    fn authors_answers(&self, path: &Path, _setup: &Setup) -> Result<Answers> {
        ensure!(
            *self == Self::Rating,
            "the author did not run {}; pass --task {NAME}",
            self.name()
        );
        authors::answers(path).map(Answers::Replies)
    }
}
