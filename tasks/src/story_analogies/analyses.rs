//! The paper's statistics, with this run's model in the place of GPT-3.

use super::CHANCE;
use super::figures::PEOPLE;
use crate::stats::{Proportion, against_people_overall, binomial_test, t_test};
use crate::{Findings, Trial};

pub fn against_chance(trials: &[Trial], findings: &mut Findings) {
    let about = "Exact two-sided binomial test. As in the paper, it takes the trials of one story set to be independent";
    for level in ["overall", "near", "far"] {
        let own = || {
            let is_own = |trial: &&Trial| {
                level == "overall" || trial.level("distance").as_deref() == Some(level)
            };
            trials.iter().filter(is_own)
        };
        for (measure, share) in [
            ("accuracy", Proportion::of(own().filter_map(|trial| trial.correct))),
            ("choice_accuracy", Proportion::of(own().filter_map(|trial| trial.choice_correct))),
        ] {
            let name = format!("{measure}_against_chance_{level}");
            findings.add(&name, about, binomial_test(share, CHANCE));
        }
    }
}

pub fn against_people(trials: &[Trial], findings: &mut Findings) {
    let model = Proportion::of(trials.iter().filter_map(|trial| trial.correct));
    let about = "The paper's regression of verdicts on whether the model or a person gave them";
    findings.add(
        "accuracy_against_people",
        about,
        against_people_overall(PEOPLE[0].share(), model),
    );
    for people in PEOPLE {
        let name = format!("people_against_chance_{}", people.level);
        let about = "One-sample t test of the participants' accuracies";
        findings.add(&name, about, t_test(&people.accuracies(), CHANCE));
    }
}
