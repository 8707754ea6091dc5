//! Chat formats, seen through `--dry-run`.

mod cases;
mod earlier_folders;
mod real;
mod replies;
mod stored;
mod thinking;

use serde_json::{Value, json};

use crate::support::Sandbox;

/// This template labels each turn, and writes no BOS.
const LABELLED: &str =
    "{% for m in messages %}{{ m.role + ': ' + m.content + '\n' }}{% endfor %}assistant:";

fn turns(turns: &[(&str, &str)]) -> Value {
    turns.iter().map(|(role, content)| json!({"role": role, "content": content})).collect()
}

/// The text that the model would see, and its ids.
fn prompt(sandbox: &Sandbox, options: &str, messages: Value) -> (String, Vec<u32>) {
    let request = json!({"messages": messages, "max_tokens": 1}).to_string();
    let shown = sandbox.feed(&format!("score - --dry-run {options}"), request).succeeded().stdout;
    let (text, rest) =
        shown.split_once("(line 1):\n").unwrap().1.split_once("\nToken ids: ").unwrap();
    (text.into(), serde_json::from_str(rest.lines().next().unwrap()).unwrap())
}

fn with_template(template: &str, messages: &[(&str, &str)]) -> String {
    prompt(&templated(template), "--model tiny", turns(messages)).0
}

/// Returns a sandbox whose model has this template.
fn templated(template: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.edit_json("tiny/tokenizer_config.json", |settings| {
        settings["chat_template"] = template.into()
    });
    sandbox
}

/// Returns what is said on standard error about the chat.
fn notices(sandbox: &Sandbox, messages: &[(&str, &str)]) -> String {
    let request = json!({"messages": turns(messages), "max_tokens": 1}).to_string();
    sandbox.feed("score - --dry-run --model tiny", request).succeeded().stderr
}

fn without_template(sandbox: &Sandbox, name: &str) {
    sandbox.model(name, 0, json!({}));
    sandbox.edit_json(&format!("{name}/tokenizer_config.json"), |settings| {
        settings["chat_template"] = Value::Null
    });
}

#[test]
fn a_chat_has_only_the_bos_that_its_template_writes() {
    let bos_places = |sandbox: &Sandbox, options| {
        let (_, ids) = prompt(sandbox, options, turns(&[("user", "Hi")]));
        Vec::from_iter((0..ids.len()).filter(|&place| ids[place] == 0))
    };
    assert!(bos_places(&templated(LABELLED), "--model tiny").is_empty());
    assert!(notices(&templated(LABELLED), &[("user", "Hi")]).contains("writes no <s>"));
    let sandbox = Sandbox::new();
    assert_eq!(notices(&sandbox, &[("user", "Hi")]), "");
    assert_eq!(bos_places(&sandbox, "--model tiny"), [0]);
    assert_eq!(bos_places(&sandbox, "--model tiny --chat-template transcript"), [0]);
    assert_eq!(bos_places(&sandbox, "--model tiny --chat-template vicuna"), [0]);
}

#[test]
fn a_template_that_leaves_out_the_users_text_gets_a_warning() {
    let in_parts = "{% for part in messages[0].content %}{{ part.text }}{% endfor %}A:";
    for (template, is_warned_of) in [(in_parts, true), ("llama3", true), (LABELLED, false)] {
        let notices = notices(&templated(template), &[("user", "Hi")]);
        assert_eq!(notices.contains("leaves the user's text out"), is_warned_of, "{notices}");
    }
}

#[test]
fn system_text_that_a_template_rewrites_stays_in_its_turn() {
    let template = LABELLED.replace("m.content", "m.content.replace('/terse', '')");
    let messages = [("system", "Be/terse brief."), ("user", "Hi")];
    assert_eq!(with_template(&template, &messages), "system: Be brief.\nuser: Hi\nassistant:");
}

#[test]
fn vicuna_gets_its_own_format() {
    let sandbox = Sandbox::new();
    without_template(&sandbox, "Vicuna-tiny");
    let chat = [("user", "Hi"), ("assistant", "Hello."), ("user", "Bye")];
    let expected = "A chat between a curious user and an artificial intelligence assistant. The assistant \
        gives helpful, detailed, and polite answers to the user's questions. \
        USER: Hi ASSISTANT: Hello.</s>USER: Bye ASSISTANT:";
    assert_eq!(prompt(&sandbox, "--model Vicuna-tiny", turns(&chat)).0, expected);
    let with_system = turns(&[("system", "Be brief."), ("user", "Hi")]);
    assert_eq!(
        prompt(&sandbox, "--model tiny --chat-template vicuna", with_system).0,
        "Be brief. USER: Hi ASSISTANT:"
    );
}

#[test]
fn a_model_without_a_template_gets_a_transcript_and_a_notice() {
    let sandbox = Sandbox::new();
    without_template(&sandbox, "base");
    let messages = turns(&[("system", "Be brief."), ("user", "Hi")]);
    assert_eq!(
        prompt(&sandbox, "--model base", messages.clone()).0,
        "System: Be brief.\nUser: Hi\nAssistant:"
    );
    let answered = sandbox.feed("score --model base -", json!({"messages": messages}).to_string());
    assert!(answered.succeeded().stderr.contains("--chat-template"));
}

#[test]
fn system_text_survives_a_template_that_refuses_or_drops_it() {
    let dropping = "{% for m in messages if m.role != 'system' %}{{ m.content }}{% endfor %}";
    let refusing = format!(
        "{{% if messages[0].role == 'system' %}}{{{{ raise_exception('no') }}}}{{% endif %}}{dropping}"
    );
    for template in [dropping, &refusing] {
        let messages = [("system", "Be brief."), ("user", "Hi")];
        assert_eq!(with_template(template, &messages), "Be brief.\n\nHi");
        assert!(notices(&templated(template), &messages).contains("opens the user's"));
    }
}

#[test]
fn a_run_records_its_prompt_mode_and_its_thinking_and_a_comparison_names_a_mismatch() {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("think.jinja"), "{{ messages[0].content }}<think>").unwrap();
    let run = "run --task digit-matrices --model tiny --limit 2";
    for (out, options) in [("raw", ""), ("chat", "--chat --chat-template think.jinja")] {
        sandbox.corvid(&format!("{run} {options} --out {out}")).succeeded();
        let manifest = sandbox.json(&format!("{out}/manifest.json"));
        assert_eq!(manifest["tasks"]["digit-matrices"]["options"]["chat"], out == "chat");
        assert_eq!(manifest["model"]["thinking_switched_off"], out == "chat");
    }
    let compared = sandbox.corvid("compare raw chat").succeeded().stdout;
    assert!(compared.contains(r#""chat":true"#), "{compared}");
}

#[test]
fn a_choice_follows_the_chat_header_with_no_separator() {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("own.csv"), "context,answer,choice1,choice2\nHi,a,a,b\n").unwrap();
    sandbox.corvid("run --model tiny --task own.csv --chat --out a").succeeded();
    let plain = json!({"context": "<s><user>Hi</s><assistant>", "choices": ["a"]});
    let expected = &sandbox.score("--model tiny", &[plain])[0]["choices"][0]["logprob"];
    let trial = sandbox.json("a/trials.jsonl");
    assert_eq!(trial["choices"][0], json!({"text": "a", "logprob": expected, "tokens": 1}));

    let items = sandbox.corvid("tasks export all/all --chat --limit 1").succeeded().lines();
    let chats = items.iter().filter(|item| item["messages"].is_array());
    let choices = Vec::from_iter(chats.flat_map(|item| item["choices"].as_array()).flatten());
    assert!(!choices.is_empty());
    assert_eq!(choices.iter().find(|choice| choice.as_str().unwrap().starts_with(' ')), None);
}

#[test]
fn a_mark_that_swallows_spaces_is_never_scored() {
    let sandbox = Sandbox::new();
    sandbox.edit_json("tiny/tokenizer.json", |tokenizer| {
        tokenizer["added_tokens"][1]["rstrip"] = json!(true)
    });
    let reply = &sandbox
        .score("--model tiny", &[json!({"context": "Hi</s>\n", "choices": ["a", " a"]})])[0];
    assert_eq!(reply["choices"][0], reply["choices"][1]);
}
