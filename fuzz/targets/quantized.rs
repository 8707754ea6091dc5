//! A quantized checkpoint: a line with its `quantization_config`, and then its safetensors.
#![no_main]

use corvid_fuzz::{file, scratch};
use corvid_models::{Kernels, Model, OpenOptions, Placement, Precision};

/// Its sizes are those of the seeds.
const CONFIG: &[u8] = br#"{"model_type": "llama", "vocab_size": 2, "hidden_size": 8,
    "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 1,
    "tie_word_embeddings": true, "quantization_config": "#;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some(end) = input.iter().position(|&byte| byte == b'\n') else { return };
    file("config.json", &[CONFIG, &input[..end], b"}"].concat());
    file("tokenizer.json", br#"{"model": {"type": "BPE", "vocab": {"a": 0}, "merges": []}}"#);
    file("model.safetensors", &input[end + 1..]);
    if let Ok(model) = Model::open(&scratch().display().to_string(), &OpenOptions::default()) {
        let _ = model.footprint(Precision::Auto);
        let _ = model.load(Precision::Auto, &Placement::cpu(Kernels::Portable));
    }
});
