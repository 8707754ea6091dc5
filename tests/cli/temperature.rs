//! `--temperature` samples every generated answer, and only the seed decides what is drawn.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::server::{Served, Server};
use crate::support::{Sandbox, from_lines, to_lines};

const DEFINITION: &str = r#"
data = "own.jsonl"
prompt = "{{ context }}"
answer = "{{ answer }}"
max_tokens = 8
"#;

/// Its items all have one prompt.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    let item = |id| json!({"id": id, "context": "Q:", "answer": "a", "max_tokens": 8});
    std::fs::write(sandbox.path("own.jsonl"), to_lines(&["a", "b", "c", "d"].map(item))).unwrap();
    std::fs::write(sandbox.path("defined.toml"), DEFINITION).unwrap();
    sandbox
}

#[test]
fn shards_and_a_resume_draw_the_same() {
    for task in ["own.jsonl", "defined.toml", "digit-matrices"] {
        let sandbox = sandbox();
        let run = |options: &str, out: &str| {
            sandbox
                .corvid(&format!("run --model tiny --task {task} {options} --out {out}"))
                .succeeded();
            let trials = from_lines(&sandbox.read(&format!("{out}/trials.jsonl")));
            Vec::from_iter(trials.iter().map(|trial| trial["response"].to_string()))
        };
        let sampled = run("--limit 4 --temperature 3", "a");
        assert!(sampled.iter().all_unique(), "{task}: {sampled:?}");
        assert_ne!(sampled, run("--limit 4", "greedy"), "{task}");
        assert_ne!(sampled, run("--limit 4 --temperature 3 --seed 1", "reseeded"), "{task}");

        run("--limit 1 --temperature 3 --batch-tokens 3", "resumed");
        run("--limit 4 --temperature 3", "resumed");
        run("--limit 4 --temperature 3 --shard 1/2", "one");
        run("--limit 4 --temperature 3 --shard 2/2", "two");
        sandbox.corvid("merge two one --out merged").succeeded();
        ["resumed", "merged"].iter().for_each(|run| sandbox.assert_same_results("a", run));
    }
}

#[test]
fn a_server_gets_the_temperature_and_a_seed_for_each_item() {
    let (sandbox, server) = (sandbox(), Server::start(|_| Served::text("a")));
    let run = format!("run --model m --endpoint {} --task own.jsonl --temperature 0.5", server.url);
    for out in ["a", "b"] {
        sandbox.corvid(&format!("{run} --out {out}")).succeeded();
    }
    let calls = server.calls();
    assert!(calls.iter().all(|call| call.body["temperature"] == 0.5));
    let counts = calls.iter().counts_by(|call| call.body["seed"].as_u64().unwrap());
    assert_eq!(Vec::from_iter(counts.into_values()), [2; 4]);
}

#[test]
fn a_line_of_score_draws_the_same_wherever_it_stands() {
    let sandbox = sandbox();
    let texts = |options: &str, ids: [u8; 2]| {
        let lines = ids.map(|id| json!({"id": id, "context": "Q:", "max_tokens": 8}));
        let replies = sandbox.score(&format!("--model tiny --temperature 3 {options}"), &lines);
        <[Value; 2]>::try_from(replies).unwrap().map(|reply| reply["text"].clone())
    };
    let [one, two] = texts("", [1, 2]);
    assert_ne!(one, two);
    assert_ne!(one, texts("--seed 1", [1, 2])[0]);
    assert_eq!(texts("", [2, 1]), [two, one]);
}

#[test]
fn a_notice_says_that_choices_are_not_sampled() {
    let run = "run --model tiny --task verbal-analogies/fresh --limit 1 --temperature 1 --out a";
    let sandbox = Sandbox::empty();
    sandbox.model("tiny", 0, json!({"max_position_embeddings": 4096}));
    sandbox.corvid(run).succeeded();
    assert!(sandbox.json("a/manifest.json")["notices"].to_string().contains("--temperature"));
}
