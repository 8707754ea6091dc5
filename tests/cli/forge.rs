//! `corvid forge`, against scripted servers.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};

use serde_json::json;

use crate::server::{Call, Served, Server};
use crate::support::{Sandbox, finish, from_lines, list, number};

/// Plays a writer and a judge, whose replies depend on the request alone. Examples are `yes ..`,
/// and anti-examples `no ..`.
fn script(call: &Call) -> Served {
    let (prompt, seed) = (call.prompt(), call.body["seed"].as_u64().unwrap_or(0));
    let filler = |n: u64| "x".repeat(((seed / (n + 1)) % 23) as usize);
    Served::text(&if prompt.contains("<theme>") {
        format!("<theme>Theme {seed}</theme>")
    } else if prompt.contains("<example>") {
        let examples = (0..4).map(|n| format!("<example>yes {n}{}</example>\n", filler(n)));
        let decoys =
            (4..24).map(|n| format!("{n}. <anti_example>no {n}{}</anti_example>\n", filler(n)));
        examples.chain(decoys).collect()
    } else {
        let entries = prompt.lines().filter_map(|line| line.split_once(". "));
        String::from_iter(entries.filter(|(number, _)| number.len() <= 2).map(|(number, entry)| {
            let score = if entry.starts_with("yes") { 10 } else { entry.len() % 10 };
            format!("<number>{number}</number><score>{score}</score>\n")
        }))
    })
}

fn forge(server: &Server, options: &str) -> String {
    format!("forge --model a,b --endpoint {} --themes 12 {options}", server.url)
}

#[test]
fn forged_items_run_as_the_task_with_length_at_chance() {
    let (sandbox, server) = (Sandbox::new(), Server::start(script));
    let printed = sandbox.corvid(&forge(&server, "--out f")).succeeded().stdout;
    assert!(printed.contains("weaker half") && printed.contains("--materials"), "{printed}");
    // A theme, its examples and two judges.
    assert_eq!(server.calls().len(), 12 * 4);
    for call in server.calls() {
        assert_eq!(call.body["temperature"] == 0, call.prompt().contains("<score>"));
    }
    let items = from_lines(&sandbox.read("f/items.jsonl"));
    assert_eq!((items.len(), sandbox.json("f/dropped.json").as_object().unwrap().len()), (6, 6));

    let run = "run --task thematic --materials f/items.jsonl --out r --model a --endpoint";
    sandbox.corvid(&format!("{run} {}", server.url)).succeeded();
    let summary = &sandbox.json("r/summary.json")["tasks"]["thematic"];
    assert_eq!(summary["source"], "supplied");
    let values = ["mean_rank", "skipped", "length_only_rank"]
        .map(|name| number(&summary["metrics"][name]["value"]));
    assert_eq!(values, [1.0, 0.0, 4.5]);
}

#[test]
fn a_kill_in_any_stage_loses_no_saved_reply_and_changes_no_item() {
    let (sandbox, steady) = (Sandbox::new(), Server::start(script));
    sandbox.corvid(&forge(&steady, "--out whole")).succeeded();
    for answered in [0, 5, 17, 40] {
        let (stalled, stall) = mpsc::channel();
        let count = Mutex::new(0);
        let stalling = Server::start(move |call| {
            let mut count = count.lock().unwrap();
            if *count == answered {
                // The sender that goes with this is dropped after the kill.
                let (release, released) = mpsc::channel::<()>();
                stalled.send(release).unwrap();
                released.recv().ok();
            }
            *count += 1;
            script(call)
        });
        let options = format!("--out k{answered} --concurrency 1");
        let mut child = sandbox.command(&forge(&stalling, &options)).spawn().unwrap();
        let _release = stall.recv().unwrap();
        sandbox.corvid(&forge(&steady, &options)).refused(&["another run"]);
        child.kill().unwrap();
        child.wait().unwrap();

        let log = format!("k{answered}/replies.jsonl");
        std::fs::write(sandbox.path(&log), sandbox.read(&log) + r#"{"stage":"the"#).unwrap();
        let before = steady.calls().len();
        sandbox.corvid(&forge(&steady, &options)).succeeded();
        assert_eq!(steady.calls().len() - before, 48 - answered);
        assert_eq!(from_lines(&sandbox.read(&log)).len(), 48);
        assert_eq!(
            sandbox.read(&format!("k{answered}/items.jsonl")),
            sandbox.read("whole/items.jsonl")
        );
    }
}

#[test]
#[cfg(unix)]
fn signals_and_full_disks_cost_only_the_requests_in_flight() {
    use rand::{Rng, SeedableRng};

    use crate::mishap::{SIGNALS, signal_when, with_room_for};

    let (sandbox, mut random) = (Sandbox::new(), rand_chacha::ChaCha8Rng::seed_from_u64(0));
    let results = |folder: &str| {
        ["items.jsonl", "dropped.json"].map(|name| sandbox.read(&format!("{folder}/{name}")))
    };
    sandbox.corvid(&forge(&Server::start(script), "--out whole")).succeeded();
    let rounds = std::env::var("CORVID_KILLS").map_or(8, |count| count.parse().unwrap());
    let mut stopped = 0;
    for (round, signal) in
        SIGNALS.map(Some).into_iter().chain([None]).cycle().take(rounds).enumerate()
    {
        let (folder, options) =
            (format!("cut{round}"), format!("--concurrency 3 --out cut{round}"));
        let first = Server::start(|call| {
            std::thread::sleep(std::time::Duration::from_millis(5));
            script(call)
        });
        let cut = if let Some(signal) = signal {
            let (calls, delay) = (random.random_range(0..48), random.random_range(0..5000));
            let blow = (signal, std::time::Duration::from_micros(delay));
            signal_when(&sandbox, &forge(&first, &options), blow, || first.calls().len() >= calls)
        } else {
            let cut = with_room_for(&sandbox, random.random_range(0..80), &forge(&first, &options));
            assert!(
                cut.code == Some(1) && cut.stderr.contains("free some space"),
                "{}",
                cut.stderr
            );
            cut
        };
        stopped += usize::from(cut.code != Some(0));
        let log =
            std::fs::read(sandbox.path(&format!("{folder}/replies.jsonl"))).unwrap_or_default();
        let kept = log.iter().filter(|&&byte| byte == b'\n').count();
        assert!(first.calls().len() <= kept + 3, "round {round}");

        let second = Server::start(script);
        let said = sandbox.corvid(&forge(&second, &options)).succeeded().stderr;
        assert!(kept == 0 || said.contains(&format!("kept {kept} replies")), "{said}");
        assert_eq!((second.calls().len(), results(&folder)), (48 - kept, results("whole")));
    }
    println!("{stopped} of {rounds} were cut short");
    assert!(stopped > rounds / 4, "no signal came in time");
}

#[test]
fn a_folder_takes_more_themes_but_no_other_settings() {
    let (sandbox, server) = (Sandbox::new(), Server::start(script));
    sandbox.corvid(&forge(&server, "--out f")).succeeded();
    for (change, named) in [
        ("--seed 1", "seed 0, not 1"),
        ("--temperature 0.5", "temperature 0.8, not 0.5"),
        ("--max-tokens 99", "max_tokens"),
        ("--reasoning-tokens 5", "0 reasoning tokens"),
        ("--judge a", "models"),
        ("--judge a,b,c", "models"),
    ] {
        sandbox.corvid(&forge(&server, &format!("--out f {change}"))).refused(&[named, "--out"]);
    }
    sandbox.corvid(&forge(&server, "--out f").replace("themes 12", "themes 14")).succeeded();
    assert_eq!(server.calls().len(), 14 * 4);

    std::fs::write(sandbox.path("items.jsonl"), "mine").unwrap();
    sandbox.corvid(&forge(&server, "--out .")).refused(&["items.jsonl but no forge.json"]);
    assert_eq!(sandbox.read("items.jsonl"), "mine");
    assert!(!sandbox.path(".lock").exists());
}

#[test]
fn failed_requests_are_reported_and_asked_again() {
    let (sandbox, is_down) = (Sandbox::new(), Arc::new(AtomicBool::new(true)));
    let down = is_down.clone();
    let server = Server::start(move |call| {
        let fails =
            down.load(SeqCst) && call.body["model"] == "b" && call.prompt().contains("<theme>");
        if fails { Served::error(400, "not now") } else { script(call) }
    });
    let first = sandbox.corvid(&forge(&server, "--out f"));
    assert_eq!(first.code, Some(1));
    assert!(first.stderr.contains("6 requests failed") && first.stderr.contains("not now"));
    assert_eq!(sandbox.json("f/dropped.json")["2"], "failed");

    is_down.store(false, SeqCst);
    sandbox.corvid(&forge(&server, "--out f")).succeeded();
    assert_eq!(server.calls().len(), 48 + 6);
    sandbox.corvid(&forge(&server, "--out whole")).succeeded();
    assert_eq!(sandbox.read("f/items.jsonl"), sandbox.read("whole/items.jsonl"));
}

#[test]
fn a_key_goes_only_to_the_server_that_it_was_given_for() {
    let sandbox = Sandbox::new();
    let servers = [(); 3].map(|()| Server::start(script));
    let [usual, keyed, open] = servers.each_ref().map(|server| &server.url);
    let mut command = sandbox.command(&format!(
        "forge --themes 6 --out f --endpoint {usual} --model a,b@{keyed},c@{open}/v1?token=secret-3 \
         --key OTHER@{keyed}/v1/"
    ));
    command.env("OPENAI_API_KEY", "secret-1").env("OTHER", "secret-2");
    let outcome = finish(&mut command, b"").succeeded();
    for (server, key) in
        servers.iter().zip([Some("Bearer secret-1"), Some("Bearer secret-2"), None])
    {
        let sent =
            HashSet::<_>::from_iter(server.calls().into_iter().map(|call| call.authorization));
        assert_eq!(sent, [key.map(String::from)].into());
    }
    let saved = ["f/forge.json", "f/replies.jsonl"].map(|name| sandbox.read(name)).concat();
    assert!(!(saved + &outcome.stdout + &outcome.stderr).contains("secret"));

    for (options, cause) in [
        (format!("--key secret-4@{open}"), "not set"),
        ("--key secret-4".into(), "names no server"),
        (format!("--key PATH@{keyed}"), "no model is served at"),
        (format!("--judge {open}?secret"), "no name"),
        (format!("--judge j@{open},j@{open}"), "twice"),
    ] {
        let outcome =
            sandbox.corvid(&format!("forge --model c@{open} {options}")).refused(&[cause]);
        assert!(!outcome.stderr.contains("secret"));
    }
}

#[test]
fn local_and_served_models_work_together() {
    let (sandbox, server) = (Sandbox::new(), Server::start(script));
    let roomy = json!({"max_position_embeddings": 2048});
    sandbox.model("one", 1, roomy.clone());
    sandbox.model("two", 2, roomy.clone());
    let call =
        format!("forge --model one,two,s@{0} --judge s@{0} --max-tokens 4 --out f", server.url);
    let outcome = sandbox.corvid(&format!("{call} --themes 24")).succeeded();
    // Random weights write nothing usable.
    assert!(outcome.stdout.contains("token limit"), "{}", outcome.stdout);
    let log = from_lines(&sandbox.read("f/replies.jsonl"));
    for model in 0..3 {
        let own = log.iter().filter(|line| line["stage"] == "themes" && line["model"] == model);
        assert_eq!(own.filter(|line| line["text"].is_string()).count(), 8);
    }
    // `two` took the place of `one`, which had to be loaded again.
    let loads = ["one at", "two at"].map(|label| outcome.stderr.matches(label).count());
    assert_eq!(loads, [2, 1], "{}", outcome.stderr);
    assert_eq!(list(&sandbox.json("f/forge.json")["subjects"]).len(), 3);

    sandbox.corvid(&format!("{call} --precision f16")).refused(&["was made with"]);
    sandbox.model("one", 3, roomy);
    // Even where that model has nothing left to do, and before another does its part.
    let log = sandbox.read("f/replies.jsonl");
    for themes in [24, 30] {
        sandbox.corvid(&format!("{call} --themes {themes}")).refused(&["weights"]);
    }
    assert_eq!(sandbox.read("f/replies.jsonl"), log);
    sandbox.corvid("forge --model ./missing --out g").refused(&["missing"]);
    assert!(!sandbox.path("g").exists());
}
