//! Tiny seeded models on disk, for tests.

use std::collections::HashMap;
use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::{Result, anyhow};
use candle_core::quantized::{GgmlDType, QTensor, gguf_file};
use candle_core::{Device, Tensor};
use rand::{Rng, SeedableRng};
use serde_json::{Map, Value, json};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

use crate::architecture::{Role, TensorKind};
use crate::config::Config;
use crate::family::{self, Family};
use crate::model::{Model, OpenOptions};

/// The tokens beyond single bytes, each as the two that it is made of. `Ġ` is a space, and `Ċ` a
/// newline.
const MERGES: [[&str; 2]; 6] =
    [["Ġ", "["], ["Ġ[", "]"], ["]", "Ċ"], ["t", "h"], ["th", "e"], ["Ġ", "the"]];

const TEMPLATE: &str = "{{ bos_token }}{% for message in messages %}<{{ message.role }}>\
    {{ message.content }}{{ eos_token }}{% endfor %}<assistant>";

/// Writes the model to `folder`, with `changes` laid over its config.
pub fn write_llama(folder: &Path, seed: u64, changes: Value) -> Result<()> {
    let mut config: Map<String, Value> = serde_json::from_value(json!({
        "model_type": "llama", "vocab_size": 270, "hidden_size": 64, "intermediate_size": 96,
        "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2,
        "max_position_embeddings": 256, "rms_norm_eps": 1e-5, "rope_theta": 10000.0,
        "torch_dtype": "float32", "bos_token_id": 0, "eos_token_id": 1,
    }))?;
    config.extend(serde_json::from_value::<Map<_, _>>(changes)?);
    fs::create_dir_all(folder)?;
    fs::write(folder.join("config.json"), serde_json::to_string(&config)?)?;
    let settings = json!({"bos_token": "<s>", "eos_token": "</s>", "add_bos_token": true, "chat_template": TEMPLATE});
    fs::write(folder.join("tokenizer_config.json"), settings.to_string())?;
    fs::write(folder.join("tokenizer.json"), tokenizer().to_string())?;

    let Family { architecture, layout } =
        family::read(&mut Config::new("the fixture".into(), config))?;
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(seed);
    let mut tensors = HashMap::new();
    for (role, kind) in architecture.tensors() {
        let [_, columns] = architecture.shape(role, kind);
        let sharers = layout.sharers(None, &architecture, role);
        let rows = sharers.iter().map(|&role| architecture.shape(role, kind)[0]).sum();
        let shape = if columns == 1 { vec![rows] } else { vec![rows, columns] };
        let range = if kind == TensorKind::Weight && role.is_norm() { 0.5..1.5 } else { -0.4..0.4 };
        let values: Vec<f32> =
            (0..rows * columns).map(|_| random.random_range(range.clone())).collect();
        let prefix = if role == Role::Output { "" } else { "model." };
        let name = format!("{prefix}{}", layout.name(None, role, kind));
        tensors.insert(name, Tensor::from_vec(values, shape, &Device::Cpu)?);
    }
    candle_core::safetensors::save(&tensors, folder.join("model.safetensors"))
        .map_err(|error| anyhow!(error))
}

/// Returns every tensor of a model's network in f32, with its name.
pub fn expanded_weights(folder: &Path) -> Result<Vec<(String, Vec<f32>)>> {
    let model = Model::open(&folder.display().to_string(), &OpenOptions::default())?;
    let threads = rayon::ThreadPoolBuilder::new().num_threads(1).build()?;
    let (architecture, checkpoint) = model.take_inventory(&threads)?;
    let expanded = |(role, kind)| {
        let weights = model.layout.read(&checkpoint, &architecture, role, kind)?;
        Ok((model.layout.name(None, role, kind), weights.to_f32()?))
    };
    architecture.tensors().map(expanded).collect()
}

pub type Tensors = HashMap<String, Tensor>;

/// Rewrites a safetensors file.
pub fn edit_weights(path: &Path, change: impl FnOnce(&mut Tensors)) -> Result<()> {
    let mut tensors = candle_core::safetensors::load(path, &Device::Cpu)?;
    change(&mut tensors);
    Ok(candle_core::safetensors::save(&tensors, path)?)
}

/// Writes a Q8_0 model of one layer, with `changes` laid over its metadata. A null stands
/// for NaN. A Gemma gets its further norms. The file ends with a whole block of a matrix.
pub fn write_gguf(path: &Path, changes: Value) -> Result<()> {
    write_gguf_in(GgmlDType::Q8_0, path, changes)
}

/// Writes the same model in f32.
pub fn write_full_gguf(path: &Path) -> Result<()> {
    write_gguf_in(GgmlDType::F32, path, json!({"general.file_type": 0}))
}

fn write_gguf_in(matrices: GgmlDType, path: &Path, changes: Value) -> Result<()> {
    let (tokenizer, family) = (tokenizer(), changes["general.architecture"].clone());
    let family = family.as_str().unwrap_or("llama");
    let tokens = tokenizer["model"]["vocab"].as_object().into_iter().flat_map(Map::keys);
    let key = |name: &str| format!("{family}.{name}");
    let mut metadata: Map<String, Value> = serde_json::from_value(json!({
        "general.architecture": family, "general.file_type": 7, key("block_count"): 1,
        key("embedding_length"): 64, key("feed_forward_length"): 96,
        key("attention.head_count"): 4, key("context_length"): 256,
        key("attention.layer_norm_rms_epsilon"): 1e-5,
        "tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": "gpt-2",
        "tokenizer.ggml.bos_token_id": 0, "tokenizer.ggml.eos_token_id": 1,
        "tokenizer.ggml.tokens": Vec::from_iter(tokens),
        "tokenizer.ggml.merges": MERGES.map(|pair| pair.join(" ")),
    }))?;
    metadata.extend(serde_json::from_value::<Map<_, _>>(changes)?);
    let metadata = Vec::from_iter(metadata.iter().map(|(key, value)| (key, gguf_value(value))));

    let mut norms = vec![("output_norm", 64), ("blk.0.attn_norm", 64), ("blk.0.ffn_norm", 64)];
    if family.starts_with("gemma") {
        norms.extend([("blk.0.post_attention_norm", 64), ("blk.0.post_ffw_norm", 64)]);
    }
    if family == "gemma3" {
        norms.extend([("blk.0.attn_q_norm", 16), ("blk.0.attn_k_norm", 16)]);
    }
    let norms = norms.into_iter().map(|(name, size)| (name, vec![size]));
    let square = ["blk.0.attn_q", "blk.0.attn_k", "blk.0.attn_v", "blk.0.attn_output"];
    let others = [
        ("token_embd", vec![270, 64]),
        ("blk.0.ffn_gate", vec![96, 64]),
        ("blk.0.ffn_up", vec![96, 64]),
        ("blk.0.ffn_down", vec![64, 96]),
    ];
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(0);
    let mut tensors = Vec::new();
    for (name, shape) in norms.chain(square.map(|name| (name, vec![64, 64]))).chain(others) {
        let values =
            (0..shape.iter().product::<usize>()).map(|_| random.random_range(-0.4f32..0.4));
        let dtype = if shape.len() == 1 { GgmlDType::F32 } else { matrices };
        let tensor = Tensor::from_vec(Vec::from_iter(values), shape, &Device::Cpu)?;
        tensors.push((format!("{name}.weight"), QTensor::quantize(&tensor, dtype)?));
    }
    Ok(gguf_file::write(
        &mut fs::File::create(path)?,
        &Vec::from_iter(metadata.iter().map(|(key, value)| (key.as_str(), value))),
        &Vec::from_iter(tensors.iter().map(|(name, tensor)| (name.as_str(), tensor))),
    )?)
}

fn gguf_value(value: &Value) -> gguf_file::Value {
    use gguf_file::Value as Gguf;
    match value {
        Value::String(text) => Gguf::String(text.clone()),
        Value::Bool(flag) => Gguf::Bool(*flag),
        // These are the types that llama.cpp asks for.
        Value::Array(values) => {
            let element = |value| match gguf_value(value) {
                Gguf::U32(count) => Gguf::I32(count.cast_signed()),
                other => other,
            };
            Gguf::Array(values.iter().map(element).collect())
        }
        _ => match value.as_u64() {
            Some(count) => u32::try_from(count).map_or(Gguf::U64(count), Gguf::U32),
            None => Gguf::F32(value.as_f64().map_or(f32::NAN, |number| number as f32)),
        },
    }
}

/// Writes a PyTorch file that holds this pickle and no storages.
pub fn write_bin(path: &Path, pickle: &[u8]) -> Result<()> {
    let mut archive = zip::ZipWriter::new(fs::File::create(path)?);
    let as_torch_does =
        zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    archive.start_file("model/data.pkl", as_torch_does)?;
    archive.write_all(pickle)?;
    Ok(archive.finish().map(drop)?)
}

/// Returns a byte-level BPE tokenizer with fewer tokens than the model has rows.
fn tokenizer() -> Value {
    let mut bytes = Vec::from_iter(ByteLevel::alphabet());
    bytes.sort_unstable();
    let specials = ["<s>", "</s>"];
    let tokens = (specials.map(String::from).into_iter())
        .chain(bytes.iter().map(char::to_string))
        .chain(MERGES.map(|pair| pair.concat()));
    let byte_level = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": false});
    let opening = json!([{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]);
    let adds_bos = json!({
        "type": "TemplateProcessing", "single": opening, "pair": opening,
        "special_tokens": {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}},
    });
    json!({
        "added_tokens": Vec::from_iter(specials.iter().enumerate().map(|(id, content)| json!({
            "id": id, "content": content, "special": true,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        }))),
        "truncation": {"max_length": 8, "stride": 0, "strategy": "LongestFirst"},
        "pre_tokenizer": byte_level, "decoder": byte_level,
        "post_processor": {"type": "Sequence", "processors": [byte_level, adds_bos]},
        "model": {"type": "BPE", "merges": MERGES, "vocab": Map::from_iter(tokens.zip((0..).map(Value::from)))},
    })
}
