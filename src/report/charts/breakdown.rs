//! Scores by condition, for any task.

use corvid_tasks::{Estimator, Measure};

use super::Figure;
use crate::report::cohort::{Cohort, axis_for, levels};
use crate::report::plot::{Group, Panel, bars, stacks};

pub const INTERVALS: &str = "Error bars are 95% intervals.";

/// A user's column of notes is a condition too, but no breakdown worth drawing.
const MOST_LEVELS: usize = 30;

pub fn by_every_factor(cohort: &Cohort) -> Option<Figure> {
    let summary = cohort.members[0].summary;
    let most = MOST_LEVELS.min(summary.trials - 1);
    let factors = summary.by.0.iter().filter(|(_, levels)| (2..=most).contains(&levels.0.len()));
    let mut panels = Vec::new();
    for measure in headline_scores(cohort) {
        let before = panels.len();
        for (factor, _) in factors.clone() {
            let title = title(measure, &format!("by {factor}"));
            let mut groups = groups(cohort, measure, factor, as_written);
            if cohort.built_in().is_none() {
                // Numbers go in rising order. Other levels stay as the file has them.
                let number = |group: &Group| group.name.parse().unwrap_or(f64::INFINITY);
                groups.sort_by(|a, b| number(a).total_cmp(&number(b)));
            }
            panels.extend(chart(&title, measure, &groups));
        }
        if panels.len() == before {
            let points = cohort.points(measure, |summary| Some(&summary.metrics));
            let all =
                Vec::from_iter((!points.is_empty()).then(|| Group { name: "all".into(), points }));
            panels.extend(chart(&title(measure, "over all items"), measure, &all));
        }
    }
    Figure::new(panels.into_iter().chain(outcomes(cohort)), INTERVALS)
}

pub fn headline_scores<'a>(cohort: &Cohort<'a>) -> impl Iterator<Item = &'a Measure> + use<'a> {
    let measures = cohort.info().measures.iter();
    measures.filter(|measure| measure.headline && !matches!(measure.estimator, Estimator::Count(_)))
}

pub fn title(measure: &Measure, rest: &str) -> String {
    let mut letters = measure.label.chars();
    let first = letters.next().map(|letter| letter.to_ascii_uppercase());
    format!("{}{}, {rest}", String::from_iter(first), letters.as_str())
}

/// The levels that `name` gives a name, and that some run has a score at.
pub fn groups(
    cohort: &Cohort,
    measure: &Measure,
    factor: &str,
    name: impl Fn(&str) -> Option<String>,
) -> Vec<Group> {
    Vec::from_iter(levels(cohort.members[0].summary, factor).iter().filter_map(|(level, _)| {
        let name = name(level)?;
        let points = cohort.points(measure, |summary| {
            levels(summary, factor).iter().find(|(own, _)| own == level).map(|(_, metrics)| metrics)
        });
        (!points.is_empty()).then_some(Group { name, points })
    }))
}

pub fn as_written(level: &str) -> Option<String> {
    Some(level.into())
}

/// `None` without a group.
pub fn chart(title: &str, measure: &Measure, groups: &[Group]) -> Option<Panel> {
    let readings = groups.iter().flat_map(|group| &group.points).map(|point| point.reading);
    (!groups.is_empty()).then(|| bars(title, &axis_for(measure, readings), groups, measure.chance))
}

/// Drawn only where some reply was no answer at all, which a score alone would hide.
pub fn outcomes(cohort: &Cohort) -> Option<Panel> {
    let rows = Vec::from_iter(cohort.members.iter().filter_map(|member| {
        let own = &member.summary.outcomes;
        let counts = [own.correct, own.wrong, own.unparsed + own.cut_off + own.failed];
        let total = counts.iter().sum::<usize>() as f64;
        (total > 0.0)
            .then(|| (member.entrant.name.clone(), counts.map(|count| count as f64 / total)))
    }));
    let parts = ["right", "wrong", "unparsed, cut off or failed"];
    let is_telling = rows.iter().any(|(_, shares)| shares[2] > 0.0);
    is_telling.then(|| stacks("How the free answers fared", "Share of replies", parts, &rows))
}
