//! The paper's charts: accuracy by interval, and by transformation at each interval.

use crate::Measure;
use crate::chart::breakdown::{INTERVALS, bars, groups, outcomes};
use crate::chart::{Chart, Cohort};
use crate::letter_strings::charts::{TRANSFORMATIONS, sets};

pub fn all(cohort: &Cohort) -> Vec<Chart> {
    let Some(free) = cohort.measure(Measure::ACCURACY) else { return Vec::new() };
    let overall = groups(cohort, free, "interval", |size| Some(format!("interval {size}")));
    let by_set = [1, 2].into_iter().filter_map(|size| {
        let groups = sets(cohort, free, &format!("int{size}_"), &TRANSFORMATIONS);
        bars(&format!("Interval {size}, by transformation"), free, groups)
    });
    let panels = bars("By interval size", free, overall).into_iter().chain(by_set);
    vec![Chart::new(panels.chain(outcomes(cohort)), INTERVALS)]
}
