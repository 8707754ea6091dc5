//! A comparison claims no more than its data.

use std::fs;

use serde_json::{Value, json};

use crate::compare::{compare, graded, pair};
use crate::support::{Sandbox, list, number, to_lines};

/// Makes a run folder of a task of sums, in which each item gets the answer that `reply` gives it.
pub fn answered(sandbox: &Sandbox, name: &str, items: usize, reply: impl Fn(usize) -> Value) {
    let item = |id| json!({"id": format!("{id}"), "context": format!("{id} * 0 ="), "choices": [" 0", " 1"], "answer": " 0", "max_tokens": 4});
    fs::write(sandbox.path("sums.jsonl"), to_lines(&Vec::from_iter((0..items).map(item)))).unwrap();
    let answers = Vec::from_iter((0..items).map(|id| {
        let mut answer = reply(id);
        answer["id"] = format!("{id}").into();
        answer
    }));
    fs::write(sandbox.path("answers.jsonl"), to_lines(&answers)).unwrap();
    sandbox.corvid(&format!(
        "grade --task sums.jsonl --answers answers.jsonl --out {name} --name {name}"
    ));
    assert!(sandbox.path(name).join("summary.json").exists());
}

pub fn right(_: usize) -> Value {
    json!({"response": " 0", "choice": " 0"})
}

/// Returns the table and the page, each up to its first score.
fn openings(sandbox: &Sandbox, runs: &str) -> [String; 2] {
    let table = sandbox.corvid(&format!("compare {runs} --out c")).succeeded().words();
    let page = sandbox.read("c/report.html");
    [table.split_once("verdict").unwrap().0, page.split_once("<main>").unwrap().0].map(String::from)
}

#[test]
fn a_side_that_failed_many_items_is_never_the_same() {
    let sandbox = Sandbox::new();
    answered(&sandbox, "whole", 1000, right);
    answered(&sandbox, "broken", 1000, |id| {
        if id < 750 { json!({"error": "refused"}) } else { right(id) }
    });
    for runs in ["whole broken", "broken whole"] {
        for pair in list(&compare(&sandbox, runs)["pairs"]) {
            let told =
                json!([pair["n"], pair["one_sided"], pair["verdict"], pair["remedy"]["kind"]]);
            assert_eq!(told, json!([250, 750, "inconclusive", "missing_scores"]));
        }
        for opening in openings(&sandbox, runs) {
            assert!(opening.contains("750 of its 1000 items had a request fail"), "{opening}");
        }
    }
}

#[test]
fn a_task_or_a_measure_that_one_side_lacks_is_named_first() {
    let sandbox = Sandbox::new();
    answered(&sandbox, "free", 8, |_| json!({"response": " 0"}));
    answered(&sandbox, "both", 8, right);
    graded(&sandbox, "both", "verbal-analogies", 8, |_| false);
    for runs in ["both free", "free both"] {
        for opening in openings(&sandbox, runs) {
            let is_named = ["verbal-analogies is left out", "choice_accuracy"]
                .map(|name| opening.contains(name));
            assert_eq!(is_named, [true; 2], "{opening}");
        }
    }
}

#[test]
fn four_items_that_are_all_lost_decide_nothing() {
    let sandbox = Sandbox::new();
    graded(&sandbox, "base", "digit-matrices", 4, |_| false);
    graded(&sandbox, "poor", "digit-matrices", 4, |_| true);
    let found = compare(&sandbox, "base poor");
    let pair = pair(&found, "choice_accuracy");
    assert_eq!(json!([pair["lost"], pair["verdict"]]), json!([4, "inconclusive"]));
    assert!((number(&pair["exact_p"]) - 0.125).abs() < 1e-12 && number(&pair["ci95"][1]) >= 0.0);
}

#[test]
fn the_table_shows_the_interval_that_the_verdict_used() {
    let sandbox = Sandbox::new();
    graded(&sandbox, "base", "digit-matrices", 200, |index| index < 10);
    graded(&sandbox, "poor", "digit-matrices", 200, |index| (10..40).contains(&index));
    let (found, table) =
        (compare(&sandbox, "base poor"), sandbox.corvid("compare base poor").stdout);
    let is_shown = |field: &str| {
        let [low, high] =
            [0, 1].map(|end| 100.0 * number(&pair(&found, "choice_accuracy")[field][end]));
        table.contains(&format!("{low:+.1} to {high:+.1}"))
    };
    assert_eq!(["verdict_interval", "ci95"].map(is_shown), [true, false], "{table}");
}

#[test]
fn following_the_advice_settles_the_verdict() {
    let sandbox = Sandbox::new();
    let call = "--model tiny --precision f32,f16 --timing-rounds 0 --task";
    let remedy = |options: &str| {
        pair(&compare(&sandbox, &format!("{call} {options}")), "choice_accuracy")["remedy"].clone()
    };
    let limit = &remedy("digit-matrices --margin 10 --limit 8")["limit"];
    assert_eq!(
        remedy(&format!("digit-matrices --margin 10 --limit {}", number(limit))),
        Value::Null
    );

    // A file has no more items than it holds.
    answered(&sandbox, "unused", 12, right);
    let points = &remedy("sums.jsonl")["points"];
    assert_eq!(remedy(&format!("sums.jsonl --margin {}", number(points))), Value::Null);
}

#[test]
fn the_sides_are_timed_alternately_and_a_speed_up_has_a_range() {
    let sandbox = Sandbox::new();
    let call = "compare --model tiny --precision f32,q8_0 --limit 2 --out both";
    let outcome = sandbox.corvid(call).succeeded();
    let timing = outcome.stderr.split_once("timing the sides").unwrap().1;
    let loads =
        timing.lines().filter_map(|line| Some(line.strip_prefix("tiny at ")?.split_once(':')?.0));
    assert_eq!(Vec::from_iter(loads), ["f32", "q8_0", "q8_0", "f32", "f32", "q8_0"]);
    let side = &sandbox.json("both/comparison.json")["sides"][1];
    let [low, ratio, high] =
        [&side["speed_up_range"][0], &side["speed_up"], &side["speed_up_range"][1]].map(number);
    assert!(low < ratio && ratio < high, "{side}");
    assert!(outcome.stdout.contains(&format!(" {ratio:.2}x ")), "{}", outcome.stdout);
    let with_range = format!("{ratio:.2}× ({low:.2} to {high:.2})");
    assert!(sandbox.read("both/report.html").contains(&with_range));

    let saved = sandbox.corvid("compare both/tiny-f32 both/tiny-q8_0").succeeded().stdout;
    assert!(saved.contains(" ~") && saved.contains("one run of each side"), "{saved}");
}

#[test]
#[cfg(unix)]
fn an_input_that_changes_between_the_sides_is_refused() {
    type Change = fn(&Sandbox);
    fn append(sandbox: &Sandbox, file: &str, text: &str) {
        fs::write(sandbox.path(file), sandbox.read(file) + text).unwrap();
    }
    let changes: [(&str, Change); 4] = [
        ("tiny, or", |sandbox| {
            sandbox.model("other", 1, json!({}));
            let [from, to] =
                ["other", "tiny"].map(|model| sandbox.path(model).join("model.safetensors"));
            fs::rename(from, to).unwrap();
        }),
        ("chat template", |sandbox| append(sandbox, "chat.jinja", "!")),
        ("text.txt", |sandbox| append(sandbox, "text.txt", "more")),
        ("the file of sums", |sandbox| {
            fs::write(sandbox.path("sums.jsonl"), sandbox.read("sums.jsonl").replace('*', "x"))
                .unwrap();
        }),
    ];
    for (name, change) in changes {
        let sandbox = Sandbox::new();
        answered(&sandbox, "unused", 4, right);
        fs::write(sandbox.path("text.txt"), "a line of text\n".repeat(20)).unwrap();
        fs::write(sandbox.path("chat.jinja"), "{{ messages[-1].content }}").unwrap();
        // Many sides leave time for the pause, however busy the machine is.
        let call = "compare --model tiny --precision f32,f16,bf16,q8_0,q5_0,q4_0 --task sums.jsonl \
            --text text.txt --chat-template chat.jinja --out c";
        let outcome = crate::mishap::paused_at(&sandbox, call, "tiny at f32:", || change(&sandbox));
        outcome.refused(&[name, "changed while the comparison ran"]);
        assert!(!sandbox.path("c/comparison.json").exists());
    }
}
