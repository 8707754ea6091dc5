//! The paper's statistics, with this run's model in the place of GPT-3.

use super::figures::{self, Figures};
use super::subtype::{LONG_SUBTYPES, SUBTYPES, Subtype};
use crate::stats::{Correlation, Estimate, Proportion, against_people, logistic, pearson};
use crate::{AnalysisInput, Findings, Trial};

type Tally = Vec<(&'static Subtype, Proportion)>;

/// A predictor's value in a subtype, if the subtype is part of the analysis.
pub type Predictor = fn(&Subtype) -> Option<usize>;

const FREE: &str = "accuracy";

/// One rule is 0, and logic comes after three.
const PROBLEM_TYPE: Predictor = |subtype| Some(subtype.rule_count().map_or(3, |rules| rules - 1));

pub const PROGRESSION: Predictor =
    |subtype| (subtype.rule_count()? == 2).then(|| subtype.has_progression().into());
pub const DISTINCT_RULES: Predictor =
    |subtype| (subtype.rule_count()? == 3).then(|| subtype.distinct_rules() - 1);
pub const PERMUTED: Predictor =
    |subtype| subtype.rule_count().is_none().then(|| subtype.is_permuted().into());

pub fn against_the_papers_people(figures: &Figures, trials: &[Trial], findings: &mut Findings) {
    for measure in [FREE, "choice_accuracy"] {
        let sides = [figures.people(measure), tally(trials, measure)];
        let [people, model] = sides.map(|side| cells(&side, PROBLEM_TYPE));
        let [crossed, additive] = against_people("problem_type", &people, &model);
        let about = "The paper's regression. With the product, `model` is the contrast on one-rule problems";
        findings.add(&format!("{measure}_against_people"), about, crossed);
        let about = "Without the product, `model` is the contrast over all problem types";
        findings.add(&format!("{measure}_against_people_additive"), about, additive);
    }
    let about = "Free answers, the model's against people's, over the subtypes";
    findings.add("subtype_correlation", about, subtype_correlation(figures, trials));
}

pub fn subtype_correlation(figures: &Figures, trials: &[Trial]) -> Estimate<Correlation> {
    let (people, model) = (figures.people(FREE), tally(trials, FREE));
    pearson(people.iter().filter_map(|(subtype, people)| {
        let (_, model) = model.iter().find(|(own, _)| own.name == subtype.name)?;
        Some((people.value(), model.value()))
    }))
}

pub fn within_groups(with_people: bool, trials: &[Trial], findings: &mut Findings) {
    let effects: [(&str, &str, Predictor); 3] = [
        ("progression", "two-rule problems, on whether one rule is a progression", PROGRESSION),
        (
            "distinct_rules",
            "three-rule problems, on the number of distinct rules less one",
            DISTINCT_RULES,
        ),
        ("permuted", "logic problems, on whether the digits are permuted", PERMUTED),
    ];
    let people = with_people.then(|| ("people", figures::ZERO_SHOT.people(FREE)));
    for (who, tally) in [("model", tally(trials, FREE))].into_iter().chain(people) {
        for (name, about, predictor) in effects {
            let fit = logistic(
                [name],
                cells(&tally, predictor).into_iter().map(|(x, share)| ([x], share)),
            );
            findings.add(&format!("{name}_{who}"), &format!("Free answers to {about}"), fit);
        }
    }
}

/// Takes the easy-to-hard run.
pub fn order_by_type(input: &AnalysisInput, findings: &mut Findings) {
    let fit = |orders: [Tally; 2]| {
        let shared: Predictor =
            |subtype| Some(subtype.rule_count().filter(|&rules| rules <= 3)? - 1);
        let cells = orders.iter().zip([0.0, 1.0]).flat_map(|(tally, order)| {
            cells(tally, shared).into_iter().map(move |(x, share)| ([x, order, x * order], share))
        });
        logistic(["problem_type", "easy_to_hard", "problem_type:easy_to_hard"], cells)
    };
    let about = "Free answers to one- to three-rule problems, zero-shot against easy to hard";
    let zero_shot = input.sibling(super::NAME);
    let model =
        zero_shot.and_then(|trials| fit([trials, input.trials].map(|trials| tally(trials, FREE))));
    findings.add("order_by_type_model", about, model);
    let people = [figures::ZERO_SHOT, figures::EASY_TO_HARD].map(|figures| figures.people(FREE));
    findings.add("order_by_type_people", about, fit(people));
}

fn tally(trials: &[Trial], measure: &str) -> Tally {
    let mark = |trial: &Trial| if measure == FREE { trial.correct } else { trial.choice_correct };
    let shares = SUBTYPES.iter().chain(&LONG_SUBTYPES).map(|subtype| {
        let is_own =
            |trial: &&Trial| trial.condition.get("subtype").is_some_and(|own| own == subtype.name);
        (subtype, Proportion::of(trials.iter().filter(is_own).filter_map(mark)))
    });
    shares.filter(|(_, share)| share.trials > 0).collect()
}

fn cells(tally: &Tally, predictor: Predictor) -> Vec<(f64, Proportion)> {
    tally.iter().filter_map(|&(subtype, share)| Some((predictor(subtype)? as f64, share))).collect()
}
