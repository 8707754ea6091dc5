//! Tasks that a TOML file defines get all that the other tasks have.

use std::fs;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::server::{Served, Server};
use crate::support::{Sandbox, finish, from_lines, list, number, to_lines};

const CHOICES: &str = "data = 'rows.jsonl'\nchoices = '{{ options }}'\nconditions = ['topic']";

fn rows() -> String {
    to_lines(&Vec::from_iter((0..12).map(|row| {
        let (topic, answer) = (["birds", "trees"][row / 6], ["A", "B", "C"][row % 3]);
        json!({"question": format!("oak {row} river{}", " stone".repeat(row)), "options": ["up", "down", "no"], "answer": answer, "topic": topic})
    })))
}

fn with_definition(definition: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("rows.jsonl"), rows()).unwrap();
    fs::write(sandbox.path("t.toml"), definition).unwrap();
    sandbox
}

fn metric(sandbox: &Sandbox, run: &str, name: &str) -> Value {
    sandbox.json(&format!("{run}/summary.json"))["tasks"]["t"]["metrics"][name].take()
}

#[test]
fn a_limit_is_spread_and_resumes_into_the_whole_which_is_in_the_datas_order() {
    let sandbox = with_definition(CHOICES);
    let run = |flags: &str| {
        sandbox.corvid(&format!("run --model tiny --task t.toml --shots 2 {flags}")).succeeded()
    };
    let ids = |run: &str| {
        Vec::from_iter(
            from_lines(&sandbox.read(&format!("{run}/trials.jsonl")))
                .iter()
                .map(|own| own["id"].clone()),
        )
    };
    run("--limit 4 --out grown");
    assert_eq!(ids("grown"), ["0", "1", "6", "7"]);
    assert!(run("--out grown").stdout.contains("2-shot"));
    assert_eq!(ids("grown"), Vec::from_iter((0..12).map(|row| row.to_string())));
    for shard in 1..=2 {
        run(&format!("--shard {shard}/2 --out s{shard}"));
    }
    sandbox.corvid("merge s1 s2 --out merged").succeeded();
    sandbox.assert_same_results("grown", "merged");

    // The folder needs neither file again, and takes no other items.
    fs::write(sandbox.path("rows.jsonl"), rows().replace("oak", "elm")).unwrap();
    sandbox
        .corvid("run --model tiny --task t.toml --shots 2 --out grown")
        .refused(&["materials that hash to"]);
    fs::remove_file(sandbox.path("t.toml")).unwrap();
    sandbox.corvid("report grown --out page.html").succeeded();
    assert!(sandbox.read("page.html").contains("acc_norm"));
}

#[test]
fn perplexity_runs_alone_with_an_interval_and_is_compared() {
    let sandbox = with_definition("data = 'rows.jsonl'\ntext = '{{ question }}'");
    sandbox
        .corvid(
            "compare --model tiny --precision f32,q4_0 --task t.toml --timing-rounds 0 --out both",
        )
        .succeeded();
    let trials = from_lines(&sandbox.read("both/tiny-f32/trials.jsonl"));
    let total = |key: &str| trials.iter().map(|trial| number(&trial["details"][key])).sum::<f64>();
    let [base, other] = ["f32", "q4_0"]
        .map(|side| metric(&sandbox, &format!("both/tiny-{side}"), "word_perplexity"));
    let value = number(&base["value"]);
    assert!((value.ln() + total("logprob") / total("words")).abs() < 1e-9);
    assert!(number(&base["ci95"][0]) < value && value < number(&base["ci95"][1]));
    let pair = &sandbox.json("both/comparison.json")["pairs"][0];
    assert!(
        (number(&pair["delta"]) / (number(&other["value"]) - value) - 1.0).abs() < 1e-6,
        "{pair}"
    );
    assert!((number(&pair["margin"]) / value - 0.02).abs() < 1e-9);
}

#[test]
fn prompts_that_do_not_fit_are_counted_and_cut_only_if_asked() {
    let sandbox = with_definition(CHOICES);
    sandbox.model("short", 0, json!({"max_position_embeddings": 40}));
    let outcome = sandbox
        .corvid("run --model short --task t.toml --out whole")
        .refused(&["beyond the model's context"]);
    let misfits = 12.0 - number(&metric(&sandbox, "whole", "acc")["n"]);
    assert!(
        misfits > 0.0 && outcome.stdout.contains(&format!("{misfits} prompts do not fit")),
        "{}",
        outcome.stdout
    );
    let outcome =
        sandbox.corvid("run --model short --task t.toml --truncate --out cut").succeeded();
    assert!(outcome.stdout.contains(&format!("{misfits} prompts lost their start")));
    assert_eq!(metric(&sandbox, "cut", "acc")["n"], 12);
    sandbox.corvid("run --model short --truncate").refused(&["--truncate is only for"]);
}

#[test]
fn two_wordings_are_paired_by_id() {
    let sandbox = with_definition(CHOICES);
    fs::write(sandbox.path("u.toml"), format!("{CHOICES}\nprompt = 'Q: {{{{ question }}}} A:'"))
        .unwrap();
    for task in ["t", "u"] {
        sandbox.corvid(&format!("run --model tiny --task {task}.toml --out {task}")).succeeded();
    }
    sandbox.corvid("compare t u").refused(&["--pair-by-id"]);
    let comparison: Value =
        serde_json::from_str(&sandbox.corvid("compare --pair-by-id t u --json").succeeded().stdout)
            .unwrap();
    let other = number(&sandbox.json("u/summary.json")["tasks"]["u"]["metrics"]["acc"]["value"]);
    let pair = &comparison["pairs"][0];
    assert!(
        pair["n"] == 12
            && (number(&pair["delta"]) - other + number(&metric(&sandbox, "t", "acc")["value"]))
                .abs()
                < 1e-9
    );
    let differences = list(&comparison["sides"][1]["differences"]);
    assert_eq!(differences, ["u against t, paired by id (the prompt in 12 of the 12 items)"]);
}

#[test]
fn a_served_model_is_graded_by_the_same_rules() {
    let sandbox = with_definition("data = 'rows.jsonl'\nextract.exact_match.pattern = '\\((.)\\)'");
    let server = Server::start(|_| Served::text("It is (B)."));
    sandbox
        .corvid(&format!(
            "run --model m --endpoint {} --task t.toml --chat --out served",
            server.url
        ))
        .succeeded();
    assert_eq!(metric(&sandbox, "served", "exact_match")["correct"], 4);
}

/// Serves each file as a data set's, from the paths that the hub has for them.
pub fn hub(
    files: impl Fn(&str) -> Vec<(String, std::path::PathBuf)> + Send + Sync + 'static,
) -> Server {
    const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
    Server::start(move |call| {
        if let Some((id, _)) =
            call.path.strip_prefix("/api/datasets/").and_then(|rest| rest.split_once("/revision/"))
        {
            let siblings =
                Value::from_iter(files(id).iter().map(|(name, _)| json!({"rfilename": name})));
            return Served::json(200, json!({"sha": COMMIT, "siblings": siblings}));
        }
        let found = call.path.strip_prefix("/datasets/").and_then(|rest| {
            let (id, rest) = rest.split_once("/resolve/")?;
            files(id)
                .into_iter()
                .find(|(name, _)| rest.split_once('/').is_some_and(|(_, own)| own == name))
        });
        let Some(body) = found.and_then(|(_, path)| fs::read(path).ok()) else {
            return Served::error(404, "no such file");
        };
        let etag = format!("{:x}", Sha256::digest(&body));
        Served {
            status: 200,
            headers: vec![("etag", etag), ("x-repo-commit", COMMIT.into())],
            body,
        }
    })
}

#[test]
fn a_data_set_comes_from_the_hub_into_its_cache_or_from_a_folder() {
    let sandbox = with_definition(
        "dataset = 'org/quiz'\nconfig = 'easy'\nsplit = 'test'\nchoices = '{{ options }}'",
    );
    let rows = sandbox.path("rows.jsonl");
    let hub = hub(move |_| {
        vec![("easy/test.jsonl".into(), rows.clone()), ("hard/test.jsonl".into(), "absent".into())]
    });
    let export = |flags: &str, offline: &str| {
        let mut command = sandbox.command(format!("tasks export t.toml {flags}").trim());
        command
            .env_clear()
            .env("HF_HOME", sandbox.path("hf"))
            .env("HF_ENDPOINT", &hub.url)
            .env("HF_HUB_OFFLINE", offline);
        finish(&mut command, b"")
    };
    export("", "1").refused(&["org/quiz is not in the cache"]);
    let fetched = export("", "0").succeeded().lines();
    assert!(fetched.len() == 12 && sandbox.path("hf/hub/datasets--org--quiz/snapshots").is_dir());
    assert_eq!(export("", "1").succeeded().lines(), fetched);

    export("--datasets local", "1").refused(&["is no folder"]);
    fs::create_dir_all(sandbox.path("local/org/quiz/easy")).unwrap();
    fs::copy(sandbox.path("rows.jsonl"), sandbox.path("local/org/quiz/easy/test.jsonl")).unwrap();
    assert_eq!(export("--datasets local", "1").succeeded().lines(), fetched);
}
