//! Our items, grading and statistics, on the authors' data.

use serde_json::Value;

use crate::counterfactual::problem::{Set, wraps};
use crate::counterfactual::variant::{self, Variant};
use crate::counterfactual::{NAME, authors};
use crate::files::{Mark, Npz};
use crate::testing::{
    assert_digits, assert_statistic, graded, published_path, reference_figures, setup, summary,
    task,
};
use crate::{Level, Source, Trial};

const PAPER: &str = "at-1694707/gpt-4-0125-preview";
const RERUN: &str = "gpt-4-0125-preview";

/// Grades a path under the authors' folder, for both intervals where it has a `#`.
fn answers(variant: &Variant, path: &str) -> Vec<Trial> {
    let mut paths = Vec::from(["1", "2"].map(|interval| path.replace('#', interval)));
    paths.dedup();
    paths
        .iter()
        .flat_map(|own| graded(variant.name, &format!("counterfactual_analogies/{own}")))
        .collect()
}

fn summed_up(variant: &Variant, trials: &[Trial]) -> Value {
    summary(variant.name, Source::Published, trials)
}

fn flagged(trial: &Trial, flag: &str) -> bool {
    trial.flags.iter().any(|own| own == flag)
}

#[test]
#[ignore = "needs the published data"]
fn each_run_gives_its_published_score_at_every_level() {
    for (variant, path, who, right) in [
        (variant::ANSWER_ONLY, format!("{PAPER}_int#_results.npz"), "GPT-4", [138, 41]),
        (variant::ANSWER_ONLY, "at-1694707".into(), "GPT-4", [138, 41]),
        (variant::ANSWER_ONLY, "gpt-4-1106-preview_int#".into(), "GPT-4 1106", [120, 35]),
        (variant::PUZZLE_PROMPT, format!("{RERUN}_int#_results.npz"), "GPT-4", [103, 27]),
        (variant::CHAIN_OF_THOUGHT, format!("{RERUN}_COT"), "GPT-4", [28, 13]),
        (variant::CODE, format!("{PAPER}_code_execution"), "GPT-4", [40, 30]),
        (variant::CODE, format!("{RERUN}_code_execution"), "GPT-4 rerun", [40, 33]),
        (
            variant::CODE_SECOND_ALPHABET,
            format!("{RERUN}_code_execution_int#_altalphabet/acc.npz"),
            "GPT-4",
            [36, 29],
        ),
        (
            variant::CODE_CONTROL,
            format!("{RERUN}_code_execution_control_int#_results.npz"),
            "GPT-4",
            [112, 23],
        ),
    ] {
        let by = summed_up(&variant, &answers(&variant, &path))["by"].take();
        assert_eq!(
            ["1", "2"].map(|own| &by["interval"][own]["accuracy"]["correct"]),
            right,
            "{path}"
        );
        for levels in by.as_object().unwrap().values() {
            for accuracy in levels.as_object().unwrap().values().map(|own| &own["accuracy"]) {
                assert_eq!(accuracy["value"], accuracy["references"][who]["value"], "{path}");
            }
        }
    }
}

#[test]
#[ignore = "needs the published data"]
fn our_reading_gives_all_1800_stored_marks() {
    let control = format!("{RERUN}_code_execution_control");
    for (variant, run) in [
        (variant::ANSWER_ONLY, PAPER),
        (variant::PUZZLE_PROMPT, RERUN),
        (variant::CODE_CONTROL, &control),
    ] {
        let [ours, theirs] = ["_int#_results.npz", "_int#"].map(|end| {
            let trials = answers(&variant, &format!("{run}{end}"));
            Vec::from_iter(trials.into_iter().map(|trial| (trial.id, trial.correct)))
        });
        assert_eq!((ours.len(), ours), (600, theirs));
    }
}

#[test]
#[ignore = "needs the published data"]
fn our_rules_agree_with_the_authors_hand_marks_as_far_as_stated() {
    let reasoned = answers(&variant::CHAIN_OF_THOUGHT, &format!("{RERUN}_COT"));
    assert!(!reasoned.iter().any(|trial| flagged(trial, "marked_otherwise_by_authors")));
    for (run, misread, found) in [(PAPER, 10, 20), (RERUN, 0, 18)] {
        let folder = format!("{run}_code_execution");
        let trials = answers(&variant::CODE, &folder);
        let count = |flag| trials.iter().filter(|trial| flagged(trial, flag)).count();
        assert_eq!(
            [count("marked_otherwise_by_authors"), count("alternative_rule")],
            [misread, found]
        );
        for set in Set::all().map(Set::name) {
            let path =
                published_path(&format!("counterfactual_analogies/{folder}/{set}_results.npz"));
            let accepted: Vec<Mark> = Npz::open(&path).unwrap().get("valid_altrule").unwrap();
            let errors = trials
                .iter()
                .filter(|own| own.condition["set"] == set && own.correct == Some(false));
            for (error, Mark(accepted)) in errors.zip(accepted) {
                assert!(accepted || !flagged(error, "alternative_rule"), "{}", error.id);
            }
        }
    }
}

#[test]
#[ignore = "needs the published data"]
fn the_problems_that_wrap_are_kept_and_flagged() {
    let sets = authors::problems(setup(Source::Published, 0).published).unwrap();
    let problems = Vec::from_iter(sets.iter().flat_map(|(_, analogies)| analogies));
    assert_eq!([problems.len(), problems.iter().filter(|own| wraps(own)).count()], [1200, 24]);
    let trials = answers(&variant::ANSWER_ONLY, "at-1694707");
    assert_eq!(summed_up(&variant::ANSWER_ONLY, &trials)["flags"]["wraps"], 8);
}

#[test]
#[ignore = "needs the published data"]
fn peoples_figures_are_those_of_their_data() {
    let human = reference_figures("reference-analogies.json")["counterfactual"]["human"].take();
    let check = |level: Option<Level>, expected: &Value| {
        let people = task(NAME).references("accuracy", level).remove(0);
        assert_digits("accuracy", &people.value.into(), &expected["accuracy"]);
        assert!((people.sem.unwrap() - expected["sem"].as_f64().unwrap()).abs() < 1e-5);
    };
    check(None, &human["overall"]);
    for set in Set::all() {
        let (interval, theirs) =
            (set.interval.to_string(), &human[format!("interval{}", set.interval)]);
        check(Some(Level { factor: "interval", name: &interval }), &theirs["overall"]);
        check(Some(Level { factor: "set", name: &set.name() }), &theirs[set.transformation.name()]);
    }
}

#[test]
#[ignore = "needs the published data"]
fn the_comprehension_replies_give_43_of_400() {
    let name = "counterfactual/comprehension";
    let trials =
        graded(name, "counterfactual_analogies/counterfactual_comprehension_check_results.npz");
    let summary = summary(name, Source::Published, &trials);
    let accuracy = &summary["metrics"]["accuracy"];
    assert_eq!([&accuracy["correct"], &accuracy["n"]], [43, 400]);
    for accuracy in ["+1", "+2", "-1", "-2"].map(|own| &summary["by"]["offset"][own]["accuracy"]) {
        assert_eq!(accuracy["value"].as_f64().unwrap(), accuracy["references"]["GPT-4"]["value"]);
    }
}

#[test]
#[ignore = "needs the published data"]
fn summaries_of_gpt4s_answers_hold_all_of_the_papers_statistics() {
    use variant::*;
    let paper = [
        answers(&ANSWER_ONLY, "at-1694707"),
        answers(&CODE, &format!("{PAPER}_code_execution")),
        answers(&CODE_SECOND_ALPHABET, &format!("{RERUN}_code_execution_int#_altalphabet")),
    ];
    let older = [answers(&ANSWER_ONLY, "gpt-4-1106-preview_int#")];
    let rerun = [
        answers(&PUZZLE_PROMPT, &format!("{RERUN}_int#_results.npz")),
        answers(&CHAIN_OF_THOUGHT, &format!("{RERUN}_COT")),
        answers(&CODE, &format!("{RERUN}_code_execution")),
        answers(&CODE_CONTROL, &format!("{RERUN}_code_execution_control_int#_results.npz")),
    ];
    let (paper, older, rerun) = (paper.concat(), older.concat(), rerun.concat());
    let (people, pooled) = ("accuracy_against_people", "accuracy_against_people_pooled");
    let checks = [
        ("paper.gpt4_vs_human", &paper, ANSWER_ONLY, people, "model"),
        ("paper.code_execution_vs_human", &paper, CODE, people, "model"),
        ("paper.interval.human", &paper, ANSWER_ONLY, "interval_people", "interval"),
        ("paper.interval.gpt4", &paper, ANSWER_ONLY, "interval_model", "interval"),
        ("paper.interval.code_execution", &paper, CODE, "interval_model", "interval"),
        (
            "paper.alphabets",
            &paper,
            CODE_SECOND_ALPHABET,
            "accuracy_against_code_execution",
            "variant",
        ),
        ("paper.engines", &older, ANSWER_ONLY, "accuracy_against_gpt4", "model"),
        ("rerun.gpt4_vs_human", &rerun, PUZZLE_PROMPT, pooled, "model"),
        ("rerun.cot_vs_human", &rerun, CHAIN_OF_THOUGHT, pooled, "model"),
        ("rerun.code_execution_vs_human", &rerun, CODE, pooled, "model"),
        (
            "rerun.cot_vs_gpt4",
            &rerun,
            CHAIN_OF_THOUGHT,
            "accuracy_against_puzzle_prompt",
            "variant",
        ),
        (
            "rerun.cot_vs_code_execution",
            &rerun,
            CHAIN_OF_THOUGHT,
            "accuracy_against_code_execution",
            "variant",
        ),
        (
            "rerun.control_vs_gpt4",
            &rerun,
            CODE_CONTROL,
            "accuracy_against_puzzle_prompt",
            "variant",
        ),
    ];
    for (id, run, variant, ours, term) in checks {
        assert_statistic(
            &format!("cf.{id}"),
            &summed_up(&variant, run)["analyses"][ours],
            Some(term),
        );
    }
    let entries = reference_figures("reference-analogies.json")["statistics"].take();
    let ids = entries.as_array().unwrap().iter().map(|entry| entry["id"].as_str().unwrap());
    assert_eq!(ids.filter(|id| id.starts_with("cf.")).count(), checks.len());
}
