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
fn a_broken_or_endless_template_fails_only_the_chat() {
    let sandbox = Sandbox::new();
    let endless = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}";
    for template in ["{% if %}", endless] {
        std::fs::write(sandbox.path("tiny/chat_template.jinja"), template).unwrap();
        let input = format!(
            "{}\n{}",
            json!({"messages": turns(&[("user", "Hi")])}),
            json!({"context": "a"})
        );
        let replies =
            sandbox.feed("score --model tiny -", input).refused(&["chat template failed"]).lines();
        assert!(replies[1]["text"].is_string());
    }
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
