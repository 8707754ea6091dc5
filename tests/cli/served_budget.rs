//! `--thinking on` for a served model, on servers that can and cannot go on from a closed trace.

use serde_json::{Value, json};

use crate::server::{Call, Served, Server};
use crate::support::{Outcome, Sandbox, from_lines, list, number};

/// A word is a token.
const TRACE: &str = "Is it 8?\nNo, it is one less.";
const ANSWER: &str = "7\nas I said before";

#[derive(Clone, Copy, PartialEq)]
enum Takes {
    /// It takes a trace under `reasoning_content`, and repeats it in its reply, as llama.cpp may.
    Field,
    /// Its template reads only a message's text.
    Text,
    /// As `Field`, but while thinking is on, its parser takes a reply with no mark for a trace.
    FieldUnlessThinking,
    /// Its template drops every trace.
    Nothing,
    /// It opens a new turn after the message, and thinks again.
    NewTurn,
}

fn words(text: &str) -> Vec<&str> {
    text.split_inclusive([' ', '\n']).collect()
}

/// Its model likes 7 only after its own trace.
fn thinker(takes: Takes) -> impl Fn(&Call) -> Served {
    move |Call { body, .. }| {
        let last = list(&body["messages"]).last().unwrap();
        let content = last["content"].as_str().unwrap_or_default();
        let (inline, content) = content.split_once("</think>\n\n").unwrap_or(("", content));
        let given = match takes {
            Takes::Text => inline,
            Takes::Nothing => "",
            _ => last["reasoning_content"].as_str().unwrap_or_default(),
        };
        let has_thought = given.contains("Is it");
        if !body["prompt_logprobs"].is_null() {
            let logprob = if has_thought == (content == "7") { -1 } else { -5 };
            let tokens = ["<user>", "Q", "<assistant>", content];
            let rows = tokens.map(|text| json!({"0": {"decoded_token": text, "logprob": logprob}}));
            return Served::json(200, json!({"choices": [], "prompt_logprobs": rows}));
        }
        let is_on = body["chat_template_kwargs"]["enable_thinking"] == true;
        let goes_on = body["continue_final_message"] == true && takes != Takes::NewTurn;
        let thinks = !goes_on && (is_on || takes == Takes::NewTurn);
        let trace = if thinks { words(TRACE) } else { Vec::new() };
        let answer = words(if thinks || has_thought { ANSWER } else { "8" });
        let (limit, length) = (number(&body["max_tokens"]) as usize, trace.len() + answer.len());
        let [trace, answer] = [(&trace, limit), (&answer, limit.saturating_sub(trace.len()))]
            .map(|(words, room)| words[..room.min(words.len())].concat());
        let message = match takes {
            Takes::FieldUnlessThinking if goes_on && is_on => json!({"reasoning": answer}),
            Takes::Field if goes_on => json!({"reasoning_content": given, "content": answer}),
            _ => json!({"reasoning_content": trace, "reasoning": trace, "content": answer}),
        };
        let finish = if limit < length { "length" } else { "stop" };
        let usage = json!({
            "prompt_tokens": 9 + words(given).len(), "completion_tokens": length.min(limit),
            "completion_tokens_details": {"reasoning_tokens": words(&trace).len()},
        });
        let choice = json!({"message": message, "finish_reason": finish});
        Served::json(200, json!({"choices": [choice], "usage": usage}))
    }
}

/// Asks one question, and returns its trial and its task's summary.
fn run(server: &Server, more: Value, budget: usize) -> (Outcome, Value, Value) {
    let (sandbox, mut item) = (Sandbox::empty(), more);
    (item["messages"], item["answer"]) = (json!([{"role": "user", "content": "3+4?"}]), json!("7"));
    std::fs::write(sandbox.path("sum.jsonl"), item.to_string()).unwrap();
    let run = format!("run --model m --endpoint {} --task sum.jsonl --out a", server.url);
    let outcome = sandbox.corvid(&format!("{run} --thinking on --reasoning-tokens {budget}"));
    sandbox.corvid(&format!("{run} --reasoning-tokens {budget}")).refused(&["not thinking off"]);
    let trial = from_lines(&sandbox.read("a/trials.jsonl")).remove(0);
    (outcome, trial, sandbox.json("a/summary.json")["tasks"]["sum"].take())
}

#[test]
fn an_answer_that_comes_with_its_trace_takes_one_request() {
    let server = Server::start(thinker(Takes::Nothing));
    let (outcome, trial, summary) = run(&server, json!({}), 50);
    outcome.succeeded();
    assert_eq!(trial["traces"], json!([{"text": TRACE, "tokens": 8, "cut_off": false}]));
    assert_eq!((&trial["response"], &summary["thinking"]["cut_off"]), (&json!("7"), &json!(0)));
    assert_eq!(server.calls().len(), 1);
}

#[test]
fn an_answer_has_its_own_tokens_beyond_the_budget() {
    let (outcome, trial, _) =
        run(&Server::start(thinker(Takes::Nothing)), json!({"stop": ["."]}), 9);
    outcome.succeeded();
    assert_eq!(trial["response"], ANSWER);
}

#[test]
fn a_closed_trace_is_sent_back_in_the_way_that_reaches_the_model() {
    for takes in [Takes::Field, Takes::Text, Takes::FieldUnlessThinking] {
        for (budget, text, tokens) in [(3, "Is it 8?\n", 3), (50, TRACE, 8)] {
            let server = Server::start(thinker(takes));
            let (outcome, trial, _) = run(&server, json!({"choices": ["8", "7"]}), budget);
            outcome.succeeded();
            let trace = json!({"text": text, "tokens": tokens, "cut_off": budget == 3});
            assert_eq!(trial["traces"], json!([trace]));
            assert!(trial["correct"] == true && trial["choice_correct"] == true, "{trial}");
        }
    }
}

#[test]
fn where_a_server_cannot_go_on_from_a_trace_the_request_fails() {
    for takes in [Takes::Nothing, Takes::NewTurn] {
        let server = Server::start(thinker(takes));
        let (outcome, _, summary) = run(&server, json!({}), 3);
        outcome.refused(&["cannot go on from a closed trace", "--reasoning-tokens"]);
        assert!(summary["metrics"]["accuracy"].is_null());
        assert!(summary["outcomes"]["failed"] == 1 && summary["thinking"]["cut_off"] == 1);

        let (outcome, trial, _) = run(&server, json!({"choices": ["8", "7"]}), 50);
        outcome.refused(&["score choices"]);
        assert!(trial["correct"] == true && trial["choice_correct"].is_null());
    }
    let hides = Server::start(|_| {
        let choice = json!({"message": {"content": ""}, "finish_reason": "length"});
        let usage = json!({"completion_tokens_details": {"reasoning_tokens": 3}});
        Served::json(200, json!({"choices": [choice], "usage": usage}))
    });
    run(&hides, json!({}), 3).0.refused(&["hides"]);
}

#[test]
fn a_model_that_does_not_think_and_a_server_that_does_not_count_are_named() {
    let (outcome, trial, _) = run(&Server::start(|_| Served::text("7")), json!({}), 50);
    assert!(outcome.succeeded().stderr.contains("without thinking"));
    assert_eq!(trial["traces"][0]["tokens"], 0);

    let uncounted = Server::start(|_| Served::text("<think>So.</think>7"));
    let (outcome, trial, _) = run(&uncounted, json!({}), 50);
    assert!(outcome.succeeded().stdout.contains("did not count"));
    assert_eq!(trial["traces"], json!([{"text": "So.", "tokens": null, "cut_off": false}]));
}
