//! A run that is cut off, in any way and at any moment, resumes and loses nothing.
#![cfg(unix)]

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::support::{Sandbox, finish, from_lines, list, number};

/// Single items, chains of them, and conversations with sampled replies.
const RUN: &str =
    "run --model tiny --task digit-matrices,verbal-analogies,n-back/verbal --temperature 1";

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.model("tiny", 0, json!({"max_position_embeddings": 8192}));
    sandbox
}

/// The lines of the episodes that are there whole.
fn finished(sandbox: &Sandbox, folder: &str) -> HashSet<String> {
    let bytes = fs::read(sandbox.path(&format!("{folder}/trials.jsonl"))).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let mut episodes = BTreeMap::<_, Vec<String>>::new();
    for line in text.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
        let trial: Value = serde_json::from_str(line).unwrap();
        let size = trial["episode_size"].as_u64().unwrap_or(1) as usize;
        let key = (trial["task"].to_string(), trial["episode"].to_string(), size);
        episodes.entry(key).or_default().push(line.into());
    }
    let whole = episodes.into_iter().filter(|((.., size), lines)| lines.len() == *size);
    whole.flat_map(|(_, lines)| lines).collect()
}

fn send(signal: &str, child: &Child) {
    let script = format!("kill -{signal} {}", child.id());
    assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
}

/// Each folder is cut off again and again, under other settings each time, until a launch gets
/// through. Only a signal that finds the process alive counts. `CORVID_KILLS` asks for more of them.
#[test]
fn kills_at_random_moments_lose_nothing_and_change_nothing() {
    let wanted = std::env::var("CORVID_KILLS").map_or(6, |count| count.parse().unwrap());
    let (sandbox, mut draw) = (sandbox(), ChaCha8Rng::seed_from_u64(0));
    let run = format!("{RUN} --limit 6");
    let clock = Instant::now();
    sandbox.corvid(&format!("{run} --out whole")).succeeded();
    let (span, all) = (clock.elapsed(), finished(&sandbox, "whole").len());

    // Kills that left none, some and all of the trials.
    let mut kills = [0; 3];
    for folder in (0..).map(|number| format!("broken{number}")) {
        loop {
            let before = finished(&sandbox, &folder);
            let (threads, batch) = (draw.random_range(1..=3), draw.random_range(16..300));
            let options = format!("--out {folder} --threads {threads} --batch-tokens {batch}");
            let mut child = sandbox.command(&format!("{run} {options}")).spawn().unwrap();
            if kills.iter().sum::<usize>() < wanted {
                std::thread::sleep(span.mul_f64(draw.random::<f64>().powi(2)));
                if child.try_wait().unwrap().is_none() {
                    send(["KILL", "KILL", "INT", "TERM"][draw.random_range(0..4)], &child);
                }
            }
            let output = child.wait_with_output().unwrap();
            let (after, notices) =
                (finished(&sandbox, &folder), String::from_utf8_lossy(&output.stderr));
            assert!(after.is_superset(&before), "{folder} lost trials");
            if let Some(status) = output.status.code() {
                assert_eq!(status, 0, "{notices}");
                let kept = format!("kept {} trials", before.len());
                assert!(before.is_empty() || notices.contains(&kept), "{notices}");
                break;
            }
            kills[usize::from(!after.is_empty()) + usize::from(after.len() == all)] += 1;
        }
        sandbox.assert_same_results(&folder, "whole");
        if kills.iter().sum::<usize>() == wanted {
            return println!(
                "{kills:?} kills left none, some and all of {all} trials, up to {folder}"
            );
        }
    }
}

/// A limit on the size of files fails a write part of the way through, as a full disk does.
#[test]
fn a_full_disk_at_any_point_is_named_and_resumed() {
    let sandbox = sandbox();
    let run = format!("{RUN} --limit 2");
    sandbox.corvid(&format!("{run} --out whole")).succeeded();
    let blocks = |file: &str| sandbox.read(&format!("whole/{file}")).len() / 512;
    let (trials, report) = (blocks("trials.jsonl"), blocks("report.html"));
    for limit in [0, 1, trials / 3, trials - 3, report - 3] {
        let options = format!("{run} --out full{limit}");
        let mut capped = sandbox.shell(&format!("trap '' XFSZ; ulimit -f {limit}"), &options);
        let failure = finish(&mut capped, b"");
        assert_eq!(failure.code, Some(1), "{}", failure.stderr);
        assert!(failure.stderr.contains("free some space"), "{}", failure.stderr);
        sandbox.corvid(&options).succeeded();
        sandbox.assert_same_results(&format!("full{limit}"), "whole");
    }
}

#[test]
fn a_torn_episode_runs_again_whole_and_nothing_else_does() {
    let sandbox = sandbox();
    let run = "run --model tiny --task n-back/verbal --forced-choice";
    sandbox.corvid(&format!("{run} --limit 3 --out whole")).succeeded();
    sandbox.corvid(&format!("{run} --limit 2 --out torn")).succeeded();
    let trials = sandbox.read("torn/trials.jsonl");
    let (turns, last) = (from_lines(&trials).len() / 2, trials.trim_end().rfind('\n').unwrap());
    // Within a line, and between two.
    for length in [trials.len() - 1, last + 1] {
        fs::write(sandbox.path("torn/trials.jsonl"), &trials[..length]).unwrap();
        sandbox.edit_json("torn/manifest.json", |manifest| manifest["trials"] = json!(null));
        sandbox.corvid("report torn --csv torn.csv").succeeded();
        let table = csv::Reader::from_path(sandbox.path("torn.csv")).unwrap();
        assert_eq!(table.into_records().count(), turns);

        let resumed = sandbox.corvid(&format!("{run} --limit 3 --out torn")).succeeded().stderr;
        assert!(resumed.contains(&format!("kept {turns} trials")), "{resumed}");
        sandbox.assert_same_results("torn", "whole");
    }
    let requested = |launch: &Value| number(&launch["tokens_requested"]);
    let (torn, whole) = (sandbox.json("torn/manifest.json"), sandbox.json("whole/manifest.json"));
    let share = requested(&list(&torn["launches"])[2]) / requested(&whole["launches"][0]);
    assert!((0.6..0.73).contains(&share), "it redid {share} of the run");
}

#[test]
fn a_folder_made_otherwise_is_refused_and_left_alone() {
    let sandbox = sandbox();
    sandbox.model("other", 1, json!({"max_position_embeddings": 8192}));
    let write_task = |answer| {
        let item = json!({"context": "a", "answer": answer}).to_string();
        fs::write(sandbox.path("mine.jsonl"), item).unwrap();
    };
    write_task("b");
    let run = "run --task mine.jsonl,n-back/verbal --limit 1 --out a --model";
    sandbox.corvid(&format!("{run} tiny")).succeeded();
    let refused = |options: &str, words: &[&str]| {
        let files = || {
            let paths = fs::read_dir(sandbox.path("a")).unwrap().map(|file| file.unwrap().path());
            BTreeMap::from_iter(paths.map(|path| (path.clone(), fs::read(path).unwrap())))
        };
        let before = files();
        sandbox.corvid(&format!("{run} {options}")).refused(words);
        assert!(files() == before, "{options} changed the folder");
    };
    refused("other", &["weights", "--out"]);
    refused("tiny --seed 1", &["seed 0, not 1"]);
    refused("tiny --precision f16", &["f32, not f16"]);
    refused("tiny --chat-template vicuna", &["chat template"]);
    refused("tiny --temperature 0.5", &["temperature", "0.5"]);
    write_task("c");
    refused("tiny", &["mine from materials"]);
    write_task("b");
    sandbox
        .edit_json("a/manifest.json", |manifest| manifest["tasks"]["mine"]["version"] = json!(0));
    refused("tiny", &["mine at version 0, not 1"]);
    sandbox.edit_json("a/manifest.json", |manifest| *manifest = json!({"format_version": 99}));
    refused("tiny", &["format version 99", "upgrade"]);
}

#[test]
fn a_second_process_is_kept_out_until_the_first_is_gone() {
    let sandbox = sandbox();
    let run = "run --model tiny --task digit-matrices --out a";
    let mut first = sandbox.command(&format!("{run} --limit 100000000")).spawn().unwrap();
    while finished(&sandbox, "a").is_empty() && first.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_millis(10));
    }
    let second = sandbox.corvid(&format!("{run} --limit 1"));
    first.kill().and_then(|()| first.wait()).unwrap();
    second.refused(&["another run is writing to a"]);

    sandbox.corvid(&format!("{run} --limit 1 --threads 1 --batch-tokens 9")).succeeded();
    let manifest = sandbox.json("a/manifest.json");
    let [killed, resumed] = list(&manifest["launches"]) else { panic!("{manifest}") };
    assert_eq!(
        (&killed["seconds"], &resumed["settings"]["batch_tokens"]),
        (&json!(null), &json!(9))
    );
    assert_ne!(resumed["host"], "");
}
