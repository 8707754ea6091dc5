//! N-back's options, and what its conversations cost.

use serde_json::{Value, json};

use crate::support::{Sandbox, folder_from, from_lines, list, number, to_lines};

/// With `long`, a model whose context holds a block at one token a byte.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.model("long", 0, json!({"max_position_embeddings": 8192}));
    sandbox
}

/// For each block in the folder `run`, the chat as it stood at each trial.
fn chats(sandbox: &Sandbox) -> Vec<Vec<Vec<Value>>> {
    let trials = from_lines(&sandbox.read("run/trials.jsonl"));
    Vec::from_iter(trials.chunks(24).map(|block| {
        let mut chat = Vec::new();
        Vec::from_iter(block.iter().map(|trial| {
            chat.extend_from_slice(list(&trial["messages"]));
            chat.clone()
        }))
    }))
}

fn tokens(sandbox: &Sandbox, model: &str, chat: &[Value]) -> Vec<u32> {
    let request = json!({"messages": chat, "max_tokens": 1}).to_string();
    let shown = sandbox.feed(&format!("score - --dry-run {model}"), request).succeeded().stdout;
    let ids = shown.split_once("\nToken ids: ").unwrap().1.lines().next().unwrap();
    serde_json::from_str(ids).unwrap()
}

fn launch(sandbox: &Sandbox) -> Value {
    sandbox.json("run/manifest.json")["launches"][0].take()
}

/// Takes blocks that, beyond the opening that they share, need the KV budget several times over.
#[track_caller]
fn assert_each_token_is_computed_about_once(sandbox: &Sandbox, model: &str, blocks: &str) {
    sandbox.corvid(&format!("run {model} {blocks} --n 2 --forced-choice --out run")).succeeded();
    let chats = chats(sandbox);
    let lengths = chats.iter().map(|block| tokens(sandbox, model, &block[23]).len() as f64);
    let (launch, length) = (launch(sandbox), lengths.sum::<f64>());
    let repeated = ((chats.len() - 1) * tokens(sandbox, model, &chats[0][0]).len()) as f64;
    let [computed, budget] =
        [&launch["tokens_computed"], &launch["settings"]["kv_tokens"]].map(number);
    println!(
        "{computed} tokens computed for {length}, {repeated} of them shared, in {budget} of KV"
    );
    assert!(length - repeated > 3.0 * budget);
    assert!(computed <= 1.1 * (length - repeated));
}

#[test]
fn blocks_beyond_the_kv_budget_compute_each_token_about_once() {
    let blocks = "--task n-back/verbal --limit 40 --kv-memory 1";
    assert_each_token_is_computed_about_once(&sandbox(), "--model long", blocks);
}

#[test]
#[ignore = "needs the hub"]
fn so_they_do_on_a_real_model() {
    let model = "--model HuggingFaceTB/SmolLM2-135M-Instruct";
    let blocks = "--task n-back/verbal --limit 12 --kv-memory 20";
    assert_each_token_is_computed_about_once(&sandbox(), model, blocks);
}

#[test]
fn a_rewritten_history_is_computed_from_where_it_changed() {
    let sandbox = sandbox();
    // As Mistral's does, it moves the instruction to the last turn.
    let template = "{% for m in messages[1:] %}<{{ m.role }}>\
        {% if loop.last %}{{ messages[0].content }}{% endif %}{{ m.content }}</s>{% endfor %}<assistant>";
    std::fs::write(sandbox.path("moving.jinja"), template).unwrap();
    let model = "--model long --chat-template moving.jinja";
    let block = "--task n-back/verbal --limit 1 --forced-choice --out run";
    sandbox.corvid(&format!("run {model} {block}")).succeeded();
    let (mut last, mut changed) = (Vec::new(), 0);
    for chat in &chats(&sandbox)[0] {
        let prompt = tokens(&sandbox, model, chat);
        let kept = prompt.iter().zip(&last).take_while(|(a, b)| a == b).count();
        // One more for the space in " m" and " -".
        changed += prompt.len() - kept + 1;
        last = prompt;
    }
    assert!(changed > 2 * last.len());
    assert_eq!(launch(&sandbox)["tokens_computed"], changed);
}

fn first_prompt(template: &str) -> String {
    let command = "run --model long --task n-back/verbal/demonstrations --limit 1 --dry-run";
    let sandbox = sandbox();
    std::fs::write(sandbox.path("chat.jinja"), template).unwrap();
    sandbox.corvid(&format!("{command} --chat-template chat.jinja")).succeeded().stdout
}

#[test]
fn two_user_turns_are_joined_only_for_a_template_that_refuses_them() {
    let template = |check: &str| {
        format!(
            "{{% for m in messages %}}{check}<{{{{ m.role }}}}>{{{{ m.content }}}}{{% endfor %}}"
        )
    };
    let alternate = "{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}\
        {{ raise_exception('roles must alternate') }}{% endif %}";
    let apart = first_prompt(&template(""));
    let apart = apart.split_once("\nToken ids").unwrap().0;
    assert!(apart.contains("starts now.<user>"));
    assert!(
        first_prompt(&template(alternate)).starts_with(&apart.replace("now.<user>", "now.\n\n"))
    );
}

#[test]
#[ignore = "needs CORVID_LLAMA_CPP"]
fn gemma_and_mistral_take_the_open_model_design() {
    for name in ["google-gemma-2-2b-it", "mistralai-Mistral-Nemo-Instruct-2407"] {
        let path = folder_from("CORVID_LLAMA_CPP").join(format!("models/templates/{name}.jinja"));
        assert!(first_prompt(&std::fs::read_to_string(path).unwrap()).contains("starts now.\n\n"));
    }
}

#[test]
fn the_options_are_kept_for_n_back_alone() {
    let sandbox = sandbox();
    let run = "run --model long --task n-back/verbal,digit-matrices --limit 2 --out run";
    sandbox.corvid(&format!("{run} --n 5,4,5 --forced-choice")).succeeded();
    let tasks = &sandbox.json("run/manifest.json")["tasks"];
    assert_eq!(tasks["n-back/verbal"]["options"]["n"], json!([4, 5]));
    assert_eq!(tasks["n-back/verbal"]["options"]["forced_choice"], true);
    assert_eq!(tasks["digit-matrices"]["options"], json!({"chat": false, "temperature": 0.0}));
    assert_eq!(
        sandbox.json("run/summary.json")["tasks"]["n-back/verbal"]["by"]["n"]["5"]["auc"]["n"],
        1
    );
    sandbox.corvid(&format!("{run} --n 4,5")).refused(&["under the options"]);

    for (options, cause) in [
        ("n-back/verbal --n 0", "from 1 to 10"),
        ("n-back/verbal --n 2,11", "from 1 to 10"),
        ("n-back/verbal --n 4 --source published", "no 4-back blocks"),
        ("n-back/verbal --temperature NaN", "from 0.01 to 100"),
        ("n-back/verbal --temperature 1 --forced-choice", "cannot be used with"),
        ("digit-matrices --forced-choice", "only for n-back"),
    ] {
        sandbox.corvid(&format!("tasks export {options}")).refused(&[cause]);
    }
}

#[test]
fn sampled_replies_repeat_and_the_manifest_says_how_they_were_drawn() {
    let sandbox = sandbox();
    let run = |options: &str, out: &str| {
        let command =
            format!("run --model long --task n-back/verbal --limit 2 {options} --out {out}");
        sandbox.corvid(&command).succeeded();
        let record = &sandbox.json(&format!("{out}/manifest.json"))["tasks"]["n-back/verbal"];
        (sandbox.read(&format!("{out}/trials.jsonl")), number(&record["options"]["temperature"]))
    };
    let (sampled, greedy) = (run("--temperature 0.7", "a"), run("--temperature 0", "b"));
    assert_eq!(sampled, run("--temperature 0.7 --batch-tokens 37", "c"));
    assert_ne!(sampled.0, greedy.0);
    assert_eq!([sampled.1, greedy.1], [0.7, 0.0]);
}

#[test]
fn answers_to_an_export_are_graded() {
    let sandbox = Sandbox::new();
    for options in ["", "--forced-choice"] {
        let export = format!("tasks export n-back/spatial --limit 3 {options}");
        let items = sandbox.corvid(&export).succeeded().lines();
        assert_eq!(list(&items[23]["messages"]).len(), 48);
        // The last block is one answer short.
        let answers =
            items[..71].iter().map(|item| json!({"id": item["id"], "response": item["answer"]}));
        std::fs::write(sandbox.path("answers.jsonl"), to_lines(&Vec::from_iter(answers))).unwrap();
        let grade = format!(
            "grade --task n-back/spatial --answers answers.jsonl --out run{options} {options}"
        );
        assert!(sandbox.corvid(&grade).succeeded().stdout.contains("lack an answer"));
        let summary = sandbox.json(&format!("run{options}/summary.json"));
        let d_prime = &summary["tasks"]["n-back/spatial"]["metrics"]["d_prime"];
        assert!(d_prime["n"] == 2 && (number(&d_prime["value"]) - 4.6527).abs() < 1e-4);
    }
}

#[test]
fn the_help_groups_the_options_under_their_task_and_n_may_be_repeated() {
    let sandbox = Sandbox::new();
    let help = sandbox.corvid("run --help").succeeded().stdout;
    let section = help.split_once("Options of n-back:\n").unwrap().1;
    let lines = section.lines().take_while(|line| line.is_empty() || line.starts_with(' '));
    let flags = lines.filter(|line| line.find('-').is_some_and(|start| start <= 6));
    let flags = Vec::from_iter(flags.filter_map(|line| line.split_whitespace().next()));
    assert_eq!(flags, ["--n", "--forced-choice"], "{help}");

    let export = "tasks export n-back/verbal --limit 3 --n 4 --n 2,5";
    let items = sandbox.corvid(export).succeeded().lines();
    let values =
        Vec::from_iter(items.iter().step_by(24).map(|item| number(&item["condition"]["n"])));
    assert_eq!(values, [2.0, 4.0, 5.0]);
    sandbox.corvid("tasks export digit-matrices --limit 1 --temperature 0").succeeded();
}
