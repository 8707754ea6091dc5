//! The standard workloads on real weights.

use crate::support::{Sandbox, drift, folder_from, number, workload};

const MODEL: &str = "--model HuggingFaceTB/SmolLM2-135M";

#[test]
#[ignore = "needs the hub and CORVID_REFERENCE"]
fn mc_shares_its_prefixes_and_drifts_little_at_lower_precision() {
    let (sandbox, requests) = (Sandbox::new(), workload("mc.jsonl"));
    let exact = sandbox.score(&format!("{MODEL} --precision f32 --stats stats.json"), &requests);
    let stats = sandbox.json("stats.json");
    println!("{stats}");
    assert_eq!(stats["tokens_requested"], 58_736);
    assert!(number(&stats["tokens_computed"]) <= 8400.0);

    let gguf = folder_from("CORVID_REFERENCE").join("gguf/SmolLM2-135M");
    let at_load = |precision| format!("{MODEL} --precision {precision}");
    let from_file = |precision| format!("--model {}-{precision}.gguf", gguf.display());
    let limits = [
        (at_load("bf16"), 0.015),
        (at_load("f16"), 0.015),
        (at_load("q8_0"), 0.085),
        (from_file("Q8_0"), 0.085),
        (at_load("q4_0"), 0.55),
        (from_file("Q4_0"), 0.55),
    ];
    for (options, limit) in limits {
        let drift = drift(&exact, &sandbox.score(&options, &requests));
        println!("{options} drifts by {drift:.4} nats a choice");
        assert!(drift <= limit);
    }
}

#[test]
#[ignore = "needs the hub"]
fn real_weights_give_the_same_bits_in_any_order_and_batch() {
    let sandbox = Sandbox::new();
    let mut requests = [&workload("mc.jsonl")[..12], &workload("gen.jsonl")[..12]].concat();
    let first = sandbox.score(MODEL, &requests);
    requests.reverse();
    let mut second = sandbox.score(&format!("{MODEL} --threads 3 --batch-tokens 37"), &requests);
    second.reverse();
    assert_eq!(first, second);
}
