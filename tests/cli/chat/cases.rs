//! The templates in `tests/cases/chat`. The texts, ids and log-probabilities are transformers 5.27's
//! at f32.

use std::fs;
use std::path::Path;

use serde_json::json;

use super::{prompt, turns};
use crate::support::{Sandbox, list, number};

/// Returns a sandbox with the cases' model and templates.
fn cases() -> Sandbox {
    let sandbox = Sandbox::empty();
    let cases = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases/chat");
    for folder in ["", "tiny"] {
        fs::create_dir_all(sandbox.path(folder)).unwrap();
        for file in fs::read_dir(cases.join(folder)).unwrap().map(Result::unwrap) {
            if file.path().is_file() {
                fs::copy(file.path(), sandbox.path(folder).join(file.file_name())).unwrap();
            }
        }
    }
    sandbox
}

/// Checks the prompt for "oak river", its first ids, and the scores of "copper" and "ladder".
#[track_caller]
fn assert_chat(sandbox: &Sandbox, options: &str, text: &str, start: [u32; 3], logprobs: [f64; 2]) {
    let options = format!("--model tiny --precision f32 {options}");
    let messages = turns(&[("user", "oak river")]);
    let (rendered, ids) = prompt(sandbox, &options, messages.clone());
    assert_eq!((&*rendered, &ids[..3]), (text, &start[..]));
    let request = json!({"messages": messages, "choices": ["copper", "ladder"]});
    let reply = &sandbox.score(&options, &[request])[0];
    for (choice, expected) in list(&reply["choices"]).iter().zip(logprobs) {
        assert!((number(&choice["logprob"]) - expected).abs() < 1e-3, "{reply}");
    }
}

#[test]
fn a_template_that_asks_for_tools_finds_none() {
    assert_chat(
        &cases(),
        "--chat-template tools.jinja",
        "user: oak river\nassistant:",
        [87, 85, 259],
        [-8.0875, -8.3326],
    );
}

#[test]
fn a_template_sees_the_padding_token() {
    assert_chat(
        &cases(),
        "--chat-template pad.jinja",
        "<s>user: oak river<pad>assistant:",
        [1, 87, 85],
        [-7.4011, -7.9771],
    );
}

#[test]
fn a_template_without_bos_gets_none() {
    assert_chat(
        &cases(),
        "--chat-template no_bos.jinja",
        "user: oak river</s>assistant:",
        [87, 85, 259],
        [-8.9565, -7.9052],
    );
}

#[test]
fn a_processors_file_holds_the_models_template() {
    let sandbox = cases();
    fs::rename(sandbox.path("chat_template.json"), sandbox.path("tiny/chat_template.json"))
        .unwrap();
    assert_chat(&sandbox, "", "<s>user: oak river</s>assistant:", [1, 87, 85], [-8.5629, -7.4663]);
}

#[test]
fn advice_to_think_gets_no_trace_and_the_manifest_does_not_claim_one() {
    let (sandbox, template) = (cases(), "--chat-template think.jinja");
    assert_chat(
        &sandbox,
        template,
        "system: Work it out inside <think> and </think>, then answer.\nuser: oak river\nassistant:",
        [85, 91, 85],
        [-9.9269, -11.3868],
    );

    let item = json!({"messages": turns(&[("user", "Q")]), "choices": ["a", "b"], "answer": "a", "max_tokens": 0});
    fs::write(sandbox.path("chat.jsonl"), item.to_string()).unwrap();
    let run = sandbox.corvid(&format!("run --model tiny --task chat.jsonl {template} --out a"));
    assert!(run.succeeded().stderr.contains("thinking is not switched off"));
    assert_eq!(sandbox.json("a/manifest.json")["model"]["thinking_switched_off"], false);
}
