//! Story analogies (Webb, Holyoak and Lu, 2023): which of two stories shares a third one's causal
//! structure, when both share its events?

mod analyses;
mod authors;
mod charts;
mod comparison;
mod figures;
mod stories;
#[cfg(test)]
mod tests;
mod verdict;

use std::path::Path;

use anyhow::Result;

use self::comparison::{CELLS, Comparison};
use self::stories::Materials;
use crate::chart::{Chart, Cohort};
use crate::{
    AnalysisInput, Answers, Episodes, Factor, Findings, Info, Level, Measure, Reference, Setup,
    Source, Task, Trial,
};

const NAME: &str = "story-analogies";

/// The number of sets, both in the paper and among the bundled stories.
const SETS: usize = 18;

/// The paper's figure, although a reply has three options.
const CHANCE: f64 = 0.5;

pub fn tasks() -> Vec<Box<dyn Task>> {
    vec![Box::new(StoryAnalogies)]
}

struct StoryAnalogies;

impl Task for StoryAnalogies {
    fn info(&self) -> Info {
        let share = Measure::descriptive_share;
        Info {
            name: NAME.into(),
            summary: "Pick the story that shares another's causal structure",
            credit: "Webb, Holyoak and Lu (2023), after Gentner, Rattermann and Forbus (1993)",
            version: 1,
            main: true,
            sources: vec![Source::Bundled, Source::Supplied],
            completion: true,
            default_size: SETS * CELLS.len(),
            suite_size: 0,
            measures: vec![
                Measure::accuracy("stated verdict", Some(CHANCE)),
                Measure::choice_accuracy("2-way choice", Some(CHANCE)),
                share("wrong_story", "names the wrong story", |trial| {
                    Some(verdict(trial)?.is_some_and(|said| said != "both") && !trial.correct?)
                }),
                share("both", "calls them equal", |trial| Some(verdict(trial)? == Some("both"))),
            ],
            factors: vec![
                Factor { name: "distance", levels: vec!["near", "far"] },
                Factor { name: "key", levels: vec!["A", "B"] },
                Factor { name: "cell", levels: CELLS.map(|cell| cell.name).into() },
            ],
            ..Info::default()
        }
    }

    fn episodes(&self, setup: &Setup) -> Result<Episodes> {
        let Materials { sets, are_the_papers } = match setup.source {
            Source::Supplied => Materials::read(setup.materials()?, &*setup.notify)?,
            _ => Materials::bundled(),
        };
        let (size, chat) = (sets.len() * CELLS.len(), setup.options.chat);
        let questions = (1..).zip(sets).flat_map(move |(set, stories)| {
            CELLS.map(|cell| Comparison { set, cell, are_the_papers }.question(&stories, chat))
        });
        Ok(Episodes::new(size, questions))
    }

    fn references(&self, measure: &str, level: Option<Level>) -> Vec<Reference> {
        let level = level.map_or("overall", |level| level.name);
        if measure == "accuracy" { figures::references(level) } else { Vec::new() }
    }

    fn cluster_factor(&self) -> Option<&'static str> {
        Some("set")
    }

    fn stated_answer<'a>(&self, trial: &'a Trial) -> Option<&'a str> {
        verdict(trial)?
    }

    fn has_the_papers_items(&self, input: &AnalysisInput) -> bool {
        input.trials.iter().all(comparison::has_the_papers_stories)
    }

    fn analyse(&self, input: &AnalysisInput, findings: &mut Findings) {
        analyses::against_chance(input.trials, findings);
        let comparable = self.has_the_papers_items(input);
        if comparable {
            analyses::against_people(input.trials, findings);
        }
        if input.source == Source::Supplied {
            findings.note(if comparable {
                "The workbook has the layout of the paper's stories and the one that it prints. The published figures apply if the rest are the paper's too."
            } else {
                "These stories are not the paper's, so no figure for people is set beside them."
            });
        }
    }

    fn level_name(&self, level: Level) -> Option<String> {
        charts::level_name(level)
    }

    fn charts(&self, cohort: &Cohort) -> Vec<Chart> {
        charts::all(cohort)
    }

    fn authors_answers(&self, path: &Path, _: &Setup) -> Result<Answers> {
        authors::marks(path)
    }
}

/// Returns `None` without a reply, and `Some(None)` for a reply that has no verdict.
fn verdict(trial: &Trial) -> Option<Option<&str>> {
    trial.details.get("verdict").map(|verdict| verdict.as_str())
}
