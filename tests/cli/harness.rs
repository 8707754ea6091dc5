//! The standard benchmarks against lm-evaluation-harness, as `tests/reference/harness.py` recorded it.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use crate::definitions::hub;
use crate::support::{Sandbox, finish, folder_from, list, number, to_lines};

fn recorded(name: &str) -> PathBuf {
    folder_from("CORVID_REFERENCE").join("harness").join(name)
}

fn read(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// Hashes the harness's pairs of a context and a continuation, as one line of an export gives them.
fn digest(task: &str, item: &Value) -> String {
    let (context, choices) = (item["context"].as_str().unwrap(), item["choices"].as_array());
    let pair = |choice: &Value| match item["continuation"].as_str() {
        Some(rest) => format!("{context}{}\0{rest}\0", choice.as_str().unwrap()),
        None => format!("{context}\0{}\0", choice.as_str().unwrap()),
    };
    let text = choices.map_or_else(|| format!("{context}\0"), |own| own.iter().map(pair).collect());
    format!("{task} {:.16x}", Sha256::digest(text))
}

#[test]
#[ignore = "needs the recorded reference"]
fn every_prompt_from_a_hub_is_the_harnesss() {
    let (sandbox, datasets) = (Sandbox::empty(), recorded("datasets"));
    let hub = hub(move |id| {
        let files =
            WalkDir::new(datasets.join(id)).into_iter().flatten().map(|entry| entry.into_path());
        let name =
            |path: &Path| path.strip_prefix(datasets.join(id)).unwrap().to_str().unwrap().into();
        files.filter(|path| path.is_file()).map(|path| (name(&path), path)).collect()
    });
    for case in list(&read(&recorded("prompts.json"))) {
        let (task, shots) = (case["task"].as_str().unwrap(), &case["shots"]);
        let mut command = sandbox.command(&format!("tasks export {task} --shots {shots}"));
        command.env_clear().env("HF_HOME", sandbox.path("hf")).env("HF_ENDPOINT", &hub.url);
        let items = finish(&mut command, b"").succeeded().lines();
        assert_eq!(items.len(), list(&case["digests"]).len(), "{task}");
        for (item, expected) in items.iter().zip(list(&case["digests"])) {
            assert_eq!(digest(task, item), *expected, "{item}");
        }
        println!("{task}, {shots}-shot: {} prompts are equal", items.len());
    }
}

/// The model's context is so short that some prompts are cut, and each article has many windows.
#[test]
#[ignore = "needs the recorded reference"]
fn every_figure_is_the_harnesss() {
    let sandbox = Sandbox::empty();
    let (figures, datasets) = (read(&recorded("figures.json")), recorded("datasets"));
    for case in list(&figures["cases"]) {
        let (task, model) = (case["task"].as_str().unwrap(), figures["model"].as_str().unwrap());
        let flags = format!(
            "--precision f32 --truncate --limit {} --datasets {}",
            case["limit"],
            datasets.display()
        );
        sandbox
            .corvid(&format!("run --model {model} --task {task} {flags} --out {task}"))
            .succeeded();
        let metrics = &sandbox.json(&format!("{task}/summary.json"))["tasks"][task]["metrics"];
        for (name, expected) in case["metrics"].as_object().unwrap() {
            let (ours, theirs) = (number(&metrics[name]["value"]), number(expected));
            println!("{task}, {name}: {ours} and {theirs}");
            assert!((ours - theirs).abs() <= 1e-4 * theirs.max(1.0));
        }
        let trials = crate::support::from_lines(&sandbox.read(&format!("{task}/trials.jsonl")));
        for (trial, reply) in trials.iter().zip(list(&case["replies"])) {
            assert_eq!(trial["response"], *reply);
        }
    }
}

#[test]
#[ignore = "needs the recorded reference"]
fn gsm8ks_own_solutions_are_all_right() {
    let (sandbox, task) =
        (Sandbox::empty(), format!("gsm8k --datasets {}", recorded("datasets").display()));
    let items = sandbox.corvid(&format!("tasks export {task}")).succeeded().lines();
    let answers = Vec::from_iter(
        items.iter().map(|item| json!({"id": item["id"], "response": item["answer"]})),
    );
    fs::write(sandbox.path("answers.jsonl"), to_lines(&answers)).unwrap();
    sandbox
        .corvid(&format!("grade --task {task} --answers answers.jsonl --out graded"))
        .succeeded();
    let metrics = &sandbox.json("graded/summary.json")["tasks"]["gsm8k"]["metrics"];
    assert_eq!(
        ["exact_match_strict", "exact_match_flexible"]
            .map(|name| number(&metrics[name]["correct"])),
        [1319.0; 2]
    );
}
