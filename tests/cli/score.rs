use std::io::{BufRead, BufReader, Write};

use rand::SeedableRng;
use rand::seq::SliceRandom;
use serde_json::{Value, json};

use crate::support::{Sandbox, drift, finish, list, number, to_lines, workload};

fn mixed_requests() -> Vec<Value> {
    let chat = json!({"id": "z", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 5});
    [&workload("gen.jsonl")[..15], &workload("mc.jsonl")[..15], &[chat]].concat()
}

#[test]
fn order_threads_batch_and_kv_budget_change_no_bit() {
    let sandbox = Sandbox::new();
    sandbox.model("deep", 1, json!({"num_hidden_layers": 9, "intermediate_size": 256}));
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(0);
    for precision in ["f32", "f16", "bf16", "q8_0", "q4_0", "q5_k_m"] {
        let (model, mut requests) =
            (format!("--model deep --precision {precision}"), mixed_requests());
        let expected = sandbox.score(&model, &requests);
        for options in
            ["--threads 1 --batch-tokens 1", "--threads 5 --batch-tokens 43", "--kv-memory 1"]
        {
            requests.shuffle(&mut random);
            let mut replies = sandbox.score(&format!("{model} {options}"), &requests);
            assert!(
                replies.iter().zip(&requests).all(|(reply, request)| reply["id"] == request["id"])
            );
            replies.sort_by_key(|reply| reply["id"].to_string());
            assert_eq!(replies, expected, "{precision} {options}");
        }
    }
}

#[test]
fn the_portable_kernels_agree_with_the_tuned_ones() {
    let (sandbox, requests) = (Sandbox::new(), &workload("mc.jsonl")[..20]);
    let tuned = sandbox.score("--model tiny", requests);
    for (precision, limit) in [("f32", 1e-4), ("f16", 0.05), ("bf16", 0.3), ("q8_0", 0.5)] {
        let portable = sandbox
            .score(&format!("--model tiny --kernels portable --precision {precision}"), requests);
        assert!(drift(&tuned, &portable) < limit, "{precision}");
    }
}

#[test]
fn a_token_is_scored_when_it_covers_a_character_of_the_choice() {
    let sandbox = Sandbox::new();
    let replies = sandbox.score(
        "--model tiny --stats stats.json",
        &[
            json!({"context": "1", "choices": [" []", " the", " ", "é"]}),
            json!({"context": "1 [", "choices": ["]"]}),
            json!({"context": "1 th", "choices": ["e"]}),
            json!({"context": "", "choices": ["ab"]}),
            json!({"context": "<s>", "choices": ["ab", "ab"]}),
        ],
    );
    let choice = |line: usize, index: usize| &replies[line]["choices"][index];
    assert_eq!(
        [0, 1, 2, 3].map(|index| list(&choice(0, index)["token_logprobs"]).len()),
        [1, 1, 1, 2]
    );
    assert_eq!((choice(1, 0), choice(2, 0)), (choice(0, 0), choice(0, 1)));
    assert_eq!(sandbox.json("stats.json")["merged_joins"], 2);
    // BOS stands before an empty context, and is never doubled; the first of equals is best.
    assert_eq!((choice(3, 0), &replies[4]["best"]), (choice(4, 1), &json!(0)));
    let sum: f64 = list(&choice(3, 0)["token_logprobs"]).iter().map(number).sum();
    assert!((sum - number(&choice(3, 0)["logprob"])).abs() < 1e-5);
}

#[test]
fn a_bad_line_gets_an_error_and_the_others_their_answers() {
    let good = r#"{"id":7,"context":"a","choices":["b"]}"#;
    let long = json!({"id": "x", "context": "x".repeat(300), "choices": ["a"]}).to_string();
    let bad = [
        ("{not json", "JSON object"),
        ("[1]", "JSON object"),
        (r#"{"context":"a","choices":[]}"#, "'choices' is empty"),
        (r#"{"context":"a","choices":["b",""]}"#, "no token"),
        (r#"{"context":"a","choices":[1]}"#, "list of strings"),
        (r#"{"context":"a","Choices":["b"]}"#, "write 'choices'"),
        (r#"{"choices":["b"]}"#, "'context' or 'messages'"),
        (r#"{"messages":[]}"#, "'messages' is empty"),
        (r#"{"context":"a","stop":[""]}"#, "stop string is empty"),
        (r#"{"context":"a","max_tokens":0}"#, "max_tokens"),
        (r#"{"context":"a","max_tokens":-1}"#, "max_tokens"),
        (r#"{"context":"a","max_tokens":18446744073709551615}"#, "context of 256"),
        (&long, "context of 256"),
    ];
    let mut input =
        Vec::from_iter(bad.iter().flat_map(|(line, _)| format!("{line}\n{good}\n").into_bytes()));
    input.extend(b"\xff\n");
    let replies = Sandbox::new()
        .feed("score --model tiny -", input)
        .refused(&["14 of 27", "line 1:"])
        .lines();
    for (index, (pair, (_, cause))) in replies.chunks(2).zip(bad).enumerate() {
        let error = pair[0]["error"].as_str().unwrap();
        assert!(
            error.starts_with(&format!("line {}:", 2 * index + 1)) && error.contains(cause),
            "{error}"
        );
        assert_eq!((&pair[1]["id"], &pair[1]["best"]), (&json!(7), &json!(0)));
    }
    assert_eq!(replies[24]["id"], "x");
}

#[test]
fn files_saved_on_windows_or_by_pandas_read_the_same() {
    let (sandbox, requests) = (Sandbox::new(), &mixed_requests()[13..17]);
    let expected = sandbox.score("--model tiny", requests);
    let text = format!("\u{feff}{}", to_lines(requests).replace('\n', "\r\n \r\n"));
    let text = text.replace(":40}", ":40.0}");
    let utf16 = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    for bytes in [text.into_bytes(), utf16] {
        assert_eq!(sandbox.feed("score --model tiny -", bytes).succeeded().lines(), expected);
    }
}

#[test]
fn each_reply_comes_without_waiting_for_more_input() {
    let sandbox = Sandbox::new();
    let mut child = sandbox.command("score --model tiny -").spawn().unwrap();
    let mut replies = BufReader::new(child.stdout.take().unwrap()).lines();
    for id in 0..3 {
        writeln!(
            child.stdin.as_ref().unwrap(),
            "{}",
            json!({"id": id, "context": "a", "max_tokens": 3})
        )
        .unwrap();
        assert!(replies.next().unwrap().unwrap().starts_with(&format!("{{\"id\":{id},\"text\"")));
    }
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_wrong_call_names_its_cause_and_its_fix() {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("in.jsonl"), "").unwrap();
    let calls: [(&str, &[&str]); 10] = [
        ("score --model tiny gone.jsonl", &["gone.jsonl", "pass a JSON Lines file"]),
        ("score --model tiny in.jsonl --stats in.jsonl", &["overwrite"]),
        ("score --model ./gone -", &["./gone", "pass a folder"]),
        ("score --model . -", &["has no config.json"]),
        ("score --model tiny - --fast", &["--fast"]),
        ("score --model tiny - --precision f7", &["bf16"]),
        ("score --model tiny - --kernels mmx", &["mmx", "portable"]),
        ("score --model tiny - --threads 0", &["--threads"]),
        ("run --model tiny --task sudoku", &["sudoku", "digit-matrices"]),
        ("run --model tiny --task digit-matrices --source bundled", &["--source generated"]),
    ];
    for (call, words) in calls {
        assert_eq!(sandbox.corvid(call).refused(words).stdout, "");
    }
    let mut offline = sandbox.command("run --model nobody/nothing");
    finish(offline.env("HF_HUB_OFFLINE", "1").env("HF_HOME", sandbox.path("hf")), b"")
        .refused(&["nobody/nothing", "HF_HUB_OFFLINE"]);
}

#[test]
fn tokenize_needs_no_weights_and_never_truncates() {
    let sandbox = Sandbox::new();
    std::fs::remove_file(sandbox.path("tiny/model.safetensors")).unwrap();
    let ids = |options: &str| {
        sandbox
            .feed(&format!("tokenize --model tiny {options}"), "0123456789 the")
            .succeeded()
            .lines()
    };
    assert_eq!(ids("--no-special"), [json!([17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 263])]);
    assert_eq!(list(&ids("")[0])[..2], [0, 17]);
}

#[test]
fn what_a_request_holds_besides_is_named_once() {
    let requests = [
        json!({"id": 1, "context": "a", "choices": [" b"], "answer": " b", "max_tokens": 0}),
        json!({"context": "Bees make", "choices": ["honey"], "system": "Be brief."}),
        json!({"context": "a", "max_tokens": 1, "system": "Be brief."}),
        json!({"messages": [{"role": "user", "content": "Hi", "name": "Al"}], "max_tokens": 1}),
    ];
    let sandbox = Sandbox::new();
    let notices = sandbox.feed("score --model tiny -", to_lines(&requests)).succeeded().stderr;
    for words in ["line 2 of standard input: nothing reads 'system'", "no space", "besides role"] {
        assert_eq!(notices.matches(words).count(), 1, "{notices}");
    }
    assert!(!notices.contains("line 1") && !notices.contains("line 3"), "{notices}");
    let twice = r#"{"context": "a", "choices": ["b"], "choices": ["c"]}"#;
    sandbox.feed("score --model tiny -", twice).refused(&["'choices' comes twice"]);
}
