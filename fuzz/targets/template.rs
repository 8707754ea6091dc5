//! A chat template: the respelling of its syntax, and Python's methods and filters.
#![no_main]

use corvid_fuzz::{file, scratch};
use corvid_models::{Model, OpenOptions, silence_caught_panics};

const CONFIG: &str = r#"{"model_type": "gpt2", "n_embd": 8, "n_head": 1, "n_layer": 1,
    "n_positions": 64, "vocab_size": 256}"#;

libfuzzer_sys::fuzz_target!(init: silence_caught_panics(), |input: &str| {
    file("config.json", CONFIG.as_bytes());
    file("chat_template.jinja", input.as_bytes());
    let options = OpenOptions { random_weights: true, ..OpenOptions::default() };
    let Ok(model) = Model::open(&scratch().display().to_string(), &options) else { return };
    if let Ok(prompt) = model.chat.render(&[("system", " Be brief.\n"), ("user", "é 日本?")])
        && let Ok(Some(Ok(scored))) = prompt.continuations(&model.tokenizer, &["語".into()]).map(|mut own| own.next())
    {
        assert!((1..scored.tokens.len()).contains(&scored.first_scored));
    }
});
