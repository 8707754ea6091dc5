//! Our decoder against candle-transformers' Llama, on seeded models of random shape.

use std::collections::HashMap;
use std::path::Path;

use candle_core::{DType, Device, Tensor};
use candle_transformers::models::llama::{Cache, Llama, LlamaConfig};
use corvid_kernels::{Batch, Isa, LogitsRequest, Row, Slot};
use corvid_models::{Kernels, Model, Placement, Precision, fixtures};
use rand::{Rng, SeedableRng};
use serde_json::json;

const VOCABULARY: u32 = 270;

/// The log-probabilities after each prefix.
fn candle_llama(folder: &Path, tokens: &[u32]) -> Vec<Vec<f32>> {
    let config: LlamaConfig =
        serde_json::from_slice(&std::fs::read(folder.join("config.json")).unwrap()).unwrap();
    let config = config.into_config(false);
    let tensors =
        candle_core::safetensors::load(folder.join("model.safetensors"), &Device::Cpu).unwrap();
    let llama = Llama::load(
        candle_nn::VarBuilder::from_tensors(tensors, DType::F32, &Device::Cpu),
        &config,
    )
    .unwrap();
    let mut cache = Cache::new(true, DType::F32, &config, &Device::Cpu).unwrap();
    Vec::from_iter(tokens.iter().enumerate().map(|(position, &token)| {
        let logits = llama
            .forward(&Tensor::new(&[[token]], &Device::Cpu).unwrap(), position, &mut cache)
            .unwrap();
        candle_nn::ops::log_softmax(&logits, 1).unwrap().squeeze(0).unwrap().to_vec1().unwrap()
    }))
}

fn ours(folder: &Path, kernels: Kernels, tokens: &[u32], batch_size: usize) -> Vec<Vec<f32>> {
    let model = Model::open(folder.to_str().unwrap(), &Default::default()).unwrap();
    let mut loaded = model.load(Precision::Auto, &Placement::cpu(kernels)).unwrap();
    // As on a GPU, but with a pool so small that it must grow.
    loaded.warm_up(9, 0).unwrap();
    let mut decoder = loaded.decoder;
    let rows = Vec::from_iter((0..).zip(tokens).map(|(position, &token)| Row {
        token,
        position,
        slot: Slot(position),
    }));
    let parents = Vec::from_iter(rows.iter().map(|row| row.position.checked_sub(1).map(Slot)));
    let predictions = rows.chunks(batch_size).flat_map(|rows| {
        let queries = Vec::from_iter((0..rows.len()).map(|row| LogitsRequest {
            row,
            targets: (0..VOCABULARY).collect(),
            draws: Vec::new(),
        }));
        decoder
            .forward(&Batch { rows, logits_requests: &queries, parents: &parents, states: &[] })
            .unwrap()
    });
    predictions.map(|prediction| prediction.logprobs).collect()
}

/// Splits the weights over two files, as large checkpoints do.
fn shard(folder: &Path) {
    let whole = folder.join("model.safetensors");
    let tensors = candle_core::safetensors::load(&whole, &Device::Cpu).unwrap();
    let file = |name: &str| format!("part-{}.safetensors", name.len() % 2);
    for part in ["", "x"].map(file) {
        let own = tensors.iter().filter(|(name, _)| file(name) == part);
        let own = HashMap::<_, _>::from_iter(own.map(|(name, tensor)| (name, tensor.clone())));
        candle_core::safetensors::save(&own, folder.join(part)).unwrap();
    }
    let map = HashMap::<_, _>::from_iter(tensors.keys().map(|name| (name, file(name))));
    std::fs::write(
        folder.join("model.safetensors.index.json"),
        json!({"weight_map": map}).to_string(),
    )
    .unwrap();
    std::fs::remove_file(whole).unwrap();
}

#[test]
fn every_backend_matches_on_random_shapes() {
    for seed in 0..12 {
        let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(seed);
        let kv_heads = random.random_range(1..4);
        let heads = kv_heads * random.random_range(1..4);
        let llama3 = json!({
            "rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
            "original_max_position_embeddings": 32,
        });
        let config = json!({
            "hidden_size": heads * 2 * random.random_range(2..12), "intermediate_size": random.random_range(5..150),
            "num_attention_heads": heads, "num_key_value_heads": kv_heads, "num_hidden_layers": random.random_range(1..4),
            "tie_word_embeddings": seed % 2 == 0, "rope_scaling": (seed % 3 == 0).then_some(llama3),
        });
        let folder = tempfile::tempdir().unwrap();
        fixtures::write_llama(folder.path(), seed, config.clone()).unwrap();
        let tokens = Vec::from_iter((0..70).map(|_| random.random_range(0..VOCABULARY)));
        let expected = candle_llama(folder.path(), &tokens).concat();
        if seed % 4 == 1 {
            shard(folder.path());
        }

        let tuned = Isa::available().into_iter().map(|isa| Kernels::Tuned { isa, threads: 2 });
        for kernels in tuned.chain([Kernels::Portable]) {
            let got = ours(folder.path(), kernels, &tokens, random.random_range(1..80)).concat();
            assert_eq!(got.len(), expected.len());
            let close =
                got.iter().zip(&expected).all(|(got, expected)| (got - expected).abs() < 1e-3);
            assert!(close, "{kernels:?} on {config}");
        }
    }
}
