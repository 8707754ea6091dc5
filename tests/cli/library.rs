//! The public library gives what the program does.

use corvid::{Item, Model, Options, Prompt, Request, Task};
use serde_json::json;

use crate::support::{Sandbox, from_lines, list, number, to_lines};

fn tiny(sandbox: &Sandbox) -> Model {
    Model::load_with(sandbox.path("tiny").to_str().unwrap(), &Options::default().threads(1))
        .unwrap()
}

#[test]
fn replies_are_those_of_the_score_command() {
    let sandbox = Sandbox::new();
    let expected = sandbox.score(
        "--model tiny",
        &[
            json!({"context": "[1] [2] [", "choices": ["3", "4"]}),
            json!({"messages": [{"role": "user", "content": "Hi"}], "stop": ["]"], "max_tokens": 5}),
        ],
    );
    let requests = [
        Request::score("[1] [2] [", ["3", "4"]),
        Request::generate(Prompt::chat([("user", "Hi")]), &["]"], 5),
        Request::generate("a", &[], 1 << 30),
    ];
    let replies = tiny(&sandbox).answer(requests.iter().cycle().take(300).cloned()).unwrap();
    assert_eq!(replies.len(), 300);
    for replies in replies.chunks(3) {
        let choices = list(&expected[0]["choices"]).iter();
        for (logprob, choice) in replies[0].logprobs().unwrap().into_iter().zip(choices) {
            assert!((logprob - number(&choice["logprob"])).abs() < 1e-5);
        }
        assert_eq!(json!(replies[0].best()), expected[0]["best"]);
        assert_eq!(replies[1].text(), expected[1]["text"].as_str());
        assert_eq!(replies[1].was_cut_off(), expected[1]["finish"] == "length");
        assert!(replies[2].error().unwrap().contains("beyond the model's context"));
    }
}

#[test]
fn a_defined_task_runs_as_its_file_would_and_may_have_its_own_marking() {
    let sandbox = Sandbox::new();
    let items = || {
        let item = |n| Item::new(format!("{n} is"), " a").choices([" a", " b"]).until(&["."], 3);
        (0..6).map(move |n| item(n).condition("odd", n % 2))
    };
    let lines = Vec::from_iter((0..6).map(|n| {
        json!({"context": format!("{n} is"), "answer": " a", "choices": [" a", " b"],
               "stop": ["."], "max_tokens": 3, "condition": {"odd": (n % 2).to_string()}})
    }));
    std::fs::write(sandbox.path("mine.jsonl"), to_lines(&lines)).unwrap();
    sandbox.corvid("run --model tiny --task mine.jsonl --out file").succeeded();

    let mut model = tiny(&sandbox);
    let scores = model.run(&Task::new("mine", items()), sandbox.path("defined")).unwrap();
    assert_eq!(sandbox.read("defined/trials.jsonl"), sandbox.read("file/trials.jsonl"));
    let trials = from_lines(&sandbox.read("file/trials.jsonl"));
    let right = trials.iter().filter(|trial| trial["choice_correct"] == true).count();
    assert_eq!(scores.choice_accuracy.unwrap().value, right as f64 / 6.0);
    assert_eq!((scores.accuracy.unwrap().value, scores.failed), (0.0, 0));

    let lenient = Task::new("mine", items()).marked_by(2, |_, answer| answer == "a");
    let refusal = model.run(&lenient, sandbox.path("defined")).unwrap_err();
    assert!(refusal.is_bad_input() && refusal.to_string().contains("version 1, not 2"));
    let scores = model.run(&lenient, sandbox.path("lenient")).unwrap();
    assert_eq!(scores.accuracy.unwrap().value, 1.0);
}

#[test]
fn wrong_calls_are_bad_input() {
    let sandbox = Sandbox::new();
    let name = sandbox.path("tiny");
    for options in [Options::default().precision("f7"), Options::default().device("tpu")] {
        assert!(Model::load_with(name.to_str().unwrap(), &options).err().unwrap().is_bad_input());
    }
    for items in [vec![], vec![Item::new("a", "b").choices(["c", "d"])]] {
        let run = tiny(&sandbox).run(&Task::new("mine", items), sandbox.path("a"));
        assert!(run.unwrap_err().is_bad_input());
    }
}
