//! `--thinking on` for a local model.

use corvid::{Model, Options, Prompt, Request};
use corvid_models::fixtures;
use serde_json::{Value, json};

use crate::support::{Sandbox, from_lines, list, number, to_lines};

/// It heeds a switch, and leaves the model to open its trace, as Qwen3's does.
const SWITCHED: &str = "<s>{% for m in messages %}{{ m.role[0] }}: {{ m.content }}\n{% endfor %}\
    A:\n{{ '<think>\n\n</think>\n\n' if not enable_thinking }}";

const ON: &str = "--model tiny --thinking on --reasoning-tokens 6";

/// The model writes only capitals and digits, so that its trace can be given back to it as text.
fn thinker(template: &str) -> Sandbox {
    let sandbox = Sandbox::empty();
    sandbox.model("tiny", 0, json!({"max_position_embeddings": 4096}));
    std::fs::write(sandbox.path("tiny/chat_template.jinja"), template).unwrap();
    let vocabulary = sandbox.json("tiny/tokenizer.json")["model"]["vocab"].take();
    let kept = Vec::from_iter(('0'..='9').chain('A'..='Z').map(|own| &vocabulary[own.to_string()]));
    fixtures::edit_weights(&sandbox.path("tiny/model.safetensors"), |tensors| {
        let head = tensors.get_mut("lm_head.weight").unwrap();
        let zeros = head.narrow(0, 0, 1).unwrap().zeros_like().unwrap();
        for id in (0..270).filter(|&id| !kept.contains(&&json!(id))) {
            *head = head.slice_scatter0(&zeros, id).unwrap();
        }
    })
    .unwrap();
    let item = |a| json!({"context": format!("{a}+?"), "choices": [" 7", " 8"], "answer": " 7", "max_tokens": 4});
    std::fs::write(sandbox.path("sums.jsonl"), to_lines(&[1, 2, 3, 4].map(item))).unwrap();
    sandbox
}

fn chat() -> Value {
    json!({"messages": [{"role": "user", "content": "Q"}], "choices": ["7", "the"], "max_tokens": 4})
}

fn trials(sandbox: &Sandbox, run: &str) -> Vec<Value> {
    from_lines(&sandbox.read(&format!("{run}/trials.jsonl")))
}

#[test]
fn a_chat_is_answered_as_the_plain_text_with_its_closed_trace_is() {
    let user = "<s>{{ messages[0].content }}";
    let channels = "<|start|>assistant{# <|channel|>analysis<|message|> #}";
    let cases = [
        (SWITCHED.into(), "u: Q\nA:\n<think>", "\n</think>\n\n"),
        (format!("{user} A:<think>\n{{{{ '' }}}}"), "Q A:<think>\n", "\n</think>\n\n"),
        (
            format!("{user} A:{{{{ '\n<think></think>' if not enable_thinking }}}}"),
            "Q A:\n<think>",
            "</think>",
        ),
        (
            format!(
                "{user}{{{{ '<|think|>' if enable_thinking else '<|channel>thought\n<channel|>' }}}}"
            ),
            "Q<|think|><|channel>thought",
            "<channel|>",
        ),
        (
            format!("{user}{channels}"),
            "Q<|start|>assistant<|channel|>analysis<|message|>",
            "<|end|><|start|>assistant<|channel|>final<|message|>",
        ),
    ];
    for (template, opened, closing) in cases {
        let sandbox = thinker(&template);
        let plain = |request| sandbox.score("--model tiny --free-answers", &[request]).remove(0);
        let trace = plain(json!({"context": opened, "max_tokens": 6}))["text"].take();
        let context = format!("{opened}{}{closing}", trace.as_str().unwrap());
        let mut expected =
            plain(json!({"context": context, "choices": ["7", "the"], "max_tokens": 4}));
        expected["trace"] = json!({"text": trace, "tokens": 6, "cut_off": true});
        assert_eq!(
            sandbox.score(&format!("{ON} --free-answers"), &[chat()]),
            [expected],
            "{template}"
        );
    }
}

#[test]
fn a_run_keeps_its_traces_counts_them_and_resumes_only_with_the_same_setting() {
    let sandbox = thinker(SWITCHED);
    let run = |options: &str| sandbox.corvid(&format!("run --task sums.jsonl --chat {options}"));
    let said = "Thinking took 24 tokens, 6.0 a trace; the budget ended 4 of 4 traces.";
    assert!(run(&format!("{ON} --out a")).succeeded().stdout.contains(said));
    assert_eq!(
        sandbox.json("a/summary.json")["tasks"]["sums"]["thinking"],
        json!({"traces": 4, "tokens": 24, "mean_tokens": 6.0, "cut_off": 4})
    );
    let (page, model) =
        (sandbox.read("a/report.html"), sandbox.json("a/manifest.json")["model"].take());
    assert!(page.contains(said));
    for trial in trials(&sandbox, "a") {
        let [trace] = list(&trial["traces"]) else { panic!("{trial}") };
        assert!(page.contains(trace["text"].as_str().unwrap()));
    }
    assert_eq!(model["thinking"], json!({"reasoning_tokens": 6}));
    assert_eq!(model["thinking_switched_off"], false);

    run("--model tiny --out a").refused(&["thinking within 6 tokens, not thinking off"]);
    run("--model tiny --thinking on --out a").refused(&["not thinking within 2048 tokens"]);
    run(&format!("{ON} --shard 1/2 --batch-tokens 3 --out b1")).succeeded();
    run("--model tiny --shard 2/2 --out off").succeeded();
    sandbox.corvid("merge b1 off --out b").refused(&["thinking off"]);
    run(&format!("{ON} --shard 2/2 --out b2")).succeeded();
    sandbox.corvid("merge b1 b2 --out b").succeeded();
    sandbox.assert_same_results("a", "b");
    assert!(
        !["trials.jsonl", "summary.json"]
            .iter()
            .any(|file| sandbox.read(&format!("off/{file}")).contains("trace"))
    );

    run(ON).succeeded();
    assert!(sandbox.path("runs/tiny-f32-think6-sums-chat-seed0").exists());
}

#[test]
fn each_trial_of_an_episode_has_its_own_traces() {
    let sandbox = thinker(SWITCHED);
    let tasks = "n-back/verbal,verbal-analogies/fresh,problem-solving";
    sandbox
        .corvid(&format!("run {ON} --task {tasks} --chat --forced-choice --limit 1 --out a"))
        .succeeded();
    let trials = trials(&sandbox, "a");
    assert!(trials.len() > 25 && trials.iter().all(|trial| list(&trial["traces"]).len() == 1));
    let last = trials.iter().rfind(|trial| trial["task"] == "verbal-analogies/fresh").unwrap();
    let alone = sandbox.score(ON, &[json!({"messages": last["messages"], "choices": ["a"]})]);
    assert_eq!(last["traces"][0], alone[0]["trace"]);
}

#[test]
fn what_cannot_think_is_refused_or_named() {
    let sandbox = thinker(SWITCHED);
    let run = |options: &str| sandbox.corvid(&format!("run --task sums.jsonl {options}"));
    for dry_run in ["", "--dry-run"] {
        run(&format!("{ON} {dry_run}")).refused(&["only in a chat", "sums", "--chat"]);
        run(&format!("{ON} {dry_run} --chat --chat-template vicuna")).refused(&["cannot think"]);
        run(&format!("--model tiny --chat --thinking on --reasoning-tokens 4090 {dry_run}"))
            .refused(&["lower --reasoning-tokens"]);
    }
    run("--model tiny --chat --thinking on --reasoning-tokens 0").refused(&["no room"]);
    run("--model tiny --chat --thinking off --reasoning-tokens 9").refused(&["--thinking on"]);

    let mixed = run(&format!("{ON} --task n-back/verbal --forced-choice --limit 1 --out a"));
    assert!(mixed.succeeded().stderr.contains("run without thinking: sums"));
    assert!(sandbox.json("a/manifest.json")["notices"].to_string().contains("without thinking"));
    let plain = sandbox.feed(&format!("score - {ON}"), r#"{"context": "Q"}"#).succeeded();
    assert!(plain.stderr.contains("without thinking") && !plain.stdout.contains("trace"));

    let ask = |template| thinker(template).feed(&format!("score - {ON}"), chat().to_string());
    ask("{{ messages[0].content }}<think></think>").refused(&["closes the trace"]);
    let named = ask("Use <think>. {{ messages[0].content }}").succeeded();
    assert!(named.stderr.contains("trained to think"));
    ask("{{ messages[0].content }}<think>{{ '</think>' if messages[0].content == 'Q' }}")
        .refused(&["/no_think"]);
}

#[test]
fn a_comparison_holds_on_against_off() {
    let sandbox = thinker(SWITCHED);
    let compare = "compare --model tiny --thinking off,on --reasoning-tokens 6 --task sums.jsonl \
        --timing-rounds 1 --out c --json";
    sandbox.corvid(compare).refused(&["only in a chat"]);
    for call in
        [&format!("{compare} --chat"), "compare c/tiny-f32 c/tiny-f32-think6 --json"].repeat(2)
    {
        let comparison: Value =
            serde_json::from_str(&sandbox.corvid(call).succeeded().stdout).unwrap();
        let choices =
            list(&comparison["pairs"]).iter().find(|pair| pair["metric"] == "choice_accuracy");
        let pair = choices.unwrap();
        assert_eq!(pair["base"], "tiny at f32");
        assert_eq!(pair["other"], "tiny at f32, thinking within 6 tokens");
        assert!(pair["n"] == 4 && number(&pair["kl"]) > 0.0, "{pair}");
        assert!(comparison["notes"].to_string().contains("the budget ended 4 of 4"));
    }
}

#[test]
fn the_library_thinks_as_the_program_does() {
    let sandbox = thinker(SWITCHED);
    let expected = sandbox.score(&format!("{ON} --free-answers"), &[chat()]).remove(0);
    let options = Options::default().thinking(6).threads(1);
    let mut model = Model::load_with(sandbox.path("tiny").to_str().unwrap(), &options).unwrap();
    let requests =
        [Prompt::chat([("user", "Q")]), "Q".into()].map(|own| Request::generate(own, &[], 4));
    let replies = model.answer(requests).unwrap();
    assert_eq!(replies[0].text(), expected["text"].as_str());
    assert_eq!(replies[0].trace(), expected["trace"]["text"].as_str());
    assert!(replies[0].trace_was_cut_off() && replies[1].trace().is_none());
}

#[test]
fn a_temperature_samples_the_trace_before_choices_too() {
    let sandbox = thinker(SWITCHED);
    let traces = |options: &str, out: &str| {
        let run = format!(
            "run {ON} --task verbal-analogies/fresh --chat --limit 1 {options} --out {out}"
        );
        sandbox.corvid(&run).succeeded();
        trials(&sandbox, out)[0]["traces"].clone()
    };
    let sampled = traces("--temperature 2", "a");
    assert_eq!(sampled, traces("--temperature 2 --batch-tokens 5", "b"));
    assert_ne!(sampled, traces("", "c"));
}
