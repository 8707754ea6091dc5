//! `bench --endpoint`, on a scripted server.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::server::{Call, Served, Server};
use crate::support::{Outcome, Sandbox, list, number};

fn bench(sandbox: &Sandbox, server: &Server, options: &str) -> Outcome {
    sandbox.corvid(&format!("bench --model m --endpoint {} --retries 0 {options}", server.url))
}

fn stream(events: impl IntoIterator<Item = Value>) -> Served {
    let body = String::from_iter(events.into_iter().map(|event| format!("data: {event}\n\n")));
    Served { status: 200, headers: Vec::new(), body: (body + "data: [DONE]\n\n").into() }
}

/// Counts two tokens for each word, and ten more that it has cached. It ends a reply at six tokens.
fn counting(call: &Call) -> Served {
    let tokens = call.body["max_tokens"].as_u64().unwrap().min(6);
    let usage = json!({
        "prompt_tokens": 10 + 2 * call.prompt().split(' ').count(),
        "prompt_tokens_details": {"cached_tokens": 10},
        "completion_tokens": tokens,
    });
    let piece = |_| json!({"choices": [{"text": "a", "delta": {"content": "a"}}]});
    stream((0..tokens).map(piece).chain([json!({"choices": [], "usage": usage})]))
}

#[test]
fn prompts_are_all_new_and_tokens_are_as_the_server_counts_them() {
    let (sandbox, server) = (Sandbox::empty(), Server::start(counting));
    let options = "-p 110 -n 4 -d 50 --concurrency 1,3 -r 3 --out a.json";
    let printed = bench(&sandbox, &server, options).succeeded();
    assert!(printed.stdout.contains("decode 3 x 4 at depth 50"), "{}", printed.stdout);
    let calls = server.calls();
    let work = |call: &Call| json!([call.prompt().split(' ').count(), call.body["max_tokens"]]);
    let repeat = [[50, 1], [20, 5], [20, 5], [20, 5], [20, 5]];
    assert_eq!(json!(Vec::from_iter(calls[2..].iter().map(work))), json!(repeat.repeat(3)));
    let openings = HashSet::<_>::from_iter(calls.iter().map(|call| &call.prompt()[..27]));
    assert_eq!(openings.len(), calls.len());
    assert!(
        calls.iter().all(|call| call.body["stream"] == true && call.body["ignore_eos"] == true)
    );

    let record = sandbox.json("a.json");
    let prefill = &record["prefill"];
    let tokens =
        number(&prefill["tokens_per_s"]) * number(&prefill["time_to_first_token_ms"]) / 1e3;
    assert!((tokens - 100.0).abs() < 1e-6, "{tokens}");
    assert!(record["decode"]["first_token_ms"]["p50"].is_f64() && record["scoring"].is_null());
    assert!(!printed.stderr.contains("ended some replies early"));

    bench(&sandbox, &server, "-p 0 -n 6 --chat -r 1 --out b.json").succeeded();
    assert_eq!(server.calls().last().unwrap().path, "/v1/chat/completions");
    let warnings = &sandbox.json("b.json")["warnings"];
    assert!(list(warnings).iter().any(|own| own.to_string().contains("ended some replies early")));
    sandbox.corvid("compare a.json b.json").refused(&["share no test"]);
    sandbox.corvid("report a.json b.json").succeeded();
    assert!(!sandbox.read("report.html").contains(&server.url));
}

#[test]
fn a_server_that_cannot_be_timed_is_named_with_the_cause() {
    let sandbox = Sandbox::empty();
    type Script = fn(&Call) -> Served;
    let scripts: [(Script, _, _); 4] = [
        (|_| Served::text("a"), 2, "does not stream"),
        (|_| stream([json!({"choices": [{"text": "a"}]})]), 2, "does not count"),
        (|_| Served::error(400, "beyond the context length"), 2, "lower --prompt"),
        (|_| stream([json!({"error": {"message": "out of memory"}})]), 1, "out of memory"),
    ];
    for (script, status, cause) in scripts {
        let outcome = bench(&sandbox, &Server::start(script), "--out a.json");
        assert!(
            outcome.code == Some(status) && outcome.stderr.contains(cause),
            "{}",
            outcome.stderr
        );
        assert!(!sandbox.path("a.json").exists());
    }
    let strict = Server::start(|call| match call.body.get("ignore_eos") {
        Some(_) => Served::error(400, "Unrecognized request argument supplied: ignore_eos"),
        None => counting(call),
    });
    bench(&sandbox, &strict, "-p 32 -n 2 -r 1 --out a.json").succeeded();
    assert_eq!(sandbox.json("a.json")["refused"], json!(["ignore_eos"]));
    bench(&sandbox, &strict, "--precision q8_0").refused(&["--precision"]);
    bench(&sandbox, &strict, "-p 0 --streams 99999").refused(&["up to 1024"]);
}

#[test]
fn a_served_run_reports_the_tokens_requested_a_second() {
    let (sandbox, server) = (Sandbox::empty(), Server::start(|_| Served::text("a]")));
    let call = format!("run --model m --endpoint {} --task letter-strings --limit 4", server.url);
    let printed = sandbox.corvid(&format!("{call} --out a")).succeeded().stdout.replace(',', "");
    let seconds = number(&sandbox.json("a/manifest.json")["launches"][0]["seconds"]);
    let speed = format!("Speed: {} requested tokens/s (40 tokens", (40.0 / seconds).round());
    assert!(printed.contains(&speed), "{printed}");
    assert!(sandbox.read("a/report.html").contains("</b> tokens requested a second"));
}

#[test]
fn the_library_times_a_server_too() {
    let server = Server::start(counting);
    let options = corvid::Options::default().endpoint(&server.url);
    let bench = corvid::Bench::new("m").prompt(110).generate(0).repeats(1);
    assert!(bench.run(&options).unwrap().prefill().is_some());
    assert_eq!(server.calls().last().unwrap().prompt().split(' ').count(), 50);
    assert!(bench.run(&options.precision("q8_0")).is_err_and(|error| error.is_bad_input()));
}
