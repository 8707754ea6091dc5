//! The panels that tasks share: scores by condition, outcomes, and the model against people.

use super::axis::Axis;
use super::cohort::{Cohort, RunResults};
use super::data::{Chart, Dot, Group, Panel, Plot, Point};
use crate::{Estimator, Measure, Trial};

pub const INTERVALS: &str = "Error bars are 95% intervals.";

/// A user's column of notes is a condition too, but it has too many levels to draw.
const MAX_LEVELS: usize = 30;

/// Charts each headline score by every factor. `arrange` may reorder each panel's groups.
pub fn by_every_factor(cohort: &Cohort, arrange: fn(&mut [Group])) -> Chart {
    let summary = cohort.runs[0].summary;
    let most = MAX_LEVELS.min(summary.trials.saturating_sub(1));
    let factors = summary.by.0.iter().filter(|(_, levels)| (2..=most).contains(&levels.0.len()));
    let mut panels = Vec::new();
    for measure in headline_scores(cohort) {
        let before = panels.len();
        for (factor, _) in factors.clone() {
            let mut groups = groups(cohort, measure, factor, |level| Some(level.into()));
            arrange(&mut groups);
            panels.extend(bars(&title(measure, &format!("by {factor}")), measure, groups));
        }
        if panels.len() == before {
            let points = cohort.points(measure, |summary| Some(&summary.metrics));
            let all =
                Vec::from_iter((!points.is_empty()).then(|| Group { name: "all".into(), points }));
            panels.extend(bars(&title(measure, "over all items"), measure, all));
        }
    }
    Chart::new(panels.into_iter().chain(outcomes(cohort)), INTERVALS)
}

pub fn headline_scores<'a>(cohort: &Cohort<'a>) -> impl Iterator<Item = &'a Measure> + use<'a> {
    let measures = cohort.info().measures.iter();
    measures.filter(|measure| measure.headline && !matches!(measure.estimator, Estimator::Count(_)))
}

/// Returns the measure's label with a capital letter, followed by `rest`.
pub fn title(measure: &Measure, rest: &str) -> String {
    let mut letters = measure.label.chars();
    let first = letters.next().map(|letter| letter.to_ascii_uppercase());
    format!("{}{}, {rest}", String::from_iter(first), letters.as_str())
}

/// Returns a group for each level that `name` gives a name and that some run has a score at.
pub fn groups(
    cohort: &Cohort,
    measure: &Measure,
    factor: &str,
    name: impl Fn(&str) -> Option<String>,
) -> Vec<Group> {
    Vec::from_iter(cohort.runs[0].summary.levels(factor).iter().filter_map(|(level, _)| {
        let name = name(level)?;
        let points = cohort.points(measure, |summary| {
            summary.levels(factor).iter().find(|(own, _)| own == level).map(|(_, metrics)| metrics)
        });
        (!points.is_empty()).then_some(Group { name, points })
    }))
}

/// Returns `None` if there is no group to draw.
pub fn bars(title: &str, measure: &Measure, groups: Vec<Group>) -> Option<Panel> {
    let points = groups.iter().flat_map(|group| &group.points);
    let axis = Axis::for_measure(measure, points.flat_map(|point| point.measurement.extent()));
    (!groups.is_empty())
        .then(|| Panel::new(title, Plot::Bars { axis, groups, chance: measure.chance }))
}

/// Returns a panel only where some reply was no answer at all, which a score alone would hide.
pub fn outcomes(cohort: &Cohort) -> Option<Panel> {
    let rows = Vec::from_iter(cohort.runs.iter().filter_map(|run| {
        let own = &run.summary.outcomes;
        let counts = [own.correct, own.wrong, own.unparsed + own.cut_off + own.failed];
        let total = counts.iter().sum::<usize>() as f64;
        let shares = Vec::from(counts.map(|count| count as f64 / total));
        (total > 0.0).then(|| (run.name.to_owned(), shares))
    }));
    let parts = &["right", "wrong", "unparsed, cut off or failed"];
    let has_non_answers = rows.iter().any(|(_, shares)| shares[2] > 0.0);
    let plot = Plot::StackedBars { label: "Share of replies".into(), parts, rows };
    has_non_answers.then(|| Panel::new("How the free answers fared", plot))
}

/// Plots each run against people, over the subtypes in which both have at least `min_trials` trials.
/// `correlation` gives the r that the task's analyses report for a run's trials.
pub fn subtypes_against_people(
    cohort: &Cohort,
    measure: &Measure,
    min_trials: usize,
    correlation: impl Fn(&[Trial]) -> Option<f64>,
) -> Vec<Panel> {
    let panel = |run: &RunResults| {
        let (mut dots, mut published) = (Vec::new(), Vec::new());
        for (subtype, metrics) in run.summary.levels("subtype") {
            let Some(metric) = metrics.get(measure).filter(|metric| metric.n >= min_trials) else {
                continue;
            };
            let enough = metric.references.iter().filter(|reference| reference.n >= min_trials);
            let (people, models): (Vec<_>, Vec<_>) = enough.partition(|own| own.is_people());
            let Some(people) = people.first() else { continue };
            let dot = |point: Point| Dot { x: people.value, name: subtype.clone(), point };
            dots.push(dot(run.point(metric.into())));
            published.extend(models.into_iter().map(|own| dot(cohort.published(measure, own))));
        }
        if dots.is_empty() {
            return None;
        }
        let r = correlation(run.trials).map(|r| format!(", r = {r:.2}").replace('-', "−"));
        let title = format!("{}: {} subtypes{}", run.name, dots.len(), r.unwrap_or_default());
        dots.append(&mut published);
        let [x_label, y_label] = ["People's accuracy", "Model's accuracy"].map(String::from);
        Some(Panel::new(title, Plot::Scatter { x_label, y_label, dots }))
    };
    cohort.runs.iter().filter_map(panel).collect()
}

/// Returns the caption of a chart that may hold `scatters`. `which` qualifies their subtypes.
pub fn scatter_caption(scatters: &[Panel], which: &str) -> String {
    if scatters.is_empty() {
        return INTERVALS.into();
    }
    format!(
        "{INTERVALS} A scatter has the free answers, with a mark for each subtype{which}; above its \
         diagonal, the model does better than people."
    )
}
