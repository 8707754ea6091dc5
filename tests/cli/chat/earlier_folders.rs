//! A folder from before a choice had its space, and a chat only its template's BOS, is not mixed
//! with today's results.

use serde_json::json;

use super::{LABELLED, templated, turns};
use crate::support::Sandbox;

const RULES: &str = "rules for chats";

/// Gives the manifest only the fields that the first release wrote.
fn backdate(sandbox: &Sandbox, run: &str) {
    sandbox.edit_json(&format!("{run}/manifest.json"), |manifest| {
        let signature = manifest["model"]["signature"].as_object_mut().unwrap();
        for field in ["chat_lacks_bos", "reply_opening", "rewrites_system_text"] {
            signature.remove(field).unwrap();
        }
    });
}

#[test]
fn it_is_reported_but_neither_resumed_nor_merged_and_a_comparison_says_why() {
    let spaced = format!("<s>{LABELLED}");
    let cases = [
        (&*spaced, "before each choice"),
        ("{{ messages[0].content }}", "BOS"),
        ("<s>{% for m in messages %}{{ m.content | upper }}{% endfor %}", "system messages"),
    ];
    for (template, cause) in cases {
        let sandbox = templated(template);
        let run = |options| {
            sandbox.corvid(&format!(
                "run --model tiny --task verbal-analogies/fresh --chat --limit 2 {options}"
            ))
        };
        for options in ["--out old", "--out new", "--shard 1/2 --out 1", "--shard 2/2 --out 2"] {
            run(options).succeeded();
        }
        ["old", "1"].into_iter().for_each(|run| backdate(&sandbox, run));
        let manifest = sandbox.read("old/manifest.json");
        run("--out old").refused(&[RULES, cause, "--out"]);
        assert_eq!(sandbox.read("old/manifest.json"), manifest);
        sandbox.corvid("merge 1 2 --out merged").refused(&[RULES, cause]);
        sandbox.corvid("report old").succeeded();
        let compared = sandbox.corvid("compare old new").succeeded().words();
        assert!(compared.contains(cause), "{compared}");
    }
}

#[test]
fn a_comparison_does_not_take_up_its_sides() {
    let sandbox = templated(LABELLED);
    let compare = "compare --model tiny --precision f32,f16 --task verbal-analogies/fresh --chat --limit 2 --out c";
    sandbox.corvid(compare).succeeded();
    backdate(&sandbox, "c/tiny-f16");
    sandbox.corvid(compare).refused(&[RULES]);
}

#[test]
fn a_task_file_counts_as_a_chat_if_any_item_is_one() {
    let sandbox = templated(LABELLED);
    let items = [
        json!({"context": "Q", "answer": "a", "max_tokens": 1}),
        json!({"messages": turns(&[("user", "Q")]), "answer": "a", "max_tokens": 1}),
    ];
    std::fs::write(sandbox.path("own.jsonl"), crate::support::to_lines(&items)).unwrap();
    let run = "run --model tiny --task own.jsonl --out old";
    sandbox.corvid(run).succeeded();
    backdate(&sandbox, "old");
    sandbox.edit_json("old/manifest.json", |manifest| {
        manifest["tasks"]["own"]["own"].as_object_mut().unwrap().remove("has_messages").unwrap();
    });
    sandbox.corvid(run).refused(&[RULES]);
}

#[test]
fn one_without_chats_resumes_and_takes_a_chat_by_todays_rules() {
    let sandbox = templated(LABELLED);
    let run =
        |tasks| sandbox.corvid(&format!("run --model tiny --limit 1 --out old --task {tasks}"));
    run("digit-matrices").succeeded();
    backdate(&sandbox, "old");
    run("digit-matrices").succeeded();
    for _ in 0..2 {
        run("verbal-analogies/fresh --chat").succeeded();
    }
}
