//! What a server does with a prompt: whether it scores it, and what it wraps it in.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::{Value, json};

use crate::server::{Call, Served, Server};
use crate::support::{Outcome, Sandbox, finish, list, to_lines};

/// Makes a token of each word, with the space before it.
fn words(text: &str) -> impl Iterator<Item = String> {
    let words = text.split(' ').enumerate();
    let words = words.filter(|&word| word != (0, ""));
    words.map(|(place, word)| if place == 0 { word.into() } else { format!(" {word}") })
}

/// Scores plain text, and likes "honey" best.
fn scorer(call: &Call) -> Served {
    let tokens = Vec::from_iter(words(call.prompt()));
    let logprobs = Vec::from_iter(tokens.iter().map(|own| if own == " honey" { -1 } else { -2 }));
    let logprobs = json!({"tokens": tokens, "token_logprobs": logprobs});
    let choice = json!({"text": " honey", "logprobs": logprobs});
    Served::json(200, json!({"choices": [choice], "usage": {"completion_tokens": 0}}))
}

fn run(sandbox: &Sandbox, server: &Server, options: &str) -> Outcome {
    let item =
        |context| json!({"context": context, "choices": [" milk", " honey"], "answer": " honey"});
    std::fs::write(sandbox.path("bees.jsonl"), to_lines(&["Bees make", "Bears eat"].map(item)))
        .unwrap();
    let url = &server.url;
    sandbox.corvid(&format!("run --model m --endpoint {url} --task bees.jsonl --out a {options}"))
}

fn right_choices(sandbox: &Sandbox) -> Value {
    sandbox.json("a/summary.json")["tasks"]["bees"]["metrics"]["choice_accuracy"]["correct"].clone()
}

#[test]
fn a_model_that_is_not_served_stops_a_task_of_choices() {
    let server = Server::start(|_| Served::error(404, "no model m"));
    for options in ["", "--chat"] {
        run(&Sandbox::empty(), &server, options).refused(&["no model m", "--model"]);
    }
}

#[test]
fn a_probe_that_fails_once_is_sent_again() {
    for (status, message, options) in [
        (400, "the model is loading", ""),
        (400, "the model is loading", "--retries 0"),
        (400, "no logprobs just now", ""),
        (503, "cannot echo just now", ""),
        (500, "the worker restarts", "--retries 0"),
    ] {
        let (sandbox, probes) = (Sandbox::empty(), AtomicUsize::new(0));
        let server = Server::start(move |call| {
            let is_first_probe = call.body["echo"] == true && probes.fetch_add(1, SeqCst) == 0;
            if is_first_probe { Served::error(status, message) } else { scorer(call) }
        });
        run(&sandbox, &server, options).succeeded();
        assert_eq!(right_choices(&sandbox), 2, "{status} {message}");
    }
}

#[test]
fn a_server_that_refuses_everything_is_not_said_to_lack_scores() {
    for status in [400, 500, 503] {
        let (sandbox, down) =
            (Sandbox::empty(), Server::start(move |_| Served::error(status, "no")));
        let outcome = run(&sandbox, &down, "--retries 0");
        assert!(outcome.code == Some(1) && outcome.stderr.contains("cannot tell"), "{status}");
        run(&sandbox, &Server::start(scorer), "").succeeded();
        assert_eq!(right_choices(&sandbox), 2);
    }
}

#[test]
fn a_resume_scores_what_is_missing_once_the_server_can() {
    for (status, message) in
        [(500, "Only no echo is supported"), (400, "bad request"), (500, "KeyError")]
    {
        let (sandbox, answers) = (Sandbox::empty(), Arc::new(AtomicUsize::new(0)));
        let count = answers.clone();
        let unable = Server::start(move |call| {
            count.fetch_add(call.prompt().starts_with('B').into(), SeqCst);
            if call.body["echo"] == true { Served::error(status, message) } else { scorer(call) }
        });
        assert!(run(&sandbox, &unable, "--retries 0").succeeded().stderr.contains(message));
        let (trials, asked) = (sandbox.read("a/trials.jsonl"), answers.load(SeqCst));
        run(&sandbox, &unable, "--retries 0").succeeded();
        run(&sandbox, &Server::start(|_| Served::error(503, "down")), "--retries 0").succeeded();
        assert_eq!((sandbox.read("a/trials.jsonl"), answers.load(SeqCst)), (trials, asked));
        assert!(right_choices(&sandbox).is_null());

        let able = Server::start(scorer);
        run(&sandbox, &able, "--limit 1").succeeded();
        assert_eq!(right_choices(&sandbox), 1);
        assert_eq!(sandbox.read("a/trials.jsonl").lines().count(), 2);
        run(&sandbox, &able, "").succeeded();
        assert_eq!(right_choices(&sandbox), 2);
    }
}

/// Scores a chat as vLLM does. Its template writes the `lead` before a reply, and only then.
fn chat_scorer(lead: &'static [&str]) -> Server {
    Server::start(move |call| {
        assert_eq!(call.body["chat_template_kwargs"]["enable_thinking"], false);
        let mut tokens = Vec::new();
        for message in list(&call.body["messages"]) {
            tokens.push((format!("<{}>", message["role"].as_str().unwrap()), -0.25));
            if message["role"] == "assistant" {
                tokens.extend(lead.iter().map(|&text| (text.into(), -9.0)));
            }
            tokens.extend(words(message["content"].as_str().unwrap()).map(|word| (word, -1.0)));
        }
        if call.body["add_generation_prompt"] == true {
            tokens.push(("<assistant>".into(), -0.25));
        }
        let row = |(text, logprob)| json!({"7": {"decoded_token": text, "logprob": logprob}});
        let rows = Value::from_iter(tokens.into_iter().map(row));
        Served::json(200, json!({"choices": [], "prompt_logprobs": rows}))
    })
}

#[test]
fn a_choice_owns_the_space_that_joins_it_to_a_chat_but_no_empty_trace() {
    let scored = |lead, choices: &[&str]| {
        let request =
            json!({"messages": [{"role": "user", "content": "Drink?"}], "choices": choices});
        let options = format!("--model m --endpoint {}", chat_scorer(lead).url);
        let reply = Sandbox::empty().score(&options, &[request]).remove(0);
        Value::from_iter(list(&reply["choices"]).iter().map(|own| own["token_logprobs"].clone()))
    };
    let trace = &["<think>", "\n\n", "</think>", "\n\n"];
    assert_eq!(scored(trace, &["tea", "café", "é b"]), json!([[-1.0], [-1.0], [-1.0, -1.0]]));
    assert_eq!(scored(&[" "], &["7", "é", " 7"]), json!(vec![[-9.0, -1.0]; 3]));
}

fn score_one(server: &Server, request: Value) -> Outcome {
    let command = format!("score - --model m --endpoint {}", server.url);
    finish(&mut Sandbox::empty().command(&command), to_lines(&[request]).as_bytes())
}

/// Scores as `scorer` does, and then makes the `change` to the columns of any prompt with the `word`.
fn faulty(word: &'static str, change: fn(&mut Value)) -> Server {
    Server::start(move |call| {
        let mut reply: Value = serde_json::from_slice(&scorer(call).body).unwrap();
        if call.prompt().contains(word) {
            change(&mut reply["choices"][0]["logprobs"]);
        }
        Served::json(200, reply)
    })
}

#[test]
fn logits_and_parts_of_a_choice_are_never_passed_off_as_its_score() {
    let request = || json!({"context": "Bees make", "choices": [" sweet honey"]});
    let logit = |columns: &mut Value| columns["token_logprobs"][3] = json!(7.5);
    let shorten = |columns: &mut Value| columns["tokens"].as_array_mut().unwrap().truncate(3);
    for (server, cause) in [
        (faulty("seven", logit), "no log-probabilities"),
        (faulty("honey", logit), "above 0"),
        (faulty("honey", shorten), "only part"),
    ] {
        let reply = score_one(&server, request()).lines().remove(0);
        assert!(reply["error"].as_str().is_some_and(|own| own.contains(cause)), "{reply}");
    }
}

#[test]
fn tokens_spelled_as_in_a_vocabulary_are_still_found() {
    let server = faulty("", |columns| {
        let spell = |token: &Value| token.as_str().unwrap().replace(' ', "▁");
        columns["tokens"] = list(&columns["tokens"]).iter().map(spell).collect();
    });
    let reply = score_one(&server, json!({"context": "Bees make", "choices": [" sweet honey"]}));
    assert_eq!(reply.succeeded().lines()[0]["choices"][0]["token_logprobs"], json!([-2.0, -1.0]));
}

#[test]
fn the_likeliest_token_is_not_taken_for_the_prompts_own() {
    let server = Server::start(|call| {
        let row = |word| {
            json!({"1": {"decoded_token": "the", "logprob": -0.5, "rank": 1},
                   "2": {"decoded_token": word, "logprob": -4.0, "rank": 9}})
        };
        let texts = list(&call.body["messages"]).iter().flat_map(|own| own["content"].as_str());
        let rows = Value::from_iter(texts.flat_map(words).map(row));
        Served::json(200, json!({"choices": [], "prompt_logprobs": rows}))
    });
    let request = json!({"messages": [{"role": "user", "content": "Drink?"}], "choices": ["tea"]});
    assert_eq!(score_one(&server, request).succeeded().lines()[0]["choices"][0]["logprob"], -4.0);
}

#[test]
fn replies_that_only_look_like_scores_leave_choices_unscored() {
    let generated = json!({"content": [{"token": " eight", "logprob": -0.5}]});
    for (reply, options) in [
        (json!({"choices": [{"text": " honey", "logprobs": generated}]}), ""),
        (
            json!({"choices": [{"message": {"content": "honey"}}], "prompt_logprobs": [null]}),
            "--chat",
        ),
    ] {
        let (sandbox, server) =
            (Sandbox::empty(), Server::start(move |_| Served::json(200, reply.clone())));
        assert!(
            run(&sandbox, &server, options).succeeded().stderr.contains("no log-probabilities")
        );
        assert!(right_choices(&sandbox).is_null());
    }
}

#[test]
fn an_error_sent_with_status_200_stops_a_task_of_choices() {
    let server = Server::start(|_| Served::json(200, json!({"error": "no such route"})));
    let outcome = run(&Sandbox::empty(), &server, "--retries 0");
    assert!(outcome.code == Some(1) && outcome.stderr.contains("no such route"));
}

#[test]
fn a_prompt_beyond_the_context_is_known_in_each_servers_words() {
    for message in ["prompt is too long: 9 tokens > 8", "longer than the maximum model length"] {
        let server = Server::start(move |_| Served::error(400, message));
        score_one(&server, json!({"context": "a"})).refused(&["longer context"]);
    }
}

#[test]
fn ollamas_plain_prompts_are_called_templated_and_have_no_published_figure_beside_them() {
    let sandbox = Sandbox::empty();
    let mut printed = Vec::new();
    for (name, fingerprint) in [("plain", "b1"), ("ollama", "fp_ollama")] {
        let server = Server::start(move |_| {
            Served::json(
                200,
                json!({"choices": [{"text": "1]"}], "system_fingerprint": fingerprint}),
            )
        });
        let (task, url) = ("--task digit-matrices --limit 8", &server.url);
        let command = format!("run --model m --endpoint {url} {task} --out {name}");
        sandbox.corvid(&command).succeeded();
        // The folder remembers, though a resume has nothing to ask.
        printed.push(sandbox.corvid(&command).succeeded().stdout);
    }
    let has =
        |text: &str| ["sent as raw text", "GPT-3", "chat template"].map(|own| text.contains(own));
    assert_eq!([has(&printed[0]), has(&printed[1])], [[true, true, false], [false, false, true]]);
    let summary = &sandbox.json("ollama/summary.json")["tasks"]["digit-matrices"];
    assert_eq!(summary["prompting"], "templated");
    assert_eq!(summary["metrics"]["accuracy"]["references"], json!({}));

    sandbox.corvid("report plain ollama --out both.html").succeeded();
    let page = sandbox.read("both.html");
    assert!(page.contains("· raw text") && page.contains("· text that the server wrapped"));
}
