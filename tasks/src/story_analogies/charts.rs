//! Accuracy on near and far analogies, and by which story is right.

use crate::Level;
use crate::chart::breakdown::{INTERVALS, bars, groups, headline_scores, outcomes, title};
use crate::chart::{Chart, Cohort};

pub fn all(cohort: &Cohort) -> Vec<Chart> {
    let factors = [("distance", "near and far"), ("key", "by the right story")];
    let panels = factors.into_iter().flat_map(|(factor, rest)| {
        headline_scores(cohort).filter_map(move |measure| {
            let name = |name: &str| level_name(Level { factor, name }).or(Some(name.into()));
            let groups = groups(cohort, measure, factor, name);
            bars(&title(measure, rest), measure, groups)
        })
    });
    let caption = format!("{INTERVALS} A model that always names one story scores 50%.");
    vec![Chart::new(panels.chain(outcomes(cohort)), &caption)]
}

pub fn level_name(Level { factor, name }: Level) -> Option<String> {
    (factor == "key").then(|| format!("Story {name}"))
}
