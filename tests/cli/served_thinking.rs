//! Served models that think, in each server's way of showing and switching that.

use serde_json::{Value, json};

use crate::server::{Call, Served, Server};
use crate::support::{Outcome, Sandbox, to_lines};

fn reply(message: Value, finish: &str) -> Served {
    Served::json(200, json!({"choices": [{"message": message, "finish_reason": finish}]}))
}

fn cut_off_in_a_trace() -> Served {
    reply(json!({"content": null, "reasoning": "Okay, let me"}), "length")
}

struct Run {
    outcome: Outcome,
    summary: Value,
    settings: Value,
}

/// Asks four questions, to which the answer is 7.
fn run(script: impl Fn(&Call) -> Served + Send + Sync + 'static, options: &str) -> Run {
    let (sandbox, server) = (Sandbox::empty(), Server::start(script));
    let items = [3, 4, 5, 6].map(|a| json!({"context": format!("{a}+{}?", 7 - a), "answer": "7"}));
    std::fs::write(sandbox.path("sums.jsonl"), to_lines(&items)).unwrap();
    let url = &server.url;
    let outcome = sandbox.corvid(&format!(
        "run --model m --endpoint {url} --task sums.jsonl --chat --out a {options}"
    ));
    Run {
        outcome,
        summary: sandbox.json("a/summary.json")["tasks"]["sums"].take(),
        settings: sandbox.json("a/manifest.json")["launches"][0]["settings"].take(),
    }
}

impl Run {
    #[track_caller]
    fn assert_all_right(self, switches: &[&str], replies_with_trace: usize) {
        self.outcome.succeeded();
        assert_eq!(self.summary["outcomes"]["correct"], 4, "{}", self.summary["outcomes"]);
        assert_eq!(self.settings["thinking_switches"], json!(switches));
        assert_eq!(self.settings["replies_with_trace"], replies_with_trace);
    }
}

#[test]
fn the_answer_follows_a_trace_in_any_shape() {
    let parts = json!([{"type": "thinking", "thinking": []}, {"type": "text", "text": "7"}]);
    for (message, traces) in [
        (json!({"content": "<think>\nIs it 8?\n</think>\n\n7"}), 4),
        (json!({"content": "Okay.\nIs it 8?\n</think>\n\n7"}), 4),
        (json!({"content": "[THINK]Is it 8?[/THINK]7"}), 4),
        (json!({"content": "analysisIs it 8?\nNo.assistantfinal7"}), 4),
        (json!({"content": "\n\n7", "reasoning_content": "Is it 8?"}), 4),
        (json!({"content": "\n\n7", "reasoning": "Is it 8?", "reasoning_content": null}), 4),
        (json!({"content": parts}), 4),
        (json!({"content": "<think>\n\n</think>\n\n7"}), 0),
        (json!({"content": "\n\n7", "reasoning_content": "\n\n"}), 0),
        (json!({"content": "7\nI wrote no <think>trace</think> here."}), 0),
    ] {
        println!("{message}");
        run(move |_| reply(message.clone(), "stop"), "--reasoning-tokens 2000")
            .assert_all_right(&[], traces);
    }
}

#[test]
fn thinking_is_switched_off_by_whichever_switch_the_server_reads() {
    for (switch, off, taken) in [
        ("/chat_template_kwargs/enable_thinking", json!(false), &["chat_template_kwargs"][..]),
        ("/chat_template_kwargs/thinking", json!(false), &["chat_template_kwargs"]),
        ("/reasoning_effort", json!("none"), &["chat_template_kwargs", "reasoning_effort"]),
    ] {
        let script = move |call: &Call| match call.body.pointer(switch) == Some(&off) {
            true => Served::text("7"),
            false => cut_off_in_a_trace(),
        };
        run(script, "").assert_all_right(taken, 0);
    }
}

#[test]
fn a_switch_that_is_refused_is_dropped_and_not_recorded_as_taken() {
    let strict = |call: &Call| match call.body["chat_template_kwargs"].is_null() {
        true => Served::text("7"),
        false => Served::error(400, "chat_template is not supported for Mistral tokenizers."),
    };
    run(strict, "").assert_all_right(&[], 0);

    let old_ollama = |call: &Call| match call.body["reasoning_effort"].is_null() {
        true => Served::text("<think>Easy.</think>7"),
        false => Served::error(400, "invalid reasoning value"),
    };
    run(old_ollama, "").assert_all_right(&["chat_template_kwargs"], 4);
}

/// The template opens every trace, and nothing parses it. Only the easy question fits a limit.
fn always_in_a_trace(call: &Call) -> Served {
    match call.prompt().contains("2 plus 3") {
        true => Served::text("Easy.\n</think>\n\n5"),
        false => reply(json!({"content": "Okay.\nLet me"}), "length"),
    }
}

#[test]
fn a_reply_that_is_all_trace_is_no_wrong_answer() {
    for (script, fix) in [
        ((|_| cut_off_in_a_trace()) as fn(&Call) -> Served, "--reasoning-tokens"),
        (always_in_a_trace, "--reasoning-tokens"),
        (|_| reply(json!({"content": "<think>\nOkay"}), "length"), "--reasoning-tokens"),
        (|_| reply(json!({"content": "", "reasoning_content": "7"}), "stop"), "reasoning parser"),
    ] {
        let Run { outcome, summary, .. } = run(script, "");
        outcome.refused(&[fix]);
        assert!(summary["metrics"]["accuracy"].is_null());
    }
    let Run { outcome, summary, .. } = run(always_in_a_trace, "--reasoning-tokens 50");
    assert!(outcome.succeeded().stderr.contains("raise --reasoning-tokens"));
    assert_eq!(summary["outcomes"]["cut_off"], 4);
}

#[test]
fn a_model_that_only_talks_on_is_not_taken_for_a_thinker() {
    run(|_| reply(json!({"content": "7\nAnd more"}), "length"), "")
        .assert_all_right(&["chat_template_kwargs"], 0);
}
