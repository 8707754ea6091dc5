//! `corvid compare --by-tensor`.

use std::fs;

use corvid_models::fixtures::edit_weights;
use serde_json::{Value, json};

use crate::support::{Sandbox, folder_from, list, number};

/// Returns ASCII text of that many bytes, in which no long part repeats.
pub fn prose(bytes: usize) -> String {
    let words = (1..).map(|number: usize| format!("crow {} saw, ", number * 7919 % 1009));
    words.flat_map(String::into_bytes).take(bytes).map(char::from).collect()
}

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("text"), prose(400)).unwrap();
    sandbox
}

const TEXT: &str = "--text text --text-window 64";

fn by_tensor(sandbox: &Sandbox, options: &str) -> Value {
    let call = format!("compare --by-tensor --json {options}");
    serde_json::from_str(&sandbox.corvid(&call).succeeded().stdout).unwrap()
}

/// Returns the second side's score on the text, from the engine and whole models.
pub fn compared(sandbox: &Sandbox, sides: &str) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let rest = "--task digit-matrices --limit 1 --timing-rounds 0 --json";
    let call = format!("compare {sides} {TEXT} {rest} --out {}", folder.path().display());
    let comparison: Value =
        serde_json::from_str(&sandbox.corvid(&call).succeeded().stdout).unwrap();
    comparison["sides"][1]["text"].clone()
}

/// A quantized side of `compare` also rounds its KV cache, which the tolerance allows for.
#[track_caller]
fn assert_total_is_compares(sandbox: &Sandbox, model: &str) {
    let own = by_tensor(sandbox, &format!("--model {model} --precision q4_0 {TEXT}"));
    let theirs = compared(sandbox, &format!("--model {model} --precision auto,q4_0"));
    let (ours, expected) = (number(&own["total"]["kl"]), number(&theirs["divergence"]["kl"]));
    assert!(expected > 0.0 && (ours / expected - 1.0).abs() < 0.03, "{model}: {ours}, {expected}");
    assert_eq!(own["sample"]["positions"], theirs["divergence"]["positions"], "{model}");
}

#[test]
fn the_total_is_the_kl_that_compare_measures() {
    assert_total_is_compares(&sandbox(), "tiny");
}

#[test]
#[ignore = "needs CORVID_REFERENCE"]
fn the_total_is_compares_for_every_kind_of_layer() {
    let (sandbox, families) = (sandbox(), folder_from("CORVID_REFERENCE").join("families"));
    for name in ["gpt2", "phi3", "gemma2", "mixtral", "gemma4-small", "qwen3_5-moe"] {
        assert_total_is_compares(&sandbox, families.join(name).to_str().unwrap());
    }
}

#[test]
fn the_loss_is_found_in_the_one_tensor_that_a_precision_changes() {
    let sandbox = sandbox();
    // Multiples of 1/64 are exact in f16.
    let rounded = edit_weights(&sandbox.path("tiny/model.safetensors"), |tensors| {
        for (_, tensor) in tensors.iter_mut().filter(|(name, _)| !name.contains("1.mlp.down")) {
            *tensor =
                tensor.affine(64.0, 0.0).unwrap().round().unwrap().affine(1.0 / 64.0, 0.0).unwrap();
        }
    });
    rounded.unwrap();
    let losses = by_tensor(&sandbox, &format!("--model tiny --precision f16 {TEXT}"));
    let total = number(&losses["total"]["kl"]);
    assert!(total > 0.0);
    for (groups, count, lossy) in [("kinds", 9, "mlp.down_proj"), ("bands", 2, "1")] {
        assert_eq!(list(&losses[groups]).len(), count);
        for group in list(&losses[groups]) {
            let expected = if group["name"] == lossy { total } else { 0.0 };
            assert_eq!(number(&group["kl"]), expected, "{group}");
        }
    }
    // Each of two layers' 64 by 96 weights loses two bytes.
    assert_eq!(losses["kinds"][0]["bytes_saved"], 2 * 64 * 96 * 2);
}

#[test]
fn the_tables_name_each_group_and_no_setting_changes_them() {
    let sandbox = sandbox();
    let call = "compare --by-tensor --model tiny --precision q4_0 --kl-tokens 300 --out found";
    let tables = sandbox.corvid(call).succeeded().stdout;
    for word in ["against f32", "digit-matrices", "mlp.down_proj", "q4_0", "KL per GiB"] {
        assert!(tables.contains(word), "{word} is not in {tables}");
    }
    assert!(tables.lines().all(|line| line.len() <= 100), "{tables}");
    let saved = sandbox.json("found/by-tensor.json");
    sandbox.corvid(&format!("{call} --threads 3 --batch-tokens 7")).succeeded();
    assert_eq!(sandbox.json("found/by-tensor.json"), saved);
}

#[test]
fn a_call_without_one_full_model_and_one_lower_precision_is_refused() {
    let sandbox = sandbox();
    corvid_models::fixtures::write_gguf(&sandbox.path("q8.gguf"), json!({})).unwrap();
    for (options, cause) in [
        ("--model tiny", "one precision"),
        ("--model tiny --precision q8_0,q4_0", "one precision"),
        ("--model tiny --model q8.gguf --precision q4_0", "one --model"),
        ("--model tiny --precision f32", "changes no tensor"),
        ("--model q8.gguf --precision q4_0", "quantized already"),
        ("--model tiny --precision q4_0 --until-decided", "--until-decided"),
        ("--model tiny --precision q4_0 --text text --kl-tokens 0", "--kl-tokens"),
    ] {
        sandbox.corvid(&format!("compare --by-tensor {options}")).refused(&[cause]);
    }
}
