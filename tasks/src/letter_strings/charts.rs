//! The paper's charts: accuracy by transformation and generalization, and the subtypes against people.

use super::analyses::{self, MIN_TRIALS_IN_THE_TEXT};
use crate::chart::breakdown::{bars, groups, outcomes, scatter_caption, subtypes_against_people};
use crate::chart::{Axis, Chart, Cohort, Group, Panel, Plot};
use crate::{Level, Measure};

/// Each transformation's name in the data, and in the paper's figures.
pub const TRANSFORMATIONS: [(&str, &str); 6] = [
    ("succ", "successor"),
    ("pred", "predecessor"),
    ("add_letter", "extend sequence"),
    ("remove_redundant", "remove redundant"),
    ("fix_alphabet", "fix alphabet"),
    ("sort", "sort"),
];

const GENERALIZATIONS: [(&str, &str); 6] = [
    ("larger_int", "larger interval"),
    ("longer_targ", "longer target"),
    ("group", "grouping"),
    ("interleaved", "interleaved"),
    ("letter2num", "letter to number"),
    ("reverse", "reversed order"),
];

pub fn all(cohort: &Cohort) -> Vec<Chart> {
    let Some(free) = cohort.measure(Measure::ACCURACY) else { return Vec::new() };
    let number = |level: &str| level.parse::<u8>().ok().map(|count| count.to_string());
    let groups = groups(cohort, free, "generalizations", number);
    let by_count = (!groups.is_empty()).then(|| {
        let (factor, axis) = ("Generalizations".into(), Axis::percent("Accuracy"));
        let plot = Plot::Lines { factor, axis, groups, chance: None, narrow: false };
        Panel::new("By the number of generalizations", plot)
    });
    let by_set = [
        ("No generalization, by transformation", "", &TRANSFORMATIONS),
        ("One generalization, by its type", "", &GENERALIZATIONS),
        ("Real-world concepts", "realworld_", &TRANSFORMATIONS),
    ];
    let by_set =
        by_set.map(|(title, prefix, names)| bars(title, free, sets(cohort, free, prefix, names)));
    let scatters = subtypes_against_people(cohort, free, MIN_TRIALS_IN_THE_TEXT, |trials| {
        Some(analyses::subtype_correlation(trials, MIN_TRIALS_IN_THE_TEXT).ok()?.r)
    });
    let caption = scatter_caption(&scatters, " with five or more trials on both sides");
    let panels = by_set.into_iter().flatten().chain(by_count).chain(scatters);
    vec![Chart::new(panels.chain(outcomes(cohort)), &caption)]
}

/// A set's name may open with its kind, as `realworld_succ` and `int2_sort` do.
pub fn level_name(Level { factor, name }: Level) -> Option<String> {
    let kinds = [
        ("", ""),
        ("realworld_", "real-world, "),
        ("int1_", "interval 1, "),
        ("int2_", "interval 2, "),
    ];
    let named = kinds.into_iter().find_map(|(prefix, kind)| {
        let key = name.strip_prefix(prefix)?;
        let (_, name) = TRANSFORMATIONS.iter().chain(&GENERALIZATIONS).find(|own| own.0 == key)?;
        Some(format!("{kind}{name}"))
    });
    named.filter(|_| ["set", "transformation"].contains(&factor))
}

/// Returns a group for each set whose name is `prefix` and one of `names`, in the order of `names`.
pub fn sets(
    cohort: &Cohort,
    measure: &Measure,
    prefix: &str,
    names: &[(&str, &str)],
) -> Vec<Group> {
    Vec::from_iter(names.iter().flat_map(|&(key, name)| {
        groups(cohort, measure, "set", |set| {
            (set.strip_prefix(prefix)? == key).then(|| name.into())
        })
    }))
}
