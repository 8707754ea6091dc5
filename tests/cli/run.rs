use serde_json::json;

use crate::support::{Sandbox, from_lines, list, number};

const RUN: &str = "run --model tiny --task digit-matrices";

#[test]
fn a_run_prints_its_scores_and_fills_its_folder() {
    let sandbox = Sandbox::new();
    let printed = sandbox.corvid(&format!("{RUN} --limit 64 --out a")).succeeded().stdout;
    for word in ["free answer", "8-way choice", "people", "GPT-3", "59.1%", "91.1%", "tokens/s"] {
        assert!(printed.contains(word), "{word} is missing from:\n{printed}");
    }
    let manifest = sandbox.json("a/manifest.json");
    assert_eq!(
        (&manifest["format_version"], &manifest["model"]["precision"]),
        (&json!(1), &json!("f32"))
    );

    let trials = from_lines(&sandbox.read("a/trials.jsonl"));
    let summary = &sandbox.json("a/summary.json")["tasks"]["digit-matrices"];
    for (metric, mark) in [("accuracy", "correct"), ("choice_accuracy", "choice_correct")] {
        let (metric, right) = (
            &summary["metrics"][metric],
            trials.iter().filter(|trial| trial[mark] == true).count(),
        );
        assert_eq!((number(&metric["value"]), &metric["n"]), (right as f64 / 64.0, &json!(64)));
        assert!(
            (number(&metric["ci95"][0])..number(&metric["ci95"][1]))
                .contains(&number(&metric["value"]))
        );
    }
    let subtypes = summary["by"]["subtype"].as_object().unwrap();
    assert_eq!(subtypes.values().filter(|metrics| metrics["accuracy"]["n"] == 2).count(), 32);
}

#[test]
fn a_run_agrees_with_scoring_its_export() {
    let sandbox = Sandbox::new();
    sandbox.corvid(&format!("{RUN} --limit 40 --seed 5 --out a")).succeeded();
    let mut items =
        sandbox.corvid("tasks export digit-matrices --limit 40 --seed 5").succeeded().lines();
    let scored = sandbox.score("--model tiny", &items);
    items.iter_mut().for_each(|item| item["choices"] = json!(null));
    let generated = sandbox.score("--model tiny", &items);

    for (index, trial) in from_lines(&sandbox.read("a/trials.jsonl")).iter().enumerate() {
        let mean = |choice: &serde_json::Value| {
            number(&choice["logprob"]) / list(&choice["token_logprobs"]).len() as f64
        };
        let means = Vec::from_iter(list(&scored[index]["choices"]).iter().map(mean));
        assert_eq!(
            means[number(&trial["chosen"]) as usize],
            means.iter().copied().fold(f64::MIN, f64::max)
        );
        assert_eq!(
            (&trial["id"], &trial["response"]),
            (&items[index]["id"], &generated[index]["text"])
        );
    }
}

#[test]
fn the_same_command_finds_its_default_folder_again() {
    let sandbox = Sandbox::new();
    sandbox.corvid("run --task digit-matrices --model ./tiny --limit 4").succeeded();
    assert!(
        sandbox
            .corvid("run --task digit-matrices --model ./tiny --limit 4")
            .succeeded()
            .stderr
            .contains("kept 4")
    );
}

#[test]
fn items_beyond_the_context_fail_and_are_not_counted_as_wrong() {
    let sandbox = Sandbox::new();
    sandbox.model("short", 0, json!({"max_position_embeddings": 50}));
    sandbox
        .corvid("run --task digit-matrices --model short --limit 32 --out a")
        .refused(&["context of 50"]);
    let summary = &sandbox.json("a/summary.json")["tasks"]["digit-matrices"];
    let (failed, counted) =
        (number(&summary["outcomes"]["failed"]), number(&summary["metrics"]["accuracy"]["n"]));
    assert!(failed > 0.0 && counted > 0.0 && failed + counted == 32.0, "{summary}");
}

#[test]
fn failed_items_run_again_once_their_cause_is_mended() {
    let sandbox = Sandbox::new();
    sandbox.model("deep", 0, json!({"num_hidden_layers": 40, "num_key_value_heads": 4}));
    sandbox
        .corvid("run --task digit-matrices --model deep --limit 4 --out a --kv-memory 1")
        .refused(&["--kv-memory"]);
    sandbox.corvid("run --task digit-matrices --model deep --limit 4 --out a").succeeded();
    assert_eq!(
        sandbox.json("a/summary.json")["tasks"]["digit-matrices"]["metrics"]["accuracy"]["n"],
        4
    );
}

#[test]
fn the_suite_runs_on_a_model_with_a_short_context_and_no_chat_format() {
    let sandbox = Sandbox::new();
    sandbox.model("short", 0, serde_json::json!({"max_position_embeddings": 384}));
    sandbox.edit_json("short/tokenizer_config.json", |config| {
        config.as_object_mut().unwrap().remove("chat_template");
    });
    let notices = sandbox.corvid("run --model short --out suite").succeeded().stderr;
    assert!(!notices.contains("chat template"), "{notices}");
    let summary = sandbox.json("suite/summary.json");
    let tasks = Vec::from_iter(summary["tasks"].as_object().unwrap().keys());
    assert_eq!(tasks, ["digit-matrices", "letter-strings", "verbal-analogies/fresh"]);
}
