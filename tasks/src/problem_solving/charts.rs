//! The screening marks by condition. They are no score.

use super::mark;
use super::script::SOLUTION;
use crate::chart::{Cell, Chart, Cohort, Panel, Plot};
use crate::{Level, Trial};

pub fn all(cohort: &Cohort) -> Vec<Chart> {
    let panels = cohort.runs.iter().map(|run| {
        let mut conditions = Vec::new();
        for condition in run.trials.iter().filter_map(|trial| trial.level("condition")) {
            if !conditions.contains(&condition) {
                conditions.push(condition);
            }
        }
        let rows = Vec::from_iter(conditions.iter().map(|condition| {
            let cells = [true, false].map(|is_solution| cell(run.trials, condition, is_solution));
            (in_words(condition), Vec::from(cells))
        }));
        let columns = ["solution", "follow-ups"].map(String::from).into();
        Panel::new(format!("{}: replies marked", run.name), Plot::HeatMap { columns, rows })
    });
    let caption = "A mark is a match of keywords. It only shows where to start reading the trials.";
    vec![Chart::new(panels, caption)]
}

pub fn level_name(Level { factor, name }: Level) -> Option<String> {
    (factor == "condition").then(|| in_words(name))
}

fn in_words(condition: &str) -> String {
    condition.replace('_', " ")
}

fn cell(trials: &[Trial], condition: &str, is_solution: bool) -> Cell {
    let turns = trials.iter().filter(|trial| {
        trial.level("condition").as_deref() == Some(condition)
            && (trial.level("turn").as_deref() == Some(SOLUTION)) == is_solution
    });
    let marks = Vec::from_iter(turns.filter_map(mark));
    let marked = marks.iter().filter(|&&marked| marked).count();
    match marks.len() {
        0 => Cell { text: String::new(), heat: 0.0 },
        all => Cell { text: format!("{marked} of {all}"), heat: marked as f64 / all as f64 },
    }
}
