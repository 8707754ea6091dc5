//! The paper's statistics, with this run's model in the place of GPT-3.

use std::collections::HashMap;

use super::{Variant, ucla};
use crate::stats::{Estimate, Paired, Proportion, against_people_overall, binomial_test, logistic};
use crate::{AnalysisInput, Findings, Source, Trial};

pub fn analyse(variant: Variant, input: &AnalysisInput, findings: &mut Findings) {
    let trials = input.trials;
    let overall = Proportion::of(trials.iter().filter_map(|trial| trial.choice_correct));
    let test = binomial_test(overall, variant.form.chance());
    findings.add("against_chance", "Exact two-sided binomial test of the choices", test);

    let cells = Vec::from_iter(trials.iter().filter_map(|trial| {
        let near = trial.level("distance")? == "near";
        Some(([f64::from(near)], Proportion::from(trial.choice_correct?)))
    }));
    let fit = if cells.is_empty() {
        Err("no answered item is marked near or far".into())
    } else {
        logistic(["near"], cells)
    };
    findings.add("distance", "The paper's regression of the choices on semantic distance", fit);

    match input.source {
        Source::Published => {
            let about = "All choices, on whether the model or a person made them";
            findings.add("against_people", about, against_people_overall(ucla::people(), overall));
        }
        Source::Supplied => {
            findings.note("These items are your own, so no figure for people is set beside them.")
        }
        Source::Bundled | Source::Generated => {}
    }
    if !variant.growing {
        let growing = input.sibling(Variant { growing: true, ..variant }.name());
        let about = "A fresh context (other) against a growing one (base), on the same items";
        findings.add("against_growing", about, growing.and_then(|base| paired(base, trials)));
    }
}

fn paired(base: &[Trial], other: &[Trial]) -> Estimate<Paired> {
    // Two files of a user's may both have an item of some id.
    let item = |trial: &Trial| (trial.id.clone(), trial.answer.clone());
    let base =
        HashMap::<_, _>::from_iter(base.iter().map(|trial| (item(trial), trial.choice_correct)));
    let pairs = other.iter().filter_map(|trial| base.get(&item(trial))?.zip(trial.choice_correct));
    Paired::of(pairs).ok_or("the two have no answered item in common".into())
}
