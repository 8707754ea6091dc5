//! The public library gives what the program does.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use corvid::{Bench, Compare, Event, Item, Model, Options, Prompt, Request, Task, Verdict};
use serde_json::{Value, json};

use crate::server::{Served, Server};
use crate::support::{Sandbox, from_lines, list, number, to_lines};

const PROGRAM: &str = env!("CARGO_BIN_EXE_corvid");

fn name(sandbox: &Sandbox) -> String {
    sandbox.path("tiny").to_str().unwrap().into()
}

/// Returns options that run work in this process, and options that run it in workers.
fn with_and_without_workers(options: Options) -> [Options; 2] {
    [options.clone(), options.worker_program(PROGRAM)]
}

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
    let matrices = || Task::named("digit-matrices");
    for (task, words) in [
        (Task::named("all"), "several tasks"),
        (matrices().option("n", 2), "n-back"),
        (matrices().option("colour", "red"), "colour"),
        (matrices().source("borrowed"), "borrowed"),
        (matrices().marked_by(2, |_, _| true), "marked_by"),
    ] {
        let error = tiny(&sandbox).run(&task, sandbox.path("a")).unwrap_err();
        assert!(error.is_bad_input() && error.to_string().contains(words), "{error}");
    }
}

#[test]
fn a_built_in_task_runs_as_on_the_command_line() {
    let sandbox = Sandbox::new();
    sandbox.model("tiny", 0, json!({"max_position_embeddings": 8192}));
    let flags = "--task n-back/verbal --limit 2 --seed 5 --n 2 --forced-choice";
    sandbox.corvid(&format!("run --model tiny {flags} --out program")).succeeded();
    let task = Task::named("n-back/verbal").limit(2).seed(5);
    let task = task.option("n", 2).option("forced-choice", true);
    let scores = tiny(&sandbox).run(&task, sandbox.path("library")).unwrap();
    sandbox.assert_same_results("library", "program");
    let d_prime =
        &sandbox.json("program/summary.json")["tasks"]["n-back/verbal"]["metrics"]["d_prime"];
    assert_eq!(scores.measures["d_prime"].value, number(&d_prime["value"]));
}

#[test]
fn a_served_model_answers_and_its_key_is_never_shown() {
    let server = Server::start(|call| Served::text(&format!("{}] more", call.prompt())));
    let options = Options::default().endpoint(&format!("{}/v1?key=secret", server.url));
    assert!(!format!("{options:?}").contains("secret"));
    let requests = ["a", "b"].map(|prompt| Request::generate(prompt, &["]"], 9));
    let replies = Model::load_with("remote", &options).unwrap().answer(requests).unwrap();
    assert_eq!([replies[0].text(), replies[1].text()], [Some("a"), Some("b")]);
    assert_eq!(server.calls()[0].body["model"], "remote");
    assert!(Model::load_with("remote", &options.precision("f16")).err().unwrap().is_bad_input());
}

#[test]
fn a_comparison_is_the_programs_with_workers_or_without_and_reports_its_progress() {
    let sandbox = Sandbox::new();
    let call = format!("compare --model {} --precision f32,q4_0 --limit 16", name(&sandbox));
    sandbox.corvid(&format!("{call} --margin 50 --out program")).succeeded();
    let expected = sandbox.json("program/comparison.json");

    let ended = Arc::<Mutex<Vec<u64>>>::default();
    let stages = ended.clone();
    let options = Options::default().precision("f32,q4_0").on_event(move |event| {
        if let Event::Progress(progress) = event
            && progress.unit == "episodes"
        {
            stages.lock().unwrap().push(progress.done);
        }
    });
    for (has_workers, options) in [false, true].into_iter().zip(with_and_without_workers(options)) {
        let compare = Compare::models([name(&sandbox)], Task::named("digit-matrices").limit(16));
        let found =
            compare.margin(50.0).run(sandbox.path(&has_workers.to_string()), &options).unwrap();
        let json: Value = serde_json::from_str(&found.json()).unwrap();
        assert_eq!(json["pairs"], expected["pairs"]);
        assert_eq!(json["sides"][1]["peak_bytes"].is_number(), has_workers);
        let last = found.changes().last().unwrap();
        assert_eq!(
            (last.delta, last.verdict),
            (number(&expected["pairs"][1]["delta"]), Verdict::Same)
        );
        let mut counts = std::mem::take(&mut *ended.lock().unwrap());
        counts.retain(|done| [0, 16].contains(done));
        counts.dedup();
        // The rounds of timing come last, and take fewer episodes.
        assert_eq!(counts, [0, 16, 0, 16, 0]);
    }

    let runs = ["f32", "q4_0"].map(|side| sandbox.path(&format!("program/tiny-{side}")));
    let saved = Compare::runs(runs).run(sandbox.path("saved"), &Options::default()).unwrap();
    assert_eq!(json!(saved.changes().last().unwrap().ci95), expected["pairs"][1]["ci95"]);
}

#[test]
fn a_cancelled_job_stops_and_resumes_to_the_same_trials() {
    let sandbox = Sandbox::new();
    sandbox.corvid("run --model tiny --task digit-matrices --limit 200 --out whole").succeeded();
    let flag = Arc::<AtomicBool>::default();
    let cancel = flag.clone();
    let options = Options::default().precision("f32,f16").on_event(move |event| {
        if matches!(event, Event::Progress(at) if at.unit == "episodes" && at.done > 0) {
            cancel.store(true, Ordering::Relaxed);
        }
    });
    let compare =
        |limit| Compare::models([name(&sandbox)], Task::named("digit-matrices").limit(limit));
    for (index, options) in with_and_without_workers(options).into_iter().enumerate() {
        flag.store(false, Ordering::Relaxed);
        let (folder, side) = (sandbox.path(&format!("cut{index}")), format!("cut{index}/tiny-f32"));
        let error = compare(100_000).run(&folder, &options.clone().cancelled_by(flag.clone()));
        assert!(error.unwrap_err().is_cancelled());
        assert!(!sandbox.path(&format!("{side}/summary.json")).exists());

        compare(200).run(&folder, &options).unwrap();
        let [whole, resumed] =
            ["whole", &side].map(|run| sandbox.read(&format!("{run}/trials.jsonl")));
        assert!(resumed.starts_with(&whole));
    }
}

#[test]
fn a_benchmark_times_each_precision() {
    let sandbox = Sandbox::new();
    let bench = Bench::new(&name(&sandbox)).prompt(8).generate(0).limit(2).repeats(2);
    for options in with_and_without_workers(Options::default().precision("f32,q8_0").threads(1)) {
        let speed = bench.run(&options).unwrap();
        assert!(speed.prefill() > Some(0.0) && speed.scoring() > Some(0.0));
        assert_eq!(speed.decode(), None);
        let json: Value = serde_json::from_str(&speed.json()).unwrap();
        let second = &json["sweep"][1];
        assert_eq!(
            json!([second["precision"], second["threads"], json["repeats"]]),
            json!(["q8_0", 1, 2])
        );
    }
}
