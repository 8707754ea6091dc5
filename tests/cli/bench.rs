use serde_json::json;

use crate::support::{Sandbox, list, number};

#[test]
fn the_defaults_time_prefill_decode_and_scoring() {
    let sandbox = Sandbox::new();
    sandbox.model("long", 0, json!({"max_position_embeddings": 1024}));
    let found: serde_json::Value =
        serde_json::from_str(&sandbox.corvid("bench --model long --json").succeeded().stdout)
            .unwrap();
    assert_eq!([&found["prefill"]["tokens"], &found["decode"]["tokens"]], [512, 128]);
    for test in ["prefill", "decode", "scoring"] {
        let mut samples =
            Vec::from_iter(list(&found[test]["spread"]["samples"]).iter().map(number));
        samples.sort_by(f64::total_cmp);
        assert_eq!((samples.len(), samples[2]), (5, number(&found[test]["tokens_per_s"])));
    }
    let first_token = number(&found["prefill"]["time_to_first_token_ms"]);
    assert!((first_token * number(&found["prefill"]["tokens_per_s"]) - 512e3).abs() < 1.0);
    let latency = &found["decode"]["latency_ms"];
    assert!(["p50", "p90", "p99"].map(|share| number(&latency[share])).is_sorted());
    assert!(number(&found["peak_bytes"]) > number(&found["weight_bytes"]));

    sandbox.corvid("run --model long --task digit-matrices --limit 32 --out run").succeeded();
    let launch = &sandbox.json("run/manifest.json")["launches"][0];
    for count in ["tokens_computed", "tokens_requested"] {
        assert_eq!(found["scoring"][count], launch[count]);
    }
    assert_eq!(found["scoring"]["items"], 32);
}

#[test]
fn a_sweep_takes_turns_through_every_combination() {
    let sandbox = Sandbox::new();
    let call = "bench --model tiny --precision f32,q8_0 -t 1,2 -p 8,16 -n 4 -d 0,8 --streams 1,3 -r 2 --limit 0";
    let outcome = sandbox.corvid(&format!("{call} --json")).succeeded();
    let found: serde_json::Value = serde_json::from_str(&outcome.stdout).unwrap();
    let setups = list(&found["sweep"])
        .iter()
        .map(|setup| json!([setup["precision"], setup["threads"], list(&setup["tests"]).len()]));
    assert_eq!(
        json!(Vec::from_iter(setups)),
        json!([["f32", 1, 8], ["f32", 2, 8], ["q8_0", 1, 8], ["q8_0", 2, 8]])
    );
    let loads = outcome.stderr.lines().filter(|line| line.starts_with("tiny at"));
    assert_eq!(
        Vec::from_iter(loads.map(|line| line.contains("q8_0"))),
        [false, false, true, true].repeat(2)
    );

    let markdown = sandbox.corvid(&format!("{call} --markdown")).succeeded().stdout;
    assert!(markdown.contains("| q8_0 | 2 | 192 | decode 3 x 4 at depth 8 |"), "{markdown}");
}

#[test]
fn what_cannot_be_timed_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.corvid("bench --model tiny -p 200 -d 100").refused(&["300 tokens", "context of 256"]);
    sandbox.corvid("bench --model tiny -p 0 -n 0 --limit 0").refused(&["nothing is left"]);
    sandbox.corvid("bench --model tiny --streams 99999999999").refused(&["--kv-memory"]);
    sandbox
        .corvid("bench --model tiny --task thematic --limit 1 -r 1")
        .refused(&["scoring failed"]);
    let outcome = sandbox.corvid("bench --model tiny --kernels abacus").refused(&["abacus"]);
    assert_eq!(outcome.stderr.matches("error").count(), 1);
}
