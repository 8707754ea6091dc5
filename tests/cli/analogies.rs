//! Verbal analogies, story analogies and problem solving.

use std::fs;

use serde_json::json;

use crate::support::{Sandbox, from_lines, to_lines};

#[test]
fn a_users_analogies_run_in_both_contexts_without_peoples_figures() {
    let sandbox = Sandbox::new();
    let table = "Relation;A;B;C;D;D'\nSynonym;big;large;wet;damp;dry\n;end;stop;shut;close;open\n";
    fs::write(sandbox.path("own.csv"), table).unwrap();
    let run = "run --model tiny --materials own.csv --out run --task";
    sandbox.corvid(&format!("{run} verbal-analogies,verbal-analogies/fresh")).succeeded();

    let trials = from_lines(&sandbox.read("run/trials.jsonl"));
    let grown = Vec::from_iter(trials.iter().filter(|trial| trial["task"] == "verbal-analogies"));
    let chosen = &grown[0]["choices"][grown[0]["chosen"].as_u64().unwrap() as usize]["text"];
    let [first, chosen, second] =
        [&grown[0]["context"], chosen, &grown[1]["context"]].map(|text| text.as_str().unwrap());
    assert!(second.starts_with(&format!("{first}{chosen}\n\n")), "{second}");

    let fresh = &sandbox.json("run/summary.json")["tasks"]["verbal-analogies/fresh"];
    let synonyms = &fresh["by"]["relation"]["synonym"]["choice_accuracy"];
    assert_eq!([&synonyms["n"], &synonyms["references"]], [&json!(2), &json!({})]);
    assert_eq!(fresh["analyses"]["against_growing"]["n"], 2);

    sandbox.corvid("tasks export verbal-analogies/five-pair --materials own.csv").refused(&[
        "own.csv",
        "2 choices",
        "--task verbal-analogies",
    ]);
}

#[test]
fn an_exports_own_answers_are_graded_right() {
    let sandbox = Sandbox::new();
    for (task, metric, size) in [
        ("verbal-analogies", "choice_accuracy", 210),
        ("verbal-analogies/five-pair-fresh", "choice_accuracy", 30),
        ("story-analogies", "accuracy", 72),
        ("problem-solving", "replies", 25),
    ] {
        let items = sandbox.corvid(&format!("tasks export {task}")).succeeded().lines();
        let answers =
            items.iter().map(|item| json!({"id": item["id"], "response": item["answer"]}));
        fs::write(sandbox.path("answers.jsonl"), to_lines(&Vec::from_iter(answers))).unwrap();
        sandbox
            .corvid(&format!("grade --task {task} --answers answers.jsonl --out run"))
            .succeeded();

        let summary = &sandbox.json("run/summary.json")["tasks"][task];
        let metric = &summary["metrics"][metric];
        assert_eq!(metric.get("correct").unwrap_or(&metric["value"]).as_f64(), Some(size.into()));
        assert_eq!([&summary["source"], &metric["references"]], [&json!("bundled"), &json!({})]);
    }
}

#[test]
fn faulty_marks_of_stories_are_refused_by_row() {
    let sandbox = Sandbox::new();
    for (rows, words) in [
        ("19,1,0,0", ["row 2 of marks.csv", "1 to 18"]),
        ("1,yes,0,0", ["row 2 of marks.csv", "0 or 1"]),
        ("1,1,0,0\n1,0,0,0", ["row 3 of marks.csv", "again"]),
    ] {
        let table = format!("prob_ID,correct_pred,correct_AB,analogy_vs_similarity\n{rows}");
        fs::write(sandbox.path("marks.csv"), table).unwrap();
        sandbox
            .corvid("grade --task story-analogies --answers marks.csv --out run")
            .refused(&words);
    }
}

#[test]
fn a_model_that_says_nothing_after_plain_text_is_pointed_to_chat() {
    let sandbox = Sandbox::new();
    for (reply, is_told) in [("", true), ("Story A", false)] {
        let answer = json!({"id": "set1-far_a", "response": reply});
        fs::write(sandbox.path("answers.jsonl"), to_lines(&[answer])).unwrap();
        let call = format!("grade --task story-analogies --answers answers.jsonl --out {is_told}");
        assert_eq!(sandbox.corvid(&call).succeeded().stdout.contains("try --chat"), is_told);
    }
}
