//! Models with recurrent layers share their prefixes as dense ones do, within a budget of states.

use std::fs;

use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::support::{Sandbox, drift, list, number, workload};

/// This leaves 16 states, which is half of what a real model gets by default.
const HYBRID: &str = "--model hybrid --state-memory 1";

/// The models `hybrid` and `dense` have one tokenizer.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::empty();
    sandbox.model("dense", 0, json!({"max_position_embeddings": 8192}));
    sandbox.model("hybrid", 0, hybrid(112));
    sandbox
}

fn hybrid(value_size: usize) -> Value {
    json!({
        "model_type": "qwen3_5_text", "max_position_embeddings": 8192, "head_dim": 16,
        "full_attention_interval": 2, "linear_num_key_heads": 1, "linear_num_value_heads": 2,
        "linear_key_head_dim": 64, "linear_value_head_dim": value_size,
    })
}

/// Returns the tokens that the hybrid model computes, as a multiple of the dense one's.
fn cost_of_scoring(sandbox: &Sandbox, requests: &[Value]) -> f64 {
    let [hybrid, dense] = [HYBRID, "--model dense"].map(|model| {
        sandbox.score(&format!("{model} --stats stats.json"), requests);
        number(&sandbox.json("stats.json")["tokens_computed"])
    });
    println!("{hybrid} tokens computed for {dense}");
    hybrid / dense
}

#[test]
fn multiple_choice_costs_little_more_than_on_a_dense_model() {
    assert!(cost_of_scoring(&sandbox(), &workload("mc.jsonl")) <= 1.15);
}

#[test]
fn the_examples_of_each_subject_are_computed_about_once() {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let mut question = || {
        let text = String::from_iter((0..30).map(|_| random.random_range('a'..='z')));
        format!("Question: {text}\nAnswer:")
    };
    let mut requests = Vec::new();
    for _ in 0..24 {
        let examples = String::from_iter((0..5).map(|_| question() + " A\n\n"));
        let item = |_| json!({"context": examples.clone() + &question(), "choices": [" A", " B"]});
        requests.extend((0..8).map(item));
    }
    requests.shuffle(&mut random);
    assert!(cost_of_scoring(&sandbox(), &requests) <= 1.02);
}

#[test]
fn an_n_back_turn_computes_only_its_new_tokens() {
    let sandbox = sandbox();
    let turns = "{% for m in messages %}<{{ m.role }}>{{ m.content }}</s>{% endfor %}<assistant>";
    fs::write(sandbox.path("plain.jinja"), turns).unwrap();
    // As Qwen's does, it leaves the empty trace out of earlier turns.
    fs::write(sandbox.path("qwen.jinja"), format!("{turns}<think></think>")).unwrap();
    for template in ["plain", "qwen"] {
        let [hybrid, dense] = [HYBRID, "--model dense"].map(|model| {
            let out = format!("{template}-{}", model.len());
            let blocks = "--task n-back/verbal --limit 9 --n 2 --forced-choice";
            let options = format!("{model} --chat-template {template}.jinja --out {out}");
            sandbox.corvid(&format!("run {blocks} {options}")).succeeded();
            sandbox.json(&format!("{out}/manifest.json"))["launches"][0].take()
        });
        assert_eq!(hybrid["settings"]["recurrent_states"], 16);
        assert_eq!(dense["settings"].get("recurrent_states"), None);
        let [hybrid, dense] = [hybrid, dense].map(|launch| number(&launch["tokens_computed"]));
        println!("{template}: {hybrid} tokens computed for {dense}");
        assert!(hybrid <= 1.02 * dense, "{template}");
    }
}

#[test]
fn order_threads_batch_and_budgets_change_no_bit_with_states_or_experts() {
    let (sandbox, mut random) = (Sandbox::empty(), ChaCha8Rng::seed_from_u64(0));
    // Only two of its states fit 1 MiB.
    sandbox.model("hybrid", 0, hybrid(672));
    sandbox.model("experts", 0, json!({"model_type": "granitemoe", "num_local_experts": 5}));
    let mut requests = [&workload("gen.jsonl")[..6], &workload("mc.jsonl")[..6]].concat();
    for model in ["hybrid", "experts", "hybrid --precision q8_0", "experts --precision q8_0"] {
        requests.sort_by_key(|request| request["id"].to_string());
        let expected = sandbox.score(&format!("--model {model}"), &requests);
        for options in [
            "--threads 1 --batch-tokens 1",
            "--threads 3 --batch-tokens 43",
            "--batch-tokens 17 --kv-memory 1 --state-memory 1",
        ] {
            requests.shuffle(&mut random);
            let mut replies = sandbox.score(&format!("--model {model} {options}"), &requests);
            replies.sort_by_key(|reply| reply["id"].to_string());
            assert_eq!(replies, expected, "{model} {options}");
        }
    }
}

#[test]
fn the_portable_kernels_and_a_split_follow_the_same_links() {
    let (sandbox, requests) = (sandbox(), &workload("mc.jsonl")[..4]);
    let tuned = sandbox.score(HYBRID, requests);
    for options in ["--kernels portable", "--device cpu,cpu --split"] {
        let replies = sandbox.score(&format!("{HYBRID} {options} --batch-tokens 20"), requests);
        assert!(drift(&tuned, &replies) < 1e-3, "{options}");
    }
}

#[test]
fn running_text_and_timed_streams_carry_their_states_across_batches() {
    let sandbox = sandbox();
    fs::write(sandbox.path("text.txt"), "The crow found a pebble. ".repeat(12)).unwrap();
    let [whole, cut] = [999, 7].map(|batch| {
        let sides = "--precision f32,f16 --task digit-matrices --limit 2 --timing-rounds 0";
        let options =
            format!("--text text.txt --text-window 64 --batch-tokens {batch} --out {batch}");
        let shown = sandbox.corvid(&format!("compare {HYBRID} {sides} {options} --json"));
        let found: Value = serde_json::from_str(&shown.succeeded().stdout).unwrap();
        Vec::from_iter(list(&found["sides"]).iter().map(|side| side["text"].clone()))
    });
    assert!(number(&whole[0]["perplexity"]) > 1.0 && whole[1]["divergence"].is_object());
    assert_eq!(whole, cut);

    let bench = format!("bench {HYBRID} -p 20 -n 3 --depth 9 --batch-tokens 7 --limit 0 -r 1");
    sandbox.corvid(&format!("{bench} --streams 8")).succeeded();
    sandbox.corvid(&format!("{bench} --streams 9")).refused(&["18 recurrent", "--state-memory"]);
}

#[test]
fn the_memory_plan_counts_the_states_of_a_real_model() {
    let sandbox = Sandbox::new();
    let config = json!({
        "model_type": "qwen3_5_text", "vocab_size": 248_320, "hidden_size": 1024, "intermediate_size": 3584,
        "num_hidden_layers": 24, "num_attention_heads": 8, "num_key_value_heads": 2,
        "linear_num_value_heads": 16, "tie_word_embeddings": true,
    });
    fs::create_dir(sandbox.path("qwen")).unwrap();
    fs::write(sandbox.path("qwen/config.json"), config.to_string()).unwrap();
    let dry_run = |options: &str| {
        let model = "--model qwen --random-weights --precision q4_0 --dry-run";
        sandbox.corvid(&format!("run --task digit-matrices --limit 1 {model} {options}"))
    };
    // 18 layers each keep 16 matrices of 128 by 128, and 4 inputs of 6,144, in f32.
    assert!(dry_run("").succeeded().stdout.contains("630.00 MiB for 32 recurrent states"));
    assert!(dry_run("--state-memory 40").succeeded().stdout.contains("for 2 recurrent states"));
    dry_run("--state-memory 39").refused(&["raise --state-memory to 40"]);
    dry_run("--state-memory 99999999999999").refused(&["lower --state-memory"]);

    let unused = sandbox.feed("score - --model tiny --state-memory 9", "").succeeded();
    assert!(unused.stderr.contains("--state-memory has no effect"));
}
