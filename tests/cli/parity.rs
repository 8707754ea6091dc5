//! Our answers against those of transformers, which the scripts in `tests/reference` record.

use std::path::Path;

use serde_json::Value;

use crate::seeded::{self, Case, read_json};
use crate::support::{Sandbox, folder_from, list, number};

pub const TOLERANCE: f64 = 1e-3;

/// Checks every case in a folder of `CORVID_REFERENCE`, and prints its largest error.
fn check_cases(folder: &str, options: &str) {
    let folder = folder_from("CORVID_REFERENCE").join(folder);
    let paths = std::fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
    let cases =
        Vec::from_iter(paths.filter(|path| path.extension().is_some_and(|end| end == "json")));
    assert!(!cases.is_empty(), "{} holds no cases", folder.display());
    let failures = cases.iter().filter(|case| {
        let error = largest_error(case, options);
        println!("{} {options}: off by at most {error:.1e}", case.file_stem().unwrap().display());
        error > TOLERANCE
    });
    assert_eq!(failures.count(), 0, "cases are off by more than {TOLERANCE}");
}

/// Has the program answer a case's requests, and returns how far off it is.
fn largest_error(case: &Path, options: &str) -> f64 {
    let case = read_json(case);
    let options = format!("--model {} --precision f32 {options}", case["model"].as_str().unwrap());
    distance(&Sandbox::empty().score(&options, list(&case["requests"])), list(&case["replies"]))
}

/// Returns the largest difference in nats a token. Other text, or other tokens, are infinitely far off.
pub fn distance(replies: &[Value], expected: &[Value]) -> f64 {
    assert_eq!(replies.len(), expected.len());
    let mut largest = 0.0f64;
    for (ours, theirs) in replies.iter().zip(expected) {
        let tokens = |reply: &Value| {
            let choices = reply["choices"].as_array().into_iter().flatten();
            Vec::from_iter(choices.flat_map(|choice| list(&choice["token_logprobs"])).map(number))
        };
        let (a, b) = (tokens(ours), tokens(theirs));
        if a.len() != b.len()
            || ours["text"] != theirs["text"]
            || ours["finish"] != theirs["finish"]
        {
            println!("{ours} is not {theirs}");
            return f64::INFINITY;
        }
        largest = a.iter().zip(&b).map(|(a, b)| (a - b).abs()).fold(largest, f64::max);
    }
    largest
}

#[test]
#[ignore = "needs the hub and CORVID_REFERENCE"]
fn real_models_match_transformers() {
    check_cases("real", "--kernels auto");
    check_cases("real", "--kernels portable");
}

#[test]
#[ignore = "needs the hub and CORVID_REFERENCE"]
fn adapters_match_pefts_merged_models() {
    check_cases("adapters", "");
}

#[test]
fn a_tiny_checkpoint_of_each_family_matches_transformers() {
    let (sandbox, recorded) = (Sandbox::empty(), seeded::committed());
    let requests = read_json(&recorded.join("requests.json"));
    let mut failures = Vec::new();
    for (name, case) in Case::read_all(&recorded) {
        case.write_checkpoint(&sandbox.path(&name));
        for options in [
            "--kernels auto",
            "--batch-tokens 1",
            "--kernels portable --batch-tokens 19",
            "--kernels portable --device cpu,cpu --split",
        ] {
            let options = format!("--model {name} --precision f32 {options}");
            if name == "gemma4-small" && options.contains("--split") {
                sandbox
                    .corvid(&format!("score {options} -"))
                    .refused(&["share their keys", "--device"]);
                continue;
            }
            let error = distance(&sandbox.score(&options, list(&requests)), &case.replies);
            println!("{options}: off by at most {error:.1e}");
            failures.extend((error > TOLERANCE).then_some(options));
        }
    }
    assert!(failures.is_empty(), "these are off by more than {TOLERANCE}: {failures:#?}");
}

#[test]
#[ignore = "needs CORVID_REFERENCE"]
fn the_committed_answers_are_what_transformers_gives() {
    let folders = [seeded::committed(), folder_from("CORVID_REFERENCE").join("recorded")];
    let fix = "record the families again; see docs/testing.md";
    let [committed, fresh] = folders.each_ref().map(|own| read_json(&own.join("requests.json")));
    assert_eq!(committed, fresh, "{fix}");
    let [committed, fresh] = folders.each_ref().map(|own| Case::read_all(own));
    assert!(committed.keys().eq(fresh.keys()), "{fix}");
    for ((name, committed), fresh) in committed.iter().zip(fresh.values()) {
        assert!(committed.files() == fresh.files(), "{name} is another checkpoint; {fix}");
        // PyTorch's last bits depend on the CPU too.
        assert!(distance(&committed.replies, &fresh.replies) < TOLERANCE / 5.0, "{name}: {fix}");
    }
}

#[test]
#[ignore = "needs CORVID_REFERENCE"]
fn an_f32_gguf_matches_its_twin() {
    check_cases("gguf", "");
    check_cases("gguf", "--kernels portable");
}
