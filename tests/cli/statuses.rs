//! Exit statuses and finished files survive a closed pipe and a full disk.

use std::fs;

use serde_json::json;

use crate::mishap::{contents, with_room_for};
use crate::support::{Sandbox, to_lines};

#[test]
fn a_closed_pipe_changes_no_exit_status() {
    let sandbox = Sandbox::new();
    sandbox.model("short", 0, json!({"max_position_embeddings": 50}));
    let requests = [json!({"id": "a"}), json!({"id": "b", "context": "x", "choices": ["y"]})];
    fs::write(sandbox.path("bad.jsonl"), to_lines(&requests)).unwrap();
    let run = "run --task digit-matrices --limit 32 --model";
    for (call, status) in [
        (format!("{run} short --out a"), 2),
        (format!("{run} short --dry-run"), 2),
        ("merge a --out b".into(), 2),
        ("score --model tiny bad.jsonl".into(), 2),
        (format!("{run} tiny"), 0),
        ("report a --csv -".into(), 0),
        ("tasks export digit-matrices --limit 999999999".into(), 0),
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = sandbox.command(&call).stdout(writer).output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{call}");
    }
}

#[test]
fn a_full_disk_leaves_the_old_page_and_table() {
    let sandbox = Sandbox::new();
    sandbox.corvid("run --model tiny --task digit-matrices --limit 8 --out a").succeeded();
    sandbox.corvid("report a --csv").succeeded();
    let before = contents(&sandbox.path("a"));
    for call in ["report a", "report a --out /dev/null --csv a/trials.csv"] {
        let cut = with_room_for(&sandbox, 1, call);
        assert!(cut.code == Some(1) && cut.stderr.contains("free some space"), "{}", cut.stderr);
        assert!(contents(&sandbox.path("a")) == before, "{call}");
    }
}

#[test]
fn a_finished_shard_stays_finished_through_a_rerun_on_a_full_disk() {
    let sandbox = Sandbox::new();
    sandbox.model("short", 0, json!({"max_position_embeddings": 50}));
    // The short model's shards hold failed items, which a rerun would drop and ask again.
    for (model, sizes) in [("tiny", &[1, 8, 16, 64][..]), ("short", &[1, 8])] {
        let run = |shard| {
            format!(
                "run --model {model} --task digit-matrices --limit 64 --shard {shard}/2 --out {model}{shard}"
            )
        };
        (1..=2).for_each(|shard| _ = sandbox.corvid(&run(shard)));
        let state = || {
            let count = sandbox.json(&format!("{model}1/manifest.json"))["trials"].clone();
            (
                count,
                ["trials.jsonl", "summary.json", "report.html"]
                    .map(|file| sandbox.read(&format!("{model}1/{file}"))),
            )
        };
        let before = state();
        for &blocks in sizes {
            assert_eq!(with_room_for(&sandbox, blocks, &run(1)).code, Some(1));
            assert!(before.0 == 32 && state() == before, "{model} in {blocks} blocks");
        }
        sandbox.corvid(&format!("merge {model}1 {model}2 --out {model}-merged"));
        assert_eq!(sandbox.json(&format!("{model}-merged/manifest.json"))["trials"], 64);
    }
}
