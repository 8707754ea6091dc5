//! Our answers against those of transformers, which the scripts in `tests/reference` record.

use std::path::Path;

use serde_json::Value;

use crate::support::{Sandbox, folder_from, list, number};

const TOLERANCE: f64 = 1e-3;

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

/// In nats a token. Other text, or other tokens, are infinitely far off.
fn largest_error(case: &Path, options: &str) -> f64 {
    let case: Value = serde_json::from_slice(&std::fs::read(case).unwrap()).unwrap();
    let options = format!("--model {} --precision f32 {options}", case["model"].as_str().unwrap());
    let replies = Sandbox::new().score(&options, list(&case["requests"]));
    assert_eq!(replies.len(), list(&case["replies"]).len());
    let mut largest = 0.0f64;
    for (ours, theirs) in replies.iter().zip(list(&case["replies"])) {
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
#[ignore = "needs CORVID_REFERENCE"]
fn a_tiny_checkpoint_of_each_family_matches_transformers() {
    for options in [
        "--kernels auto",
        "--batch-tokens 1",
        "--kernels portable --batch-tokens 19",
        "--kernels portable --device cpu,cpu",
    ] {
        check_cases("families", options);
    }
}

#[test]
#[ignore = "needs CORVID_REFERENCE"]
fn an_f32_gguf_matches_its_twin() {
    check_cases("gguf", "");
    check_cases("gguf", "--kernels portable");
}
