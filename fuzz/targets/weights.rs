//! A checkpoint, as safetensors or as PyTorch's `.bin`, and the loading of its tensors.
#![no_main]

use std::fs;
use std::sync::LazyLock;

use corvid_fuzz::{file, packed, scratch};
use corvid_models::{Kernels, Model, OpenOptions, Placement, Precision};

/// Its sizes are those of the seeds.
static MODEL: LazyLock<Model> = LazyLock::new(|| {
    let config = r#"{"model_type": "llama", "vocab_size": 2, "hidden_size": 2, "intermediate_size": 2,
        "num_hidden_layers": 1, "num_attention_heads": 1, "tie_word_embeddings": true}"#;
    file("config.json", config.as_bytes());
    file("tokenizer.json", br#"{"model": {"type": "BPE", "vocab": {"a": 0}, "merges": []}}"#);
    Model::open(&scratch().display().to_string(), &OpenOptions::default()).unwrap()
});

static PLACEMENT: LazyLock<Placement> = LazyLock::new(|| Placement::cpu(Kernels::Portable));

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&pick, weights)) = input.split_first() else { return };
    let name = ["model.safetensors", "pytorch_model.bin"][usize::from(pick) % 2];
    let (model, path) = (&*MODEL, file(name, &packed(weights)));
    let _ = model.load(Precision::Auto, &PLACEMENT);
    fs::remove_file(path).unwrap();
});
