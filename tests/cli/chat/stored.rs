//! The places where a model keeps its templates and its special tokens.

use corvid_models::fixtures;
use serde_json::{Value, json};

use super::{notices, prompt, templated, turns, without_template};
use crate::support::Sandbox;

fn write(sandbox: &Sandbox, name: &str, text: impl ToString) {
    std::fs::create_dir_all(sandbox.path(name).parent().unwrap()).unwrap();
    std::fs::write(sandbox.path(name), text.to_string()).unwrap();
}

fn rendered(sandbox: &Sandbox, options: &str) -> String {
    prompt(sandbox, &format!("--model {options}"), turns(&[("user", "Q")])).0
}

/// Makes a template that writes its name after the user's text.
fn named(name: &str) -> String {
    format!("{{{{ messages[0].content }}}} {name}")
}

fn set(sandbox: &Sandbox, key: &str, value: Value) {
    sandbox.edit_json("tiny/tokenizer_config.json", |settings| settings[key] = value);
}

#[test]
fn each_file_gives_way_to_the_next_with_a_notice() {
    let sandbox = Sandbox::empty();
    without_template(&sandbox, "tiny");
    write(&sandbox, "tiny/chat_template.json", json!({"chat_template": named("processor")}));
    assert_eq!(rendered(&sandbox, "tiny"), "Q processor");
    assert!(!notices(&sandbox, &[("user", "Q")]).contains("holds another"));

    set(&sandbox, "chat_template", named("inline").into());
    assert_eq!(rendered(&sandbox, "tiny"), "Q inline");
    assert!(notices(&sandbox, &[("user", "Q")]).contains("chat_template.json of tiny holds"));
    assert_eq!(rendered(&sandbox, "tiny --chat-template tiny/chat_template.json"), "Q processor");

    write(&sandbox, "tiny/chat_template.jinja", named("file"));
    assert_eq!(rendered(&sandbox, "tiny"), "Q file");
    assert!(notices(&sandbox, &[("user", "Q")]).contains("tokenizer_config.json of tiny holds"));
}

#[test]
fn a_named_template_is_chosen_by_its_name() {
    let sandbox = Sandbox::new();
    let entry = |name| json!({"name": name, "template": named(name)});
    let map = json!({"rag": named("rag"), "default": named("default")});
    for templates in [json!([entry("rag"), entry("default")]), map] {
        set(&sandbox, "chat_template", templates);
        assert_eq!(rendered(&sandbox, "tiny"), "Q default");
        assert_eq!(rendered(&sandbox, "tiny --chat-template rag"), "Q rag");
    }
    write(&sandbox, "tiny/additional_chat_templates/tool_use.jinja", named("tools"));
    assert_eq!(rendered(&sandbox, "tiny --chat-template tool_use"), "Q tools");

    let chat = json!({"messages": turns(&[("user", "Q")])}).to_string();
    sandbox.feed("score - --model tiny --dry-run", &chat).refused(&["no default", "tool_use"]);
    sandbox.feed("score - --model tiny --chat-template tool", &chat).refused(&["tool_use"]);
    sandbox.score("--model tiny", &[json!({"context": "Q", "choices": ["a"]})]);
}

#[test]
fn a_template_sees_the_special_tokens_that_the_tokenizers_files_name() {
    let sandbox =
        templated("{{ [bos_token, pad_token, unk_token, image_token, boi_token] | join('|') }}");
    set(&sandbox, "tokenizer_class", "PreTrainedTokenizerFast".into());
    set(&sandbox, "pad_token", json!({"__type": "AddedToken", "content": "<pad>"}));
    set(&sandbox, "image_token", "<image>".into());
    set(&sandbox, "extra_special_tokens", json!({"boi_token": "<boi>"}));
    assert_eq!(rendered(&sandbox, "tiny"), "<s>|<pad>||<image>|<boi>");

    // The config still has a `bos_token_id`, as Qwen's has.
    set(&sandbox, "bos_token", Value::Null);
    set(&sandbox, "tokenizer_class", "LlamaTokenizerFast".into());
    write(&sandbox, "tiny/special_tokens_map.json", json!({"pad_token": "</s>"}));
    assert_eq!(rendered(&sandbox, "tiny"), "|</s>|<unk>|<image>|<boi>");
    set(&sandbox, "added_tokens_decoder", json!({}));
    assert_eq!(rendered(&sandbox, "tiny"), "|<pad>|<unk>|<image>|<boi>");
}

#[test]
fn a_gguf_has_named_templates_and_special_tokens_too() {
    let sandbox = Sandbox::empty();
    let metadata = json!({
        "tokenizer.chat_template": "{{ messages[0].content }}{{ pad_token }}",
        "tokenizer.chat_template.rag": named("rag"),
        "tokenizer.ggml.padding_token_id": 1,
    });
    fixtures::write_gguf(&sandbox.path("tiny.gguf"), metadata).unwrap();
    assert_eq!(rendered(&sandbox, "tiny.gguf"), "Q</s>");
    assert_eq!(rendered(&sandbox, "tiny.gguf --chat-template rag"), "Q rag");
}

#[test]
fn the_padding_in_a_tokenizer_json_names_the_token_unless_the_settings_do() {
    let sandbox = templated("{{ messages[0].content }}{{ pad_token }}");
    sandbox.edit_json("tiny/tokenizer.json", |tokenizer| {
        tokenizer["padding"] = json!({
            "strategy": "BatchLongest", "direction": "Left", "pad_to_multiple_of": null,
            "pad_id": 1, "pad_type_id": 0, "pad_token": "</s>",
        })
    });
    assert_eq!(rendered(&sandbox, "tiny"), "Q</s>");
    set(&sandbox, "pad_token", Value::Null);
    assert_eq!(rendered(&sandbox, "tiny"), "Q");
}
