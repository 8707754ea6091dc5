//! The paper's charts: accuracy by problem type, its contrasts, and the subtypes against people.

use super::analyses;
use super::figures::Figures;
use super::subtype::{SUBTYPES, Subtype};
use crate::chart::breakdown::{
    bars, groups, headline_scores, outcomes, scatter_caption, subtypes_against_people, title,
};
use crate::chart::{Chart, Cohort, Group, Measurement};
use crate::stats::Proportion;
use crate::{Level, Measure, Reference};

const PROBLEM_TYPE: &str = "problem_type";

/// A contrast within one problem type.
struct Contrast {
    title: &'static str,
    /// The subtypes' groups, in the order that `group_of` numbers them.
    groups: &'static [&'static str],
    group_of: analyses::Predictor,
}

const CONTRASTS: [Contrast; 3] = [
    Contrast {
        title: "on two rules",
        groups: &["no progression", "a progression"],
        group_of: analyses::PROGRESSION,
    },
    Contrast {
        title: "on three rules",
        groups: &["all of one kind", "of two kinds", "of three kinds"],
        group_of: analyses::DISTINCT_RULES,
    },
    Contrast { title: "on logic", groups: &["aligned", "permuted"], group_of: analyses::PERMUTED },
];

/// Takes the figures of the paper's experiment that the task repeats.
pub fn all(cohort: &Cohort, figures: &Figures) -> Vec<Chart> {
    let Some(free) = cohort.measure(Measure::ACCURACY) else { return Vec::new() };
    let name = |name: &str| level_name(Level { factor: PROBLEM_TYPE, name });
    let mut panels = Vec::from_iter(headline_scores(cohort).filter_map(|measure| {
        let groups = groups(cohort, measure, PROBLEM_TYPE, name);
        bars(&title(measure, "by problem type"), measure, groups)
    }));
    let scatters = subtypes_against_people(cohort, free, 1, |trials| {
        Some(analyses::subtype_correlation(figures, trials).ok()?.r)
    });
    let caption = scatter_caption(&scatters, "");
    let after_the_types = panels.len();
    panels.extend(CONTRASTS.iter().filter_map(|contrast| {
        let groups = Vec::from_iter(contrast.groups.iter().zip(0..).filter_map(|(name, index)| {
            pooled(cohort, free, name, |subtype| (contrast.group_of)(subtype) == Some(index))
        }));
        if groups.len() > 1 { bars(&title(free, contrast.title), free, groups) } else { None }
    }));
    // One scatter completes the first row, and several go best side by side.
    let place = if scatters.len() == 1 { after_the_types } else { panels.len() };
    panels.splice(place..place, scatters);
    panels.extend(outcomes(cohort));
    vec![Chart::new(panels, &caption)]
}

pub fn level_name(Level { factor, name }: Level) -> Option<String> {
    (factor == PROBLEM_TYPE).then(|| match name.split_once('_') {
        Some(("one", _)) => "one rule".into(),
        Some((count, _)) => format!("{count} rules"),
        None => name.into(),
    })
}

/// Pools some subtypes. The published figures are pooled over those that the runs have, and no others.
fn pooled(
    cohort: &Cohort,
    measure: &Measure,
    name: &str,
    includes: impl Fn(&Subtype) -> bool,
) -> Option<Group> {
    let is_included = |level: &str| SUBTYPES.iter().any(|own| own.name == level && includes(own));
    let (mut points, mut published) = (Vec::new(), Vec::<(&'static str, Proportion)>::new());
    for run in &cohort.runs {
        let subtypes = run.summary.levels("subtype").iter().filter(|(level, _)| is_included(level));
        let metrics = subtypes.filter_map(|(_, metrics)| metrics.get(measure));
        let share: Proportion =
            metrics.clone().map(|own| Proportion::nearest(own.value, own.n)).sum();
        if share.trials == 0 {
            continue;
        }
        for reference in metrics.flat_map(|own| &own.references).filter(|_| points.is_empty()) {
            let share = Proportion::nearest(reference.value, reference.n);
            match published.iter_mut().find(|(who, _)| *who == reference.who) {
                Some((_, sum)) => *sum = *sum + share,
                None => published.push((reference.who, share)),
            }
        }
        let interval = Some(share.wilson());
        points.push(run.point(Measurement { value: share.value(), interval }));
    }
    let references = published.into_iter().map(|(who, share)| Reference::share(who, share, None));
    points.extend(references.map(|reference| cohort.published(measure, &reference)));
    (!points.is_empty()).then(|| Group { name: name.into(), points })
}
