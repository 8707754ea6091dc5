//! The paper's statistics and the rerun's, with this run's model in the place of GPT-4, and a count
//! of how its code ran.

use serde::Deserialize;
use serde_json::json;

use super::figures::PEOPLE;
use super::tool_loop::RUNS;
use super::variant::Variant;
use crate::letter_strings::analyses::{Tally, add_slope};
use crate::stats::{Proportion, against_people, contrast};
use crate::{AnalysisInput, Ending, Findings, Level, Trial};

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

pub fn against_other_variants(variant: &Variant, input: &AnalysisInput, findings: &mut Findings) {
    for baseline in variant.baselines {
        let own = overall(input.trials);
        let fit =
            input.sibling(baseline).and_then(|other| contrast("variant", overall(other), own));
        let name = baseline.split_once('/').map_or("answer-only", |(_, name)| name);
        let about = format!("This variant against {baseline}, with the intervals pooled");
        findings.add(&format!("accuracy_against_{}", name.replace('-', "_")), &about, fit);
    }
}

/// Keeps what the interpreter lacks apart from the model's own mistakes.
pub fn count_runs(trials: &[Trial], findings: &mut Findings) {
    let endings = |trial: &Trial| Vec::<Ending>::deserialize(trial.details.get(RUNS)?).ok();
    let played = Vec::from_iter(trials.iter().filter_map(|own| Some((own.correct, endings(own)?))));
    let about = "How each run of the model's code ended. `raised` is the model's own mistake, and \
                 `unsupported` is Python that the interpreter lacks";
    if played.is_empty() {
        return findings.add(RUNS, about, Err::<(), _>("the code was run elsewhere".into()));
    }
    let runs = || played.iter().flat_map(|(_, endings)| endings);
    let [finished, raised, unsupported, over_limit] =
        [Ending::Finished, Ending::Raised, Ending::Unsupported, Ending::OverLimit]
            .map(|ending| runs().filter(|&&own| own == ending).count());
    let with_code = played.iter().filter(|(_, endings)| !endings.is_empty()).count();
    let hindered = played.iter().filter(|(_, endings)| endings.contains(&Ending::Unsupported));
    let missed = hindered.filter(|(correct, _)| *correct == Some(false)).count();
    let counts = json!({
        "trials_with_code": with_code,
        "finished": finished,
        "raised": raised,
        "over_limit": over_limit,
        "unsupported": unsupported,
        "missed_after_unsupported": missed,
    });
    findings.add(RUNS, about, Ok(counts));
    findings.note(match with_code {
        0 => "The model ran no code.".into(),
        _ => format!(
            "The model ran code in {with_code} of {} trials: {finished} runs finished, {raised} raised \
             an error and {over_limit} met a limit.",
            played.len()
        ),
    });
    if unsupported > 0 {
        findings.note(format!(
            "Another {unsupported} needed Python that the interpreter lacks, which may have cost up \
             to {missed} right answers."
        ));
    }
}

fn overall(trials: &[Trial]) -> Proportion {
    Proportion::of(trials.iter().filter_map(|trial| trial.correct))
}
