//! `--endpoint`, against scripted servers.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::server::{Call, Served, Server};
use crate::support::{Outcome, Sandbox, finish, from_lines, list, to_lines};

const KEY: &str = "sk-not-a-real-key";

fn corvid(sandbox: &Sandbox, server: &Server, arguments: &str, input: &[Value]) -> Outcome {
    let mut command = sandbox.command(&format!("{arguments} --model m --endpoint {}", server.url));
    let outcome = finish(command.env("OPENAI_API_KEY", KEY), to_lines(input).as_bytes());
    assert!(!outcome.stdout.contains(KEY) && !outcome.stderr.contains(KEY), "{}", outcome.stderr);
    outcome
}

fn score(server: &Server, options: &str, requests: &[Value]) -> Outcome {
    corvid(&Sandbox::new(), server, &format!("score - {options}"), requests)
}

/// Knows the keys of the first matrices, and accepts `echo` without honouring it.
fn solver(sandbox: &Sandbox) -> impl Fn(&Call) -> Served + use<> {
    let items = sandbox.corvid("tasks export digit-matrices --limit 24").succeeded().lines();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let keys = HashMap::<_, _>::from_iter(
        items.iter().map(|item| (text(&item["context"]), text(&item["answer"]))),
    );
    move |call| match keys.get(call.prompt()) {
        Some(key) => Served::text(&format!("{key}\n[9 9]")),
        None => {
            let logprobs = json!({"content": [{"token": " seven", "logprob": -0.5}]});
            Served::json(200, json!({"choices": [{"text": " seven", "logprobs": logprobs}]}))
        }
    }
}

const RUN: &str = "run --task digit-matrices --limit 24 --out a";

#[test]
fn without_log_probabilities_the_rest_still_runs() {
    let sandbox = Sandbox::new();
    let server = Server::start(solver(&sandbox));
    let printed = corvid(&sandbox, &server, RUN, &[]).succeeded().stdout;
    assert!(printed.contains("unavailable"), "{printed}");
    let summary = &sandbox.json("a/summary.json")["tasks"]["digit-matrices"];
    assert_eq!(summary["metrics"]["accuracy"]["correct"], 24);
    assert!(
        summary["metrics"]["choice_accuracy"].is_null() && summary["flags"]["unclosed"].is_null()
    );
    assert_eq!(sandbox.json("a/manifest.json")["launches"][0]["settings"]["scores_text"], false);
    assert!(!sandbox.read("a/manifest.json").contains(KEY));

    let (probes, asked): (Vec<_>, Vec<_>) =
        server.calls().into_iter().partition(|call| call.body["echo"] == true);
    assert_eq!((probes.len(), asked.len()), (1, 24));
    for Call { path, authorization, body } in asked {
        assert_eq!((&*path, authorization), ("/v1/completions", Some(format!("Bearer {KEY}"))));
        let settings =
            ["temperature", "top_p", "frequency_penalty", "repetition_penalty", "stream"];
        assert_eq!(json!(settings.map(|name| &body[name])), json!([0, 1, 0, 1, false]));
    }
}

/// Tokens of two bytes, spelled as a lossy decoder would, each costing its place in the prompt.
fn pairs(prompt: &str) -> Vec<(String, Option<f64>)> {
    let tokens = prompt.as_bytes().chunks(2).map(|pair| String::from_utf8_lossy(pair).into_owned());
    tokens.zip(0..).map(|(text, place)| (text, (place > 0).then_some(-f64::from(place)))).collect()
}

#[test]
fn a_choice_is_the_tokens_that_cover_it_in_every_shape_of_reply() {
    let shapes: [fn(&Call) -> Value; 3] = [
        |call| {
            let (mut tokens, mut logprobs): (Vec<_>, Vec<_>) =
                pairs(call.prompt()).into_iter().unzip();
            (tokens, logprobs) =
                ([tokens, vec!["!".into()]].concat(), [logprobs, vec![Some(-9.0)]].concat());
            json!({"choices": [{"logprobs": {"tokens": tokens, "token_logprobs": logprobs}}]})
        },
        |call| {
            let rows = pairs(call.prompt())
                .into_iter()
                .map(|(token, p)| json!({"token": token, "logprob": p}));
            json!({"choices": [{"logprobs": {"content": Value::from_iter(rows)}}], "usage": {"completion_tokens": 0}})
        },
        |call| {
            let text = String::from_iter(
                list(&call.body["messages"]).iter().flat_map(|m| m["content"].as_str()),
            );
            let rows = pairs(&text)
                .into_iter()
                .map(|(token, p)| json!({"7": {"decoded_token": token, "logprob": p}}));
            json!({"choices": [], "prompt_logprobs": Value::from_iter(rows)})
        },
    ];
    for (index, shape) in shapes.into_iter().enumerate() {
        let server = Server::start(move |call| Served::json(200, shape(call)));
        let requests = [("abcd", "ef"), ("abcde", "fgh"), ("abcd", "aéb")].map(
            |(context, choice)| match index {
                2 => {
                    json!({"messages": [{"role": "user", "content": context}], "choices": [choice]})
                }
                _ => json!({"context": context, "choices": [choice]}),
            },
        );
        let replies = score(&server, "", &requests).succeeded().lines();
        let scored = Value::from_iter(
            replies.iter().map(|reply| reply["choices"][0]["token_logprobs"].clone()),
        );
        assert_eq!(scored, json!([[-2.0], [-2.0, -3.0], [-2.0, -3.0]]), "shape {index}");
    }
}

#[test]
fn a_busy_server_is_asked_again_when_it_says() {
    let refused_at = Mutex::new(None::<Instant>);
    let server = Server::start(move |_| match refused_at.lock().unwrap().replace(Instant::now()) {
        None => {
            Served { headers: vec![("Retry-After", "1".into())], ..Served::error(429, "slow down") }
        }
        Some(then) => Served::text(if then.elapsed() >= Duration::from_secs(1) {
            "waited"
        } else {
            "too soon"
        }),
    });
    let outcome = score(&server, "", &[json!({"context": "a"})]).succeeded();
    assert_eq!(outcome.lines()[0]["text"], "waited");
    assert!(outcome.stderr.contains("429 (slow down); retry 1 of 4"), "{}", outcome.stderr);
}

#[test]
fn a_request_that_keeps_failing_is_no_wrong_answer_and_runs_again() {
    static BROKEN: AtomicBool = AtomicBool::new(true);
    let sandbox = Sandbox::new();
    let (solve, first) =
        (solver(&sandbox), sandbox.corvid("tasks export digit-matrices --limit 1").lines());
    let server = Server::start(move |call| {
        match BROKEN.load(SeqCst) && call.prompt() == first[0]["context"] {
            true => Served::error(503, &format!("no luck for {KEY}")),
            false => solve(call),
        }
    });
    let accuracy =
        || sandbox.json("a/summary.json")["tasks"]["digit-matrices"]["metrics"]["accuracy"].clone();
    corvid(&sandbox, &server, &format!("{RUN} --retries 1"), &[])
        .refused(&["1 items", "503", "2 times"]);
    assert_eq!([&accuracy()["n"], &accuracy()["correct"]], [23, 23]);
    assert!(!sandbox.read("a/trials.jsonl").contains(KEY));
    BROKEN.store(false, SeqCst);
    corvid(&sandbox, &server, RUN, &[]).succeeded();
    assert_eq!(accuracy()["correct"], 24);
    assert_eq!(from_lines(&sandbox.read("a/trials.jsonl")).len(), 24);
}

#[test]
fn trouble_that_every_request_would_have_ends_the_run() {
    for (status, code, words) in [
        (401, 2, "OPENAI_API_KEY"),
        (404, 2, "--chat"),
        (307, 2, "redirects"),
        (400, 1, "in a row"),
    ] {
        let server = Server::start(move |_| Served::error(status, &format!("not with {KEY}")));
        let outcome = score(&server, "", &vec![json!({"context": "a"}); 100]);
        assert!(outcome.code == Some(code) && outcome.stderr.contains(words), "{}", outcome.stderr);
        assert!(server.calls().len() < 50);
    }
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let outcome =
        Sandbox::new().corvid(&format!("{RUN} --model m --endpoint http://{closed} --retries 0"));
    assert!(
        outcome.code == Some(1) && outcome.stderr.contains("cannot reach"),
        "{}",
        outcome.stderr
    );
}

#[test]
fn a_slow_request_is_not_sent_again() {
    let server = Server::start(|_| {
        std::thread::sleep(Duration::from_secs(20));
        Served::text("late")
    });
    score(&server, "--timeout 1", &[json!({"context": "a"})]).refused(&["--timeout"]);
    assert_eq!(server.calls().len(), 1);
}

#[test]
fn settings_that_a_hosted_model_refuses_are_dropped_and_recorded() {
    let server = Server::start(|call| {
        let sent = |name: &str| !call.body[name].is_null();
        match ["repeat_penalty", "temperature", "prompt_logprobs"]
            .into_iter()
            .find(|name| sent(name))
        {
            Some(name) => Served::error(400, &format!("Unknown parameter: '{name}'.")),
            None if sent("max_tokens") => {
                Served::error(400, "'max_tokens' is unsupported. Use 'max_completion_tokens'.")
            }
            None => {
                Served::text(&format!("<think>[0]</think>{}]", call.body["max_completion_tokens"]))
            }
        }
    });
    let sandbox = Sandbox::new();
    let outcome =
        corvid(&sandbox, &server, &format!("{RUN} --chat --reasoning-tokens 100"), &[]).succeeded();
    assert!(outcome.stderr.contains("not greedy"), "{}", outcome.stderr);
    assert_eq!(from_lines(&sandbox.read("a/trials.jsonl"))[0]["response"], "116");
    let refused = &sandbox.json("a/manifest.json")["launches"][0]["settings"]["refused"];
    assert_eq!(*refused, json!(["max_tokens", "repeat_penalty", "temperature"]));
}

#[test]
fn concurrency_is_bounded_and_replies_keep_their_order() {
    static ACTIVE: AtomicUsize = AtomicUsize::new(0);
    static MOST: AtomicUsize = AtomicUsize::new(0);
    let server = Server::start(|call| {
        MOST.fetch_max(ACTIVE.fetch_add(1, SeqCst) + 1, SeqCst);
        std::thread::sleep(Duration::from_millis(if call.prompt() == "0" { 200 } else { 10 }));
        ACTIVE.fetch_sub(1, SeqCst);
        Served::text(call.prompt())
    });
    let requests = Vec::from_iter((0..40).map(|number| json!({"context": number.to_string()})));
    let replies = score(&server, "--concurrency 3", &requests).succeeded().lines();
    assert!(
        replies
            .iter()
            .map(|reply| &reply["text"])
            .eq(requests.iter().map(|request| &request["context"]))
    );
    assert!(MOST.load(SeqCst) <= 3);
}
