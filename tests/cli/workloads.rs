//! The standard workloads on real weights.

use crate::support::{Sandbox, drift, number, workload};

const MODEL: &str = "--model HuggingFaceTB/SmolLM2-135M";

#[test]
#[ignore = "needs the hub"]
fn mc_shares_its_prefixes_and_drifts_little_at_lower_precision() {
    let (sandbox, requests) = (Sandbox::new(), workload("mc.jsonl"));
    let exact = sandbox.score(&format!("{MODEL} --precision f32 --stats stats.json"), &requests);
    let stats = sandbox.json("stats.json");
    println!("{stats}");
    assert_eq!(stats["tokens_requested"], 58_736);
    assert!(number(&stats["tokens_computed"]) <= 8400.0);

    for (precision, limit) in [("bf16", 0.015), ("f16", 0.015)] {
        let drift =
            drift(&exact, &sandbox.score(&format!("{MODEL} --precision {precision}"), &requests));
        println!("{precision} drifts by {drift:.4} nats a choice");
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
