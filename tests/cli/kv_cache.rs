//! `--kv-precision`, and the KL by position that shows what it costs.

use std::fs;

use corvid::{Model, Options};
use serde_json::{Value, json};

use crate::compare::compare;
use crate::support::{Sandbox, drift, folder_from, list, number, workload};

const ITEM: &str = r#"{"context": "a", "choices": [" b", " c"], "answer": " b", "max_tokens": 1}"#;

/// The model at `wide` has two layers, each with one KV head of 64.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    let heads = json!({"head_dim": 64, "num_attention_heads": 2, "num_key_value_heads": 1});
    sandbox.model("wide", 0, heads);
    fs::write(sandbox.path("one.jsonl"), ITEM).unwrap();
    let text = String::from_iter((1..150).map(|number| format!("{} ", number * 7919 % 1000)));
    fs::write(sandbox.path("text.txt"), text).unwrap();
    sandbox
}

fn column<'a>(rows: &'a Value, key: &str) -> Vec<&'a Value> {
    list(rows).iter().map(|row| &row[key]).collect()
}

#[test]
fn coarser_caches_drift_further_and_never_with_the_batch() {
    let sandbox = sandbox();
    let requests = Vec::from_iter(workload("mc.jsonl").into_iter().take(12).map(|mut request| {
        let context = request["context"].as_str().unwrap();
        request["context"] = context[context.len().saturating_sub(100)..].into();
        request
    }));
    let score = |options: &str| sandbox.score(&format!("--model wide {options}"), &requests);
    let exact = score("");
    assert_eq!(exact, score("--kv-precision f32"));
    let [f16, q8_0, q4_0] =
        ["f16", "q8_0", "q4_0"].map(|kv| score(&format!("--kv-precision {kv}")));
    let drifts = [&f16, &q8_0, &q4_0].map(|replies| drift(&exact, replies));
    assert!(drifts[0] > 0.0 && drifts.is_sorted_by(|a, b| 3.0 * a < *b), "{drifts:?}");
    assert_eq!(q4_0, score("--kv-precision q4_0 --batch-tokens 7 --threads 1"));
    let portable = drift(&q4_0, &score("--kv-precision q4_0 --kernels portable"));
    assert!(portable < drifts[2] / 5.0, "{portable} beside {drifts:?}");
}

/// llama.cpp's blocks of 32 take 34 bytes and 18, and a token has 8 blocks here.
#[test]
fn the_same_budget_holds_more_tokens_of_a_quantized_cache() {
    let sandbox = sandbox();
    for (kv, bytes, tokens) in
        [("f16", 512, "2,048"), ("q8_0", 272, "3,855"), ("q4_0", 144, "7,281")]
    {
        let call = format!("run --model wide --task one.jsonl --kv-memory 1 --kv-precision {kv}");
        let plan = sandbox.corvid(&format!("{call} --dry-run")).succeeded().stdout;
        let line = format!("{kv}, at {bytes} bytes a token, so that budget holds {tokens} tokens");
        assert!(plan.contains(&line), "{plan}");
        sandbox.corvid(&call).succeeded();
        let manifest = sandbox.json(&format!("runs/wide-f32-kv_{kv}-one-seed0/manifest.json"));
        assert_eq!(manifest["model"]["kv_precision"], kv);
        assert_eq!(manifest["launches"][0]["settings"]["kv_tokens"], (1 << 20) / bytes);
    }
}

#[test]
fn a_cache_that_cannot_be_used_is_refused() {
    let sandbox = sandbox();
    for command in ["run --dry-run", "run", "bench", "compare --precision f32,f16"] {
        let outcome = sandbox.corvid(&format!("{command} --model tiny --kv-precision q8_0"));
        outcome.refused(&["q8_0", "head size of 16", "--kv-precision f16"]);
    }
    sandbox.corvid("run --model wide --kv-precision q5_0").refused(&["q5_0", "q8_0, q4_0"]);
    let call = "run --model wide --task one.jsonl --out run --kv-precision";
    sandbox.corvid(&format!("{call} q8_0")).succeeded();
    sandbox.corvid(&format!("{call} auto")).refused(&["the KV cache in q8_0, not f32"]);

    let load = |name: &str, kv| {
        let options = Options::default().kv_precision(kv).on_event(|_| {});
        Model::load_with(sandbox.path(name).to_str().unwrap(), &options)
    };
    assert!(load("wide", "q4_0").is_ok());
    for (name, kv) in [("tiny", "q4_0"), ("wide", "q4_0,f16"), ("wide", "q3")] {
        assert!(load(name, kv).err().unwrap().is_bad_input(), "{kv}");
    }
}

#[test]
fn a_list_makes_sides_with_a_kl_by_position() {
    let sandbox = sandbox();
    let call = "--model wide --kv-precision auto,q8_0,q4_0 --task one.jsonl --timing-rounds 0 --text text.txt --out out";
    let sides = &compare(&sandbox, &format!("{call} --text-window 128"))["sides"];
    let labels = ["f32", "q8_0", "q4_0"].map(|kv| format!("wide at f32, {kv} cache"));
    assert_eq!(json!(column(sides, "label")), json!(labels));
    assert_eq!(json!(column(sides, "kv_bytes_per_token")), json!([1024, 272, 144]));
    let bands = &sides[2]["kl_by_position"];
    assert_eq!(json!(column(bands, "first")), json!([0, 8, 16, 32, 64]));
    assert_eq!(json!(column(bands, "last")), json!([7, 15, 31, 63, 126]));
    assert_eq!(bands[4]["kl"], sides[2]["text"]["divergence"]["kl"]);
    assert!(sandbox.read("out/report.html").contains("KL on the text by position"));

    // In a text of one window, an early band has the positions that a shorter window scores.
    let in_one_window = |length: usize| {
        let text = "a quick brown fox jumps over a lazy dog. ".repeat(2);
        fs::write(sandbox.path("text.txt"), &text[..length - 1]).unwrap();
        compare(&sandbox, call)["sides"][2].take()
    };
    let short = in_one_window(33);
    let band = &in_one_window(64)["kl_by_position"][2];
    assert_eq!(band["kl"], short["text"]["divergence"]["kl"]);

    let table = sandbox.corvid(&format!("compare {call} --markdown")).succeeded().stdout;
    assert!(table.contains("| KL from position | 0 | 8 | 16 | 32 |"), "{table}");
}

#[test]
fn a_long_window_keeps_few_states_and_must_fit_the_cache() {
    let sandbox = sandbox();
    let call = "--model wide --kv-precision f32,q4_0 --task one.jsonl --timing-rounds 0 --text text.txt --text-window 256";
    let text = &compare(&sandbox, &format!("{call} --kl-tokens 16"))["sides"][1]["text"];
    assert_eq!(json!([text["tokens"], text["divergence"]["positions"]]), json!([254, 16]));

    sandbox.model("wide", 0, json!({"head_dim": 64, "num_hidden_layers": 5}));
    let outcome = sandbox.corvid(&format!("compare {call} --kv-memory 1 --out other"));
    outcome.refused(&["256 tokens", "f32 KV cache has room for 204", "--text-window"]);
    assert!(!sandbox.path("other").exists());
}

#[test]
fn a_benchmark_times_each_cache() {
    let call = "bench --model wide --kv-precision auto,q4_0 -p 8 -n 0 -r 1 --limit 0";
    let sandbox = sandbox();
    let found = sandbox.corvid(&format!("{call} --json")).succeeded().stdout;
    let found: Value = serde_json::from_str(&found).unwrap();
    assert_eq!(column(&found["sweep"], "kv_precision"), ["f32", "q4_0"]);
    assert!(sandbox.corvid(call).succeeded().stdout.contains("f32, q4_0 cache"));
}

#[test]
#[ignore = "needs CORVID_REFERENCE"]
fn perplexity_under_each_cache_matches_llama_cpp() {
    let (sandbox, folder) = (sandbox(), folder_from("CORVID_REFERENCE").join("kv-cache"));
    let cases: Value =
        serde_json::from_slice(&fs::read(folder.join("cases.json")).unwrap()).unwrap();
    assert!(!list(&cases).is_empty());
    for case in list(&cases) {
        let [model, text] = ["model", "text"].map(|key| case[key].as_str().unwrap());
        let expected = case["perplexities"].as_object().unwrap();
        let caches = Vec::from_iter(expected.keys().map(String::as_str)).join(",");
        let call = format!(
            "--model {model} --kv-precision {caches} --task one.jsonl --timing-rounds 0 --kl-tokens 0 --text {text} --text-window {}",
            case["window"]
        );
        for side in list(&compare(&sandbox, &call)["sides"]) {
            let (label, ours) = (&side["label"], number(&side["text"]["perplexity"]));
            let theirs = number(&expected[side["kv_precision"].as_str().unwrap()]);
            println!("{label}: {ours}, and with llama.cpp {theirs}");
            assert!((ours / theirs - 1.0).abs() < number(&case["tolerance"]), "{label}");
        }
    }
}
