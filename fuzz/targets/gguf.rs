//! A GGUF's header, and the network and tokenizer that are read from it.
#![no_main]

use corvid_fuzz::{exercise, file};
use corvid_models::{Model, OpenOptions, silence_caught_panics};

libfuzzer_sys::fuzz_target!(init: silence_caught_panics(), |input: &[u8]| {
    let path = file("model.gguf", input).display().to_string();
    let model = Model::open(&path, &OpenOptions::default());
    let tokenizer = model
        .map(|model| model.tokenizer)
        .or_else(|_| Model::open_tokenizer(&path, &Default::default()));
    if let Ok(tokenizer) = tokenizer {
        exercise(&tokenizer);
    }
});
