//! `--endpoint`, against llama.cpp's own server.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::json;
use tempfile::NamedTempFile;

use crate::support::{Sandbox, folder_from, from_lines, number};

struct LlamaServer {
    process: Child,
    log: NamedTempFile,
}

fn model() -> PathBuf {
    folder_from("CORVID_REFERENCE").join("gguf/SmolLM2-135M-Instruct.gguf")
}

impl LlamaServer {
    /// Also returns the options that reach it. Their retries wait for it to load.
    fn start(template: Option<&Path>) -> (Self, String) {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut command = Command::new(folder_from("CORVID_LLAMA_SERVER"));
        command
            .arg("-m")
            .arg(model())
            .args(format!("--host 127.0.0.1 --port {port} -c 8192 -np 2").split(' '));
        if let Some(template) = template {
            command.args(["--jinja", "--chat-template-file"]).arg(template);
        }
        let log = NamedTempFile::new().unwrap();
        let process = command.stdout(Stdio::null()).stderr(log.reopen().unwrap()).spawn().unwrap();
        let server = Self { process, log };
        (
            server,
            format!("--model m --endpoint http://127.0.0.1:{port} --retries 8 --concurrency 2"),
        )
    }

    /// Returns its own tokens a second for each request, from the lines of its log that hold `what`.
    fn speeds(&self, what: &str) -> Vec<f64> {
        let log = std::fs::read_to_string(self.log.path()).unwrap();
        let lines = log.lines().filter(|line| line.contains(what));
        let speed = |line: &str| {
            line.split_once(" tokens per second")?.0.rsplit(' ').next()?.parse::<f64>().ok()
        };
        lines.filter_map(speed).collect()
    }
}

impl Drop for LlamaServer {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

#[test]
#[ignore = "needs llama-server, and the reference GGUF files"]
fn the_generated_tasks_run_on_it_and_give_our_own_answers() {
    let ((_server, served), model) = (LlamaServer::start(None), model());
    let sandbox = Sandbox::new();
    let others = "letter-strings,counterfactual,n-back/verbal,n-back/spatial";
    sandbox
        .corvid(&format!("run {served} --task digit-matrices --limit 8 --out served"))
        .succeeded();
    sandbox.corvid(&format!("run {served} --task {others} --limit 1 --out served")).succeeded();
    let tasks = &sandbox.json("served/summary.json")["tasks"];
    let trials = Vec::from_iter(others.split(',').map(|task| number(&tasks[task]["trials"])));
    assert_eq!(trials, [1.0, 1.0, 24.0, 24.0]);
    assert!(tasks["digit-matrices"]["metrics"]["choice_accuracy"].is_null());

    sandbox
        .corvid(&format!(
            "run --model {} --task digit-matrices --limit 8 --out local",
            model.display()
        ))
        .succeeded();
    let [theirs, ours] = ["served", "local"].map(|run| {
        let trials = from_lines(&sandbox.read(&format!("{run}/trials.jsonl")));
        let matrices = trials.iter().filter(|trial| trial["task"] == "digit-matrices");
        Vec::from_iter(matrices.map(|trial| trial["response"].clone()))
    });
    assert_eq!((theirs.len(), &theirs), (8, &ours));
}

#[test]
#[ignore = "needs llama-server, CORVID_LLAMA_CPP and the reference GGUF files"]
fn it_answers_after_a_trace_that_the_budget_ended() {
    let template = folder_from("CORVID_LLAMA_CPP").join("models/templates/Qwen3.5-4B.jinja");
    let (_server, served) = LlamaServer::start(Some(&template));
    let local = format!("--model {} --chat-template {}", model().display(), template.display());
    let messages = json!([{"role": "user", "content": "What is the capital of France?"}]);
    let [theirs, ours] = [served, local].map(|model| {
        let options = format!("{model} --thinking on --reasoning-tokens 4");
        let request = json!({"messages": messages, "max_tokens": 4});
        Sandbox::empty().score(&options, &[request]).remove(0)
    });
    assert!(theirs["trace"]["cut_off"] == true && theirs["text"] != "", "{theirs}");
    assert_eq!(theirs["trace"], ours["trace"]);
}

/// Both time the same requests, so a busy machine slows both alike. The margin is wide all the same,
/// since this looks for a wrong count of tokens or a wrong clock.
#[test]
#[ignore = "needs llama-server, and the reference GGUF files"]
fn bench_agrees_with_its_own_timings() {
    let ((server, served), sandbox) = (LlamaServer::start(None), Sandbox::empty());
    let served = served.replace("--concurrency 2", "--concurrency 1");
    sandbox.corvid(&format!("bench {served} -p 64 -n 16 -r 3 --out a.json")).succeeded();
    let record = sandbox.json("a.json");
    for (test, line, place) in [("prefill", "prompt eval time", 0), ("decode", "  eval time", 1)] {
        // Two requests warm it up, and then the tests take turns.
        let mut theirs = Vec::from_iter(server.speeds(line).into_iter().skip(2 + place).step_by(2));
        theirs.sort_by(f64::total_cmp);
        let ours = number(&record[test]["tokens_per_s"]);
        println!("{test}: {ours:.2} tokens/s, against its own {theirs:?}");
        assert!(theirs.len() == 3 && (ours / theirs[1] - 1.0).abs() < 0.3);
    }
}
