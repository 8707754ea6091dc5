//! `corvid grade` and `corvid data`.

use std::process::Command;

use serde_json::{Value, json};

use crate::server::{Served, Server};
use crate::support::{Sandbox, finish, folder_from, to_lines};

const GRADE: &str = "grade --task digit-matrices --answers answers.jsonl --out a";

#[test]
fn answers_to_an_export_are_graded_and_may_come_in_parts() {
    let sandbox = Sandbox::new();
    let items =
        sandbox.corvid("tasks export digit-matrices --limit 2000 --seed 3").succeeded().lines();
    let grade = |answers: &[Value]| {
        std::fs::write(sandbox.path("answers.jsonl"), to_lines(answers)).unwrap();
        sandbox.corvid(&format!("{GRADE} --seed 3"))
    };
    let right = |item: &Value| json!({"id": item["id"], "response": item["answer"], "choice": item["answer"]});
    grade(&[right(&items[1999]), right(&items[0])]).succeeded();
    grade(&[
        right(&items[0]),
        json!({"id": items[1]["id"], "response": "1 1 1 1 1]"}),
        json!({"id": items[2]["id"], "text": "4", "finish": "length"}),
        json!({"id": items[3]["id"], "response": null}),
    ])
    .refused(&["no response was recorded"]);
    let summary = &sandbox.json("a/summary.json")["tasks"]["digit-matrices"];
    assert_eq!(
        summary["outcomes"],
        json!({"correct": 2, "wrong": 1, "unparsed": 0, "cut_off": 1, "failed": 1})
    );
    assert_eq!(summary["metrics"]["choice_accuracy"]["correct"], 2);

    grade(&[json!({"id": items[0]["id"], "response": "x"})]).refused(&["holds other answers"]);
    grade(&[json!({"id": "nothing", "response": "1"})]).refused(&["'nothing'", "--source"]);
    grade(&[json!({"id": items[5]["id"], "reply": "1"})]).refused(&["line 1", "no 'response'"]);
    grade(&[right(&items[5]), right(&items[5])]).refused(&["line 2", "again"]);
    sandbox.corvid("run --model tiny --limit 1 --seed 3 --out a").refused(&["the recording"]);
}

#[test]
fn a_download_that_is_not_the_published_files_is_never_cached() {
    let sandbox = Sandbox::new();
    std::fs::create_dir_all(sandbox.path("copy/emergent_analogies_LLM/digit_mat")).unwrap();
    std::fs::write(
        sandbox.path("copy/emergent_analogies_LLM/digit_mat/all_problems.npz"),
        "forged",
    )
    .unwrap();
    sandbox
        .corvid("data fetch digit-matrices --from copy")
        .refused(&["all_problems.npz", "SHA-256"]);
    sandbox.corvid("data fetch chess").refused(&["'chess'", "digit-matrices"]);
    for (status, words) in [(404, "404"), (200, "cannot download")] {
        let server = Server::start(move |_| Served::error(status, "no archive"));
        let mut command = sandbox.command("tasks export digit-matrices --source published");
        let outcome = finish(command.env("CORVID_DATA_ENDPOINT", &server.url), b"");
        assert!(outcome.code == Some(1) && outcome.stderr.contains(words), "{}", outcome.stderr);
    }
    assert!(!sandbox.path("cache").exists());
}

#[test]
#[ignore = "needs the published data, and tar"]
fn published_items_are_fetched_once_on_first_use_and_again_if_damaged() {
    let mut tar = Command::new("tar");
    tar.args(["cz", "emergent_analogies_LLM/digit_mat"])
        .current_dir(folder_from("CORVID_PUBLISHED"));
    let archive = tar.output().unwrap().stdout;
    let server =
        Server::start(move |_| Served { status: 200, headers: Vec::new(), body: archive.clone() });
    let sandbox = Sandbox::new();
    let export = || {
        let mut command = sandbox.command("tasks export digit-matrices --source published");
        finish(command.env("CORVID_DATA_ENDPOINT", &server.url), b"").succeeded().lines()
    };
    let items = export();
    let example = items.iter().find(|item| item["id"] == "published-two_rule_comb4-0").unwrap();
    assert_eq!(example["context"], "[9 6] [7 9] [5 3]\n[7 3] [5 6] [3 9]\n[5 9] [3 3] [");
    assert_eq!((items.len(), &example["choices"][4]), (1216, &json!("1 6]")));
    assert_eq!((export(), server.calls().len()), (items.clone(), 1));
    assert_eq!(
        server.calls()[0].path,
        "/taylorwwebb/emergent_analogies_LLM/tar.gz/145e72b5be6b845dfdc69450075f88930e9a661f"
    );

    std::fs::write(
        sandbox.path("cache/published/emergent_analogies_LLM/digit_mat/all_problems.npz"),
        "",
    )
    .unwrap();
    assert_eq!((export(), server.calls().len()), (items, 2));
}

#[test]
#[ignore = "needs the published data, and SmolLM2-135M from the hub"]
fn the_published_matrices_give_gpt3s_score_and_smollm2s() {
    let (sandbox, published) = (Sandbox::new(), folder_from("CORVID_PUBLISHED"));
    sandbox.corvid(&format!("data fetch --from {}", published.display())).succeeded();
    let answers = published.join("emergent_analogies_LLM/digit_mat/gpt_matprob_results.npz");
    sandbox
        .corvid(&format!("grade --task digit-matrices --answers {} --out a", answers.display()))
        .succeeded();
    let model = "--model HuggingFaceTB/SmolLM2-135M --precision f32";
    sandbox
        .corvid(&format!("run {model} --task digit-matrices --source published --out b"))
        .succeeded();
    let right = |run: &str, metric: &str| {
        sandbox.json(&format!("{run}/summary.json"))["tasks"]["digit-matrices"]["metrics"][metric]["correct"].clone()
    };
    // The last is what transformers gives.
    assert_eq!(
        [right("a", "accuracy"), right("a", "choice_accuracy"), right("b", "choice_accuracy")],
        [978, 1108, 668]
    );
}
