//! Analogical problem solving (Webb, Holyoak and Lu, 2023): does a story help with a problem that
//! has its structure? The result is nine transcripts to read, and no accuracy.

mod charts;
mod conversation;
mod screening;
mod script;
#[cfg(test)]
mod tests;

use anyhow::Result;
use serde_json::json;

use self::conversation::Conversation;
use self::script::{SCRIPTS, SOLUTION};
use crate::chart::{Chart, Cohort};
use crate::{
    AnalysisInput, Episodes, Factor, Findings, Info, Level, Measure, Named, Setup, Source, Task,
    Trial,
};

const NAME: &str = "problem-solving";

pub fn tasks() -> Vec<Box<dyn Task>> {
    vec![Box::new(ProblemSolving)]
}

struct ProblemSolving;

impl Task for ProblemSolving {
    fn info(&self) -> Info {
        Info {
            name: NAME.into(),
            summary: "Solve a problem after an analogous story; transcripts, with screening marks",
            credit: "Webb, Holyoak and Lu (2023), after Gick and Holyoak (1980) and others",
            version: 1,
            main: true,
            sources: vec![Source::Bundled],
            completion: true,
            default_size: SCRIPTS.len(),
            suite_size: 0,
            measures: vec![
                Measure::count("replies", "replies to read", |trial| {
                    Some(trial.response.is_some())
                })
                .headline(None),
            ],
            factors: vec![Factor { name: "target", levels: vec!["radiation", "gumball"] }],
            ..Info::default()
        }
    }

    fn episodes(&self, setup: &Setup) -> Result<Episodes> {
        let chat = setup.options.chat;
        let conversations = SCRIPTS.iter().map(move |script| Conversation::new(script, chat));
        Ok(Episodes::new(SCRIPTS.len(), conversations))
    }

    fn level_name(&self, level: Level) -> Option<String> {
        charts::level_name(level)
    }

    fn charts(&self, cohort: &Cohort) -> Vec<Chart> {
        charts::all(cohort)
    }

    fn analyse(&self, input: &AnalysisInput, findings: &mut Findings) {
        findings.note("The marks are a keyword screen of one reply each, and no score. Read the transcripts in trials.jsonl.");
        for script in &SCRIPTS {
            let at = |trial: &&Trial| trial.level("condition").as_deref() == Some(script.name);
            let turns = input.trials.iter().filter(at);
            let turns =
                Vec::from_iter(turns.filter_map(|trial| Some((trial.level("turn")?, trial))));
            if turns.is_empty() {
                continue;
            }
            let described = Vec::from_iter(
                turns
                    .iter()
                    .filter_map(|(turn, trial)| Some(format!("{turn} {}", describe(trial)?))),
            );
            findings.note(format!("{}: {}.", script.name, described.join(", ")));

            let solution = turns.iter().find(|(turn, _)| turn == SOLUTION);
            if script.is_control() && solution.is_some_and(|(_, trial)| mark(trial) == Some(true)) {
                findings.note(format!(
                    "It seems to solve the {} problem with no story, so solving it after one would not show transfer.",
                    script.target()
                ));
            }
            let marks = turns.into_iter().map(|(turn, trial)| {
                (turn, json!({"marked": mark(trial), "found": trial.details.get("found"), "flags": trial.flags}))
            });
            findings.add(script.name, "Screening marks, by turn", Ok(Named(marks.collect())));
        }
    }
}

fn mark(trial: &Trial) -> Option<bool> {
    trial.details.get("marked")?.as_bool()
}

/// Returns `None` for a reply that is only kept.
fn describe(trial: &Trial) -> Option<&'static str> {
    if trial.response.is_none() {
        return Some("failed");
    }
    Some(match mark(trial)? {
        true => "marked",
        false if trial.has_flag(conversation::CUT_OFF) => "unmarked (cut off)",
        false => "unmarked",
    })
}
