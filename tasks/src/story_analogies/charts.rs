//! Accuracy on near and far analogies, and by which story is right.

use crate::chart::breakdown::{INTERVALS, bars, groups, headline_scores, outcomes, title};
use crate::chart::{Chart, Cohort};

pub fn all(cohort: &Cohort) -> Vec<Chart> {
    let factors = [("distance", "near and far", ""), ("key", "by the right story", "Story ")];
    let panels = factors.into_iter().flat_map(|(factor, rest, prefix)| {
        headline_scores(cohort).filter_map(move |measure| {
            let groups = groups(cohort, measure, factor, |level| Some(format!("{prefix}{level}")));
            bars(&title(measure, rest), measure, groups)
        })
    });
    let caption = format!("{INTERVALS} A model that always names one story scores 50%.");
    vec![Chart::new(panels.chain(outcomes(cohort)), &caption)]
}
