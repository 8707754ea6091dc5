//! The screening marks of problem solving, which are no score.

use itertools::Itertools;

use super::Figure;
use crate::report::cohort::{Cohort, Member};
use crate::report::plot::{Cell, grid};

pub fn marks(cohort: &Cohort) -> Option<Figure> {
    let columns = ["solution", "follow-ups"].map(String::from);
    let panels = cohort.members.iter().map(|member| {
        let conditions = member.trials.iter().filter_map(|trial| trial.level("condition")).unique();
        let rows = conditions.map(|condition| {
            let cells = [true, false].map(|is_solution| cell(member, &condition, is_solution));
            (condition.replace('_', " "), Vec::from(cells))
        });
        grid(&format!("{}: replies marked", member.entrant.name), &columns, &Vec::from_iter(rows))
    });
    Figure::new(
        panels,
        "A mark is a match of keywords. It only shows where to start reading the trials.",
    )
}

fn cell(member: &Member, condition: &str, is_solution: bool) -> Cell {
    let turns = member.trials.iter().filter(|trial| {
        trial.level("condition").as_deref() == Some(condition)
            && (trial.level("turn").as_deref() == Some("solution")) == is_solution
    });
    let marks = Vec::from_iter(turns.filter_map(|trial| trial.details.get("marked")?.as_bool()));
    let marked = marks.iter().filter(|&&marked| marked).count();
    match marks.len() {
        0 => Cell { text: String::new(), heat: 0.0 },
        all => Cell { text: format!("{marked} of {all}"), heat: marked as f64 / all as f64 },
    }
}
