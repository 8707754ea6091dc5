//! Thematic generalization, run and graded.

use serde_json::json;

use crate::support::{Sandbox, finish, folder_from, from_lines, number, to_lines};

#[test]
fn a_model_that_writes_no_scores_is_still_ranked_by_likelihood() {
    let sandbox = Sandbox::new();
    sandbox.model("roomy", 0, json!({"max_position_embeddings": 2048}));
    sandbox.corvid("run --model roomy --task thematic/all --limit 3 --out a").succeeded();
    let tasks = &sandbox.json("a/summary.json")["tasks"];
    let [rated, scored] = ["thematic", "thematic/likelihood"].map(|name| &tasks[name]["metrics"]);
    assert!(rated["mean_rank"].is_null());
    assert_eq!([&rated["skipped"]["value"], &scored["skipped"]["value"]], [3.0, 0.0]);
    assert_eq!(scored["mean_rank"]["n"], 3);
}

#[test]
fn answers_to_an_export_are_graded_from_json_lines() {
    let sandbox = Sandbox::new();
    let items = sandbox.corvid("tasks export thematic --limit 8").succeeded().lines();
    let first_is_best =
        String::from_iter((1..=8).map(|n| format!("<number>{n}</number><score>{}</score>", 9 - n)));
    let answers = items.iter().map(|item| json!({"id": item["id"], "response": first_is_best}));
    std::fs::write(sandbox.path("answers.jsonl"), to_lines(&Vec::from_iter(answers))).unwrap();
    sandbox.corvid("grade --task thematic --answers answers.jsonl --out a").succeeded();
    let trials = from_lines(&sandbox.read("a/trials.jsonl"));
    let mut ranks = Vec::from_iter(trials.iter().map(|trial| number(&trial["details"]["rank"])));
    ranks.sort_by(f64::total_cmp);
    assert_eq!(ranks, [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0]);
}

#[test]
#[ignore = "needs the published data"]
fn the_authors_answers_are_graded_from_an_archive_or_a_folder() {
    let (sandbox, published) = (Sandbox::new(), folder_from("CORVID_PUBLISHED"));
    let corvid = |arguments: &str, path: &std::path::Path| {
        finish(sandbox.command(arguments).arg(path).env("CORVID_CACHE", "cache"), b"").succeeded()
    };
    corvid("data fetch thematic --from", &published);
    let archive = published.join("generalization/v1/pick_res/qwq.tar.gz");
    let printed = corvid("grade --task thematic --out a --answers", &archive).stdout;
    assert!(
        ["2.05", "280", "2.75", "2.90"].iter().all(|figure| printed.contains(figure)),
        "{printed}"
    );

    let mut unpack = std::process::Command::new("tar");
    assert!(
        unpack.arg("-xzf").arg(&archive).current_dir(sandbox.path("")).status().unwrap().success()
    );
    corvid("grade --task thematic --out b --answers", &sandbox.path("v1/pick_res/qwq"));
    assert_eq!(sandbox.read("a/trials.jsonl"), sandbox.read("b/trials.jsonl"));
}
