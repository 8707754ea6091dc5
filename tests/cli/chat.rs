//! Chat formats, seen through `--dry-run`.

use serde_json::{Value, json};

use crate::support::{Sandbox, folder_from, list};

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
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("chat.jinja"), template).unwrap();
    prompt(&sandbox, "--model tiny --chat-template chat.jinja", turns(messages)).0
}

fn without_template(sandbox: &Sandbox, name: &str) {
    sandbox.model(name, 0, json!({}));
    sandbox.edit_json(&format!("{name}/tokenizer_config.json"), |settings| {
        settings["chat_template"] = Value::Null
    });
}

#[test]
fn a_prompt_has_one_bos_whether_or_not_the_template_writes_it() {
    for options in ["--model tiny", "--model tiny --chat-template transcript"] {
        let (_, ids) = prompt(&Sandbox::new(), options, turns(&[("user", "Hi")]));
        assert!(ids[0] == 0 && !ids[1..].contains(&0), "{ids:?}");
    }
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
        assert_eq!(
            with_template(template, &[("system", "Be brief."), ("user", "Hi")]),
            "Be brief.\n\nHi"
        );
    }
}

#[test]
fn thinking_is_switched_off_in_each_kind_of_template() {
    let switch = "A:{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}";
    let opening = "A:<think>\n\n";
    let closing = "{{ messages[0].content.split('</think>')[0][:0] }}A:";
    for template in [switch, opening, closing] {
        assert_eq!(with_template(template, &[("user", "Hi")]), "A:<think>\n\n</think>\n\n");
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
#[ignore = "needs CORVID_REFERENCE"]
fn real_templates_render_as_in_transformers() {
    let sandbox = Sandbox::new();
    sandbox.model("long", 0, json!({"max_position_embeddings": 2048}));
    let cases = std::fs::read(folder_from("CORVID_REFERENCE").join("templates.json")).unwrap();
    let cases: Value = serde_json::from_slice(&cases).unwrap();
    assert!(!list(&cases).is_empty());
    for case in list(&cases) {
        let options =
            format!("--model long --chat-template {}", case["template"].as_str().unwrap());
        assert_eq!(
            prompt(&sandbox, &options, case["messages"].clone()).0,
            case["prompt"],
            "{options}"
        );
    }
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
