//! The paper's statistics and the rerun's, with this run's model in the place of GPT-4.

use super::figures::PEOPLE;
use super::variant::Variant;
use crate::letter_strings::analyses::{Tally, add_slope};
use crate::stats::{Proportion, against_people, contrast};
use crate::{Evidence, Findings, Level, Trial};

const INTERVAL: &str = "interval";

pub fn against_the_paper(variant: &Variant, trials: &[Trial], findings: &mut Findings) {
    let (tally, intervals) = (Tally::new(trials, INTERVAL), [(0.0, "1"), (1.0, "2")]);
    let model = intervals.map(|(x, name)| (x, tally.at(name)));
    let people = intervals.map(|(x, name)| (x, PEOPLE.at(Some(Level { factor: INTERVAL, name }))));

    let [crossed, additive] = against_people(INTERVAL, &people, &model);
    let about = "The paper's regression. With the product, `model` is the contrast at interval 1";
    findings.add("accuracy_against_people", about, crossed);
    let about = "Without the product, `model` is the contrast over both intervals";
    findings.add("accuracy_against_people_additive", about, additive);
    let about = "The rerun's regression: the model against people, with the intervals pooled";
    let pooled = contrast("model", PEOPLE.at(None), overall(trials));
    findings.add("accuracy_against_people_pooled", about, pooled);
    for (who, cells) in [("model", model), ("people", people)] {
        add_slope(findings, [INTERVAL, who], "Interval 2 against interval 1", &cells);
    }
    if let Some(gpt4) = variant.models.first() {
        let about = "The paper's comparison of engines: the model against GPT-4 in this condition";
        findings.add(
            "accuracy_against_gpt4",
            about,
            contrast("model", gpt4.at(None), overall(trials)),
        );
    }
}

pub fn against_other_variants(variant: &Variant, evidence: &Evidence, findings: &mut Findings) {
    for baseline in variant.baselines {
        let own = overall(evidence.trials);
        let fit =
            evidence.sibling(baseline).and_then(|other| contrast("variant", overall(other), own));
        let name = baseline.split_once('/').map_or("answer-only", |(_, name)| name);
        let about = format!("This variant against {baseline}, with the intervals pooled");
        findings.add(&format!("accuracy_against_{}", name.replace('-', "_")), &about, fit);
    }
}

fn overall(trials: &[Trial]) -> Proportion {
    Proportion::of(trials.iter().filter_map(|trial| trial.correct))
}
