//! `--shard` and `corvid merge`.

use serde_json::json;

use crate::support::{Sandbox, from_lines, list};

const RUN: &str =
    "run --model tiny --task digit-matrices,verbal-analogies,n-back/verbal --forced-choice";

fn roomy() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.model("tiny", 0, json!({"max_position_embeddings": 4096}));
    sandbox
}

#[test]
fn merged_shards_are_the_whole_run() {
    let sandbox = roomy();
    // At first one shard has no episodes at all. Then each is extended, and the merge with them.
    for limit in [2, 4] {
        sandbox.corvid(&format!("{RUN} --limit {limit} --out whole")).succeeded();
        for shard in 1..=3 {
            let part = format!("--shard {shard}/3 --out s{shard} --threads {shard}");
            sandbox.corvid(&format!("{RUN} --limit {limit} {part}")).succeeded();
        }
        for _ in 0..2 {
            let printed = sandbox.corvid("merge s3 s1 s2 --out merged").succeeded().stdout;
            assert!(printed.contains("n-back/verbal"), "{printed}");
            sandbox.assert_same_results("merged", "whole");
        }
    }
    assert_eq!(list(&sandbox.json("merged/manifest.json")["launches"]).len(), 6);
    let trials = |folder: &str| from_lines(&sandbox.read(&format!("{folder}/trials.jsonl"))).len();
    assert_eq!(trials("s1") + trials("s2") + trials("s3"), trials("whole"));

    let resumed = sandbox.corvid(&format!("{RUN} --limit 4 --out merged")).succeeded().stderr;
    assert!(resumed.contains(&format!("kept {} trials", trials("whole"))), "{resumed}");
}

#[test]
fn shards_that_do_not_make_one_run_are_refused_before_anything_is_written() {
    let sandbox = Sandbox::new();
    let run = |out: &str, options: &str| {
        sandbox.corvid(&format!("run --model tiny --task digit-matrices --out {out} {options}"))
    };
    let refused = |runs: &str, words: &[&str]| {
        sandbox.corvid(&format!("merge {runs} --out merged")).refused(words);
        assert!(!sandbox.path("merged").exists());
    };
    for (out, shard) in [("a", "1/2"), ("b", "2/2"), ("twin", "1/2"), ("fifth", "2/5")] {
        run(out, &format!("--limit 6 --shard {shard}")).succeeded();
    }
    refused("a", &["shard 2/2 is missing"]);
    refused("fifth", &["shards 1/5, 3/5, 4/5, 5/5 are missing"]);
    refused("a b twin", &["a and twin overlap", "1/2"]);
    refused("a a", &["overlap"]);
    refused("a fifth", &["1/2", "2/5"]);
    refused("a nowhere", &["nowhere has no manifest.json"]);
    for (out, options, words) in [
        ("seed", "--limit 6 --seed 1", "seed 0, not 1"),
        ("limit", "--limit 8", "limit 6, not 8"),
        ("precision", "--limit 6 --precision f16", "f32, not f16"),
        ("tasks", "--limit 6 --task letter-strings", "the tasks"),
    ] {
        run(out, &format!("--shard 2/2 {options}")).succeeded();
        refused(&format!("a {out}"), &[words]);
    }
    run("a", "--limit 6 --shard 2/2").refused(&["shard 1/2, not 2/2"]);
    run("a", "--limit 6").refused(&["shard 1/2, not 1/1"]);
    sandbox.corvid("merge a b --out a").refused(&["shard 1/2"]);
    for shard in ["0/2", "3/2", "1/0", "2", "a/b"] {
        run("c", &format!("--shard {shard}")).refused(&["I/N"]);
    }

    let trials = sandbox.read("b/trials.jsonl");
    std::fs::write(sandbox.path("b/trials.jsonl"), &trials[..trials.len() - 9]).unwrap();
    refused("a b", &["b, shard 2/2, holds 2 whole trials of its 3"]);
    std::fs::copy(sandbox.path("a/trials.jsonl"), sandbox.path("b/trials.jsonl")).unwrap();
    refused("a b", &["b overlaps"]);
    sandbox.edit_json("b/manifest.json", |manifest| manifest["trials"] = json!(null));
    refused("a b", &["b, shard 2/2, is unfinished"]);
}

#[test]
fn each_shard_has_a_default_folder_of_its_own() {
    let sandbox = Sandbox::new();
    for shard in ["1/2", "2/2"] {
        sandbox.corvid(&format!("run --model tiny --limit 2 --shard {shard}")).succeeded();
    }
    let folder = "runs/tiny-f32-suite-limit2-seed0-shard";
    sandbox.corvid(&format!("merge {folder}1of2 {folder}2of2 --out merged")).succeeded();
}
