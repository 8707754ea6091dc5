//! A `tokenizer.model`: SentencePiece's, or tiktoken's.
#![no_main]

use corvid_fuzz::{exercise, file, scratch};
use corvid_models::{Model, silence_caught_panics};

libfuzzer_sys::fuzz_target!(init: silence_caught_panics(), |input: &[u8]| {
    let Some((&pick, vocabulary)) = input.split_first() else { return };
    let family = ["llama", "chatglm"][usize::from(pick) % 2];
    file("config.json", format!(r#"{{"model_type": "{family}"}}"#).as_bytes());
    file("tokenizer.model", vocabulary);
    if let Ok(tokenizer) =
        Model::open_tokenizer(&scratch().display().to_string(), &Default::default())
    {
        exercise(&tokenizer);
    }
});
