//! `corvid grade` and `corvid data`.

use std::process::Command;

use serde_json::{Value, json};

use crate::server::{Served, Server};
use crate::support::{Sandbox, finish, folder_from, from_lines, to_lines};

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

/// Returns the task's summary after `run`, and after an export, `score` and `grade`.
fn run_and_graded(sandbox: &Sandbox, task: &str, options: &str, limit: usize) -> [Value; 2] {
    let export = sandbox.corvid(&format!("tasks export {task} --limit {limit} {options}"));
    let scored = sandbox.feed("score --model long --free-answers -", export.succeeded().stdout);
    std::fs::write(sandbox.path("replies.jsonl"), scored.succeeded().stdout).unwrap();
    let commands =
        [format!("run --model long --limit {limit}"), "grade --answers replies.jsonl".into()];
    commands.map(|command| {
        sandbox.corvid(&format!("{command} --task {task} {options} --out out")).succeeded();
        let summary = sandbox.json("out/summary.json");
        std::fs::remove_dir_all(sandbox.path("out")).unwrap();
        summary["tasks"].as_object().unwrap().values().next().unwrap().clone()
    })
}

fn with_a_long_context() -> Sandbox {
    let sandbox = Sandbox::empty();
    sandbox.model("long", 0, json!({"max_position_embeddings": 8192}));
    sandbox
}

#[test]
fn an_export_that_is_scored_and_graded_gives_the_figures_of_a_run() {
    let sandbox = with_a_long_context();
    let table =
        "context,answer,choice1,choice2,scoring\n1 + 1 =,2,2,33,mean\n9 x 9 =,81,1,81,sum\n";
    std::fs::write(sandbox.path("sums.csv"), table).unwrap();
    for (task, options, limit) in [
        ("sums.csv", "", 2),
        ("sums.csv", "--chat", 2),
        ("digit-matrices", "", 12),
        ("digit-matrices/balanced", "--chat", 4),
        ("digit-matrices/symbols", "", 4),
        ("digit-matrices/moved-blank", "", 4),
        ("letter-strings", "", 2),
        ("verbal-analogies/fresh", "", 12),
        ("verbal-analogies/five-pair-fresh", "", 6),
        ("story-analogies", "", 1),
        ("thematic/likelihood", "", 6),
    ] {
        let [run, graded] = run_and_graded(&sandbox, task, options, limit);
        assert!(!run["metrics"].as_object().unwrap().is_empty());
        for key in ["trials", "metrics", "outcomes", "flags", "by"] {
            assert_eq!(run[key], graded[key], "{task} {options}: {key}");
        }
    }
}

#[test]
fn scores_alone_give_the_choices_and_leave_the_free_answers_out() {
    let sandbox = Sandbox::new();
    let export = sandbox.corvid("tasks export digit-matrices --limit 12").succeeded().stdout;
    let scored = sandbox.feed("score --model tiny -", export).succeeded();
    std::fs::write(sandbox.path("answers.jsonl"), scored.stdout).unwrap();
    for notices in [scored.stderr, sandbox.corvid(GRADE).succeeded().stderr] {
        assert_eq!(notices.matches("--free-answers").count(), 1, "{notices}");
    }
    sandbox.corvid("run --model tiny --task digit-matrices --limit 12 --out b").succeeded();
    let [graded, run] = ["a", "b"]
        .map(|run| sandbox.json(&format!("{run}/summary.json"))["tasks"]["digit-matrices"].take());
    assert_eq!(graded["metrics"], json!({"choice_accuracy": run["metrics"]["choice_accuracy"]}));
    assert_eq!(graded["outcomes"]["failed"], 0);
}

#[test]
fn scored_items_that_follow_one_another_are_graded_with_a_notice() {
    let sandbox = with_a_long_context();
    for task in [
        "n-back/verbal --forced-choice",
        "verbal-analogies/five-pair",
        "digit-matrices/easy-to-hard",
    ] {
        let export = sandbox.corvid(&format!("tasks export {task} --limit 1")).succeeded();
        let scored = sandbox.feed("score --model long -", &export.stdout).succeeded();
        std::fs::write(sandbox.path("replies.jsonl"), &scored.stdout).unwrap();
        let out = task.split('/').next().unwrap();
        let graded =
            sandbox.corvid(&format!("grade --task {task} --answers replies.jsonl --out {out}"));
        assert!(graded.succeeded().stderr.contains("figures may differ"));
        let trials = from_lines(&sandbox.read(&format!("{out}/trials.jsonl")));
        assert_eq!(trials.len(), export.lines().len());
        for (trial, reply) in trials.iter().zip(scored.lines()) {
            assert_eq!(trial["choices"][1]["logprob"], reply["choices"][1]["logprob"]);
            assert!(trial["choice_correct"].is_boolean());
        }
    }
}
