//! `--endpoint`, against llama.cpp's own server.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use crate::support::{Sandbox, folder_from, from_lines, number};

struct LlamaServer(Child);

impl Drop for LlamaServer {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
#[ignore = "needs llama-server, and the reference GGUF files"]
fn the_generated_tasks_run_on_it_and_give_our_own_answers() {
    let model = folder_from("CORVID_REFERENCE").join("gguf/SmolLM2-135M-Instruct.gguf");
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut command = Command::new(folder_from("CORVID_LLAMA_SERVER"));
    command
        .arg("-m")
        .arg(&model)
        .args(format!("--host 127.0.0.1 --port {port} -c 8192 -np 2").split(' '));
    let _server = LlamaServer(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());

    // The retries wait for it to load.
    let served =
        format!("--model m --endpoint http://127.0.0.1:{port} --retries 8 --concurrency 2");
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
