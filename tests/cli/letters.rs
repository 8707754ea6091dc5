//! Letter strings and their counterfactual forms, exported and graded.

use serde_json::json;

use crate::support::{Outcome, Sandbox, finish, folder_from, to_lines};

const GPT3: &str = "emergent_analogies_LLM/letter_string/gpt3_letterstring_results";
const GPT4: &str = "counterfactual_analogies/at-1694707/gpt-4-0125-preview";

#[test]
fn an_export_answered_with_its_keys_is_all_right() {
    let sandbox = Sandbox::new();
    for (task, [open, close]) in [
        ("letter-strings", ["", "] [a b]"]),
        ("letter-strings/sentence", ["\n", ". Then"]),
        ("letter-strings/greek", ["", "]"]),
        ("counterfactual/fresh-alphabet", ["Answer: ", ""]),
        ("counterfactual/code-execution", ["So it is [", "]."]),
        ("counterfactual/comprehension", ["", "\n"]),
    ] {
        let items =
            sandbox.corvid(&format!("tasks export {task} --limit 30 --seed 4")).succeeded().lines();
        let answers = Vec::from_iter(items.iter().map(|item| {
            json!({"id": item["id"], "response": format!("{open}{}{close}", item["answer"].as_str().unwrap())})
        }));
        std::fs::write(sandbox.path("answers.jsonl"), to_lines(&answers)).unwrap();
        sandbox
            .corvid(&format!("grade --task {task} --answers answers.jsonl --seed 4 --out a"))
            .succeeded();
        assert_eq!(
            sandbox.json("a/summary.json")["tasks"][task]["outcomes"]["correct"],
            30,
            "{task}"
        );
    }
}

#[test]
#[ignore = "needs the published data"]
fn the_authors_files_give_their_scores_under_their_own_task_only() {
    let (sandbox, published) = (Sandbox::new(), folder_from("CORVID_PUBLISHED"));
    let corvid = |arguments: &str, path: &str| -> Outcome {
        let mut command = sandbox.command(arguments);
        finish(command.arg(published.join(path)).env("CORVID_CACHE", sandbox.path("cache")), b"")
    };
    let grade =
        |task: &str, path: &str| corvid(&format!("grade --task {task} --out a --answers"), path);
    corvid("data fetch letter-strings counterfactual --from", "").succeeded();

    grade("letter-strings", &format!("{GPT3}.npz")).succeeded();
    for interval in [1, 2] {
        grade("counterfactual", &format!("{GPT4}_int{interval}_results.npz")).succeeded();
    }
    let summary = sandbox.json("a/summary.json");
    for (level, expected) in [
        ("letter-strings/metrics", [665, 1400]),
        ("letter-strings/by/targets/alphanumeric", [545, 1200]),
        ("counterfactual/by/interval/1", [138, 300]),
        ("counterfactual/by/interval/2", [41, 300]),
    ] {
        let accuracy = summary.pointer(&format!("/tasks/{level}/accuracy")).unwrap();
        assert_eq!([&accuracy["correct"], &accuracy["n"]], expected);
    }

    for (task, path, words) in [
        ("letter-strings", format!("{GPT3}_sentence.npz"), "--task letter-strings/sentence"),
        ("letter-strings", format!("{GPT4}_int1_results.npz"), "6 sets"),
        ("counterfactual", format!("{GPT3}.npz"), "six transformations"),
        (
            "counterfactual",
            format!("{GPT4}_code_execution"),
            "--task counterfactual/code-execution",
        ),
        ("counterfactual", "emergent_analogies_LLM".into(), "holds no answers"),
    ] {
        grade(task, &path).refused(&[words]);
    }
}
