//! The paper's statistics, with this run's model in the place of GPT-3.

use std::collections::HashMap;

use super::figures::{self, Row};
use crate::stats::{
    Correlation, Estimate, Proportion, against_people, contrast, logistic, pearson,
};
use crate::{Findings, Trial};

const COUNT: &str = "generalizations";

/// The paper's text correlates the subtypes that have at least so many trials.
pub const MIN_TRIALS_IN_THE_TEXT: usize = 5;

/// The model's marks at each level of a factor.
pub struct Tally(HashMap<String, Proportion>);

impl Tally {
    pub fn new(trials: &[Trial], factor: &str) -> Self {
        let mut shares = HashMap::<String, Proportion>::new();
        for (level, right) in trials.iter().filter_map(|own| own.level(factor).zip(own.correct)) {
            let share = shares.entry(level).or_default();
            *share = *share + right.into();
        }
        Self(shares)
    }

    pub fn at(&self, level: &str) -> Proportion {
        self.0.get(level).copied().unwrap_or_default()
    }
}

/// Regresses one group's marks on a numeric factor.
pub fn add_slope(
    findings: &mut Findings,
    [factor, who]: [&str; 2],
    about: &str,
    cells: &[(f64, Proportion)],
) {
    let fit = logistic([factor], cells.iter().map(|&(x, share)| ([x], share)));
    findings.add(&format!("{factor}_{who}"), about, fit);
}

pub fn analyse(with_people: bool, trials: &[Trial], findings: &mut Findings) {
    let tally = Tally::new(trials, COUNT);
    // Real-world problems have no number, and so stay out.
    let cells = |share: &dyn Fn(&Row) -> Proportion| {
        let rows = figures::rows(COUNT);
        Vec::from_iter(rows.filter_map(|row| Some((row.level.parse().ok()?, share(row)))))
    };
    let (people, model) = (cells(&Row::people), cells(&|row| tally.at(&row.level)));
    let slope = "Answers to alphanumeric problems, on the number of generalizations";
    add_slope(findings, [COUNT, "model"], slope, &model);
    if !with_people {
        return;
    }
    add_slope(findings, [COUNT, "people"], slope, &people);

    let [crossed, additive] = against_people(COUNT, &people, &model);
    let about =
        "The paper's regression. With the product, `model` is the contrast at zero generalizations";
    findings.add("accuracy_against_people", about, crossed);
    let about = "Without the product, `model` is the contrast over all alphanumeric problems";
    findings.add("accuracy_against_people_additive", about, additive);
    for row in figures::rows(COUNT) {
        let about = format!("The model against people, where `{COUNT}` is {}", row.level);
        let fit = contrast("model", row.people(), tally.at(&row.level));
        findings.add(&format!("accuracy_against_people_at_{}", row.level), &about, fit);
    }
    for (name, least, whose) in [
        ("subtype_correlation", 6, "the authors' code"),
        ("subtype_correlation_min5", MIN_TRIALS_IN_THE_TEXT, "the paper's text"),
    ] {
        let about = format!(
            "The model against people, over subtypes with {least} or more trials on both sides, as in {whose}"
        );
        findings.add(name, &about, subtype_correlation(trials, least));
    }
}

/// Correlates the model with people, over the subtypes in which both have at least `least` trials.
pub fn subtype_correlation(trials: &[Trial], least: usize) -> Estimate<Correlation> {
    let model = Tally::new(trials, "subtype");
    let pairs = figures::rows("subtype").map(|row| (row.people(), model.at(&row.level)));
    let pairs = pairs.filter(|(people, model)| people.trials.min(model.trials) >= least);
    pearson(pairs.map(|(people, model)| (people.value(), model.value())))
}
