//! The Python tool: ordinary programs, runaway ones, and a model that calls it.

use serde_json::{Value, json};

use crate::server::{Served, Server};
use crate::support::{Sandbox, finish, from_lines, list};

/// The last cell's ending and output.
fn execute(sandbox: &Sandbox, cells: &[&str]) -> (String, String) {
    let mut command = sandbox.command("python-cells");
    let ended = finish(command.env("NOTE", "private"), json!(cells).to_string().as_bytes());
    let execution = ended.succeeded().lines().remove(0);
    let text = |key: &str| execution[key].as_str().unwrap().to_owned();
    (text("ending"), text("output"))
}

/// Each program ends so, with these words in its output.
#[track_caller]
fn assert_endings(sandbox: &Sandbox, expected: &str, programs: &[(&str, &str)]) {
    let surprises = Vec::from_iter(programs.iter().filter_map(|(code, words)| {
        let (ending, output) = execute(sandbox, &[code]);
        let is_sound = output.len() < 2200 && !output.contains("private");
        (ending != expected || !output.contains(words) || !is_sound)
            .then_some((code, ending, output))
    }));
    assert!(surprises.is_empty(), "{surprises:#?}");
}

#[test]
fn cells_share_variables_and_show_their_last_value() {
    let cells = [
        "letters = 'x y l k'.split()\nprint('earlier')\n1 / 0",
        "def after(letter):\n    return letters[letters.index(letter) + 1]",
        "if __name__ == '__main__':\n    print(f'{len(letters)} letters')\n[after(c) for c in 'xl']",
    ];
    let expected = ("finished".into(), "4 letters\n['y', 'k']".into());
    assert_eq!(execute(&Sandbox::new(), &cells), expected);
}

#[test]
fn runaway_programs_are_stopped_at_each_limit() {
    let programs = [
        ("while True:\n    pass", "time limit"),
        // One operation, within which the interpreter looks at no clock.
        ("x = pow(7, 10 ** 50_000, 10 ** 50_000 + 1)", "time limit"),
        ("rows = []\nwhile True:\n    rows.append('a' * 50_000 + str(len(rows)))", "memory limit"),
        ("text = 'a' * 10 ** 10", "memory limit"),
        ("while True:\n    print('é')", "é\nStopped at the output limit"),
        ("list(range(100_000))", "output limit"),
        ("raise ValueError('a' * 100_000)", "output limit"),
    ];
    assert_endings(&Sandbox::new(), "over_limit", &programs);
}

#[test]
fn there_are_no_files_network_or_environment() {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("note.txt"), "private").unwrap();
    let programs = [
        "print(open('note.txt').read())",
        "open('new.txt', 'w').write('a')",
        "from pathlib import Path\nprint(Path('note.txt').read_text())",
        "import os\nprint(os.environ)",
        "import os\nprint(os.getenv('NOTE'))",
        "import socket",
        "import urllib.request",
        "import subprocess",
    ];
    assert_endings(&sandbox, "unsupported", &programs.map(|code| (code, "lacks")));
    assert!(!sandbox.path("new.txt").exists());
}

/// CPython runs each of these.
#[test]
fn what_the_interpreter_lacks_is_not_the_codes_mistake() {
    let programs = [
        "import string",
        "import random",
        "from math import *",
        "from collections import OrderedDict",
        "x = [1, 2]\ndel x[0]",
        "def f():\n    yield 1",
        "x = [1, 2]\nx[:1] = [3]",
        "'%s' % 1",
        "str.maketrans('a', 'b')",
        "'a'.translate({})",
        "sorted('ab', key='ba'.index)",
        "eval('1')",
        "x = [1, 2]\nx[0], x[1] = x[1], x[0]",
        "next(c for c in 'ab')",
        "Letters = list[str]",
    ];
    assert_endings(&Sandbox::new(), "unsupported", &programs.map(|code| (code, "lacks")));
}

/// CPython raises the same.
#[test]
fn the_codes_own_mistakes_come_back_as_errors() {
    let programs = [
        ("print('so far')\n[1][2]", "so far\nTraceback"),
        ("x = (", "SyntaxError"),
        ("shift('a')", "NameError: name 'shift' is not defined"),
        ("[1].find(1)", "AttributeError"),
        ("'a' + 1", "TypeError"),
        ("raise NotImplementedError", "NotImplementedError"),
        ("def f():\n    return f()\nf()", "RecursionError"),
    ];
    assert_endings(&Sandbox::new(), "raised", &programs);
}

#[test]
fn a_models_code_is_run_and_its_output_returned() {
    let sandbox = Sandbox::new();
    sandbox.model("coder", 0, json!({"max_position_embeddings": 4096}));
    let block = "```python\nprint(6 * 7)\n```";
    // Every token now reads as that block. The leading `a` is the decoder's neutral letter.
    sandbox.edit_json("coder/tokenizer.json", |tokenizer| {
        let replace = json!({"type": "Replace", "pattern": {"Regex": r"\Aa[\s\S]+"}, "content": format!("a{block}")});
        tokenizer["decoder"] = json!({"type": "Sequence", "decoders": [tokenizer["decoder"], replace]});
    });
    let run = "run --model coder --task counterfactual/code-execution --limit 1 --out a";
    let printed = sandbox.corvid(run).succeeded().stdout;
    assert!(printed.contains("5 runs finished"), "{printed}");
    let trial = from_lines(&sandbox.read("a/trials.jsonl")).remove(0);
    let expected: [Value; 2] = [
        json!({"role": "assistant", "content": block}),
        json!({"role": "user", "content": "Output:\n42"}),
    ];
    assert_eq!(list(&trial["messages"])[1..3], expected);
}

#[test]
fn a_served_model_solves_a_problem_by_code_after_meeting_a_gap() {
    let sandbox = Sandbox::new();
    let server = Server::start(|call| {
        let code = match list(&call.body["messages"]).len() {
            1 => format!(
                "lists = [p.split(']')[0].split() for p in {}.split('[')]",
                json!(call.prompt())
            ),
            3 => "import string".into(),
            5 => "order, c = lists[1], lists[4]\nc[:3] + [order[order.index(c[3]) + 1]]".into(),
            _ => return Served::text(call.prompt()),
        };
        Served::text(&format!("```python\n{code}\n```"))
    });
    let task = "counterfactual/code-execution";
    sandbox
        .corvid(&format!("run --model m --endpoint {} --task {task} --limit 1 --out a", server.url))
        .succeeded();
    let trial = from_lines(&sandbox.read("a/trials.jsonl")).remove(0);
    assert_eq!(trial["details"]["code_runs"], json!(["finished", "unsupported", "finished"]));
    assert_eq!(trial["correct"], true, "{trial}");
}
