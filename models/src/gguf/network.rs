//! From a GGUF's metadata and tensor names to a description of the network.

use std::collections::HashSet;

use anyhow::Result;
use corvid_diagnostics::refuse;
use corvid_kernels::{Activation, Heads, Rotary};
use serde_json::{Map, Value};

use super::Gguf;
use crate::architecture::{Architecture, Biases, Dimensions, Part, Positions, Role, TensorKind};
use crate::checkpoint::Checkpoint;
use crate::config::Config;
use crate::error::unsupported;
use crate::family::{Family, layer_count};
use crate::layout::{Layout, Qkv};
use crate::rotary::{self, Scaling};

const ARCHITECTURES: [&str; 10] =
    ["llama", "qwen2", "qwen3", "gemma2", "gemma3", "phi3", "gpt2", "bloom", "chatglm", "glm4"];

const LAYOUT: Layout = Layout {
    embedding: "token_embd",
    positions: "position_embd",
    embedding_norm: "token_embd_norm",
    final_norm: "output_norm",
    output: "output",
    layers: "blk",
    attention_norm: "attn_norm",
    qkv: Qkv::Separate(["attn_q", "attn_k", "attn_v"]),
    qk_norm: ["attn_q_norm", "attn_k_norm"],
    attention_output: "attn_output",
    after_attention_norm: "post_attention_norm",
    mlp_norm: "ffn_norm",
    gate: Some("ffn_gate"),
    up: "ffn_up",
    down: "ffn_down",
    after_mlp_norm: "post_ffw_norm",
    transposed: false,
    interleaved_rope: false,
    zero_centered_norms: false,
};

/// These tensors divide the rotary frequencies. They hold Llama 3's scaling, and Phi-3's within its
/// original context.
const ROTARY_FACTORS: [&str; 2] = ["rope_freqs.weight", "rope_factors_short.weight"];
const LONG_ROTARY_FACTORS: &str = "rope_factors_long.weight";

/// GGUF's keys for rotary scaling, and transformers'.
const SCALING_KEYS: [(&str, &str); 6] = [
    ("rope.scaling.type", "rope_type"),
    ("rope.scaling.factor", "factor"),
    ("rope.scaling.yarn_attn_factor", "attention_factor"),
    ("rope.scaling.yarn_beta_fast", "beta_fast"),
    ("rope.scaling.yarn_beta_slow", "beta_slow"),
    ("rope.scaling.yarn_truncate", "truncate"),
];

pub fn family(gguf: &Gguf) -> Result<Family> {
    let (name, checkpoint): (String, _) =
        (gguf.metadata.require("general.architecture")?, &gguf.checkpoint);
    let config = &gguf.metadata.under(&format!("{name}."));
    if config.or("expert_count", 0)? > 0 {
        return Err(unsupported(format!(
            "{} holds a mixture of experts ('{name}')",
            config.origin()
        )));
    } else if !ARCHITECTURES.contains(&name.as_str()) {
        return Err(unsupported(format!("{} holds a '{name}' network", config.origin())));
    }
    let layout = Layout {
        qkv: if checkpoint.has("blk.0.attn_qkv.weight") {
            Qkv::Stacked("attn_qkv")
        } else {
            LAYOUT.qkv
        },
        gate: LAYOUT.gate.filter(|_| checkpoint.has("blk.0.ffn_gate.weight")),
        interleaved_rope: ["llama", "chatglm", "glm4"].contains(&name.as_str()),
        ..LAYOUT
    };
    let mut dimensions = dimensions(config, checkpoint)?;
    // For these two families, the converter writes the hidden size where it finds no context
    // length.
    dimensions.context = match name.as_str() {
        "bloom" if dimensions.context == dimensions.hidden_size => 2048,
        "chatglm" if dimensions.context == dimensions.hidden_size => 8192,
        _ => dimensions.context,
    };
    let mut architecture = match name.as_str() {
        "gpt2" => Architecture::like_gpt2(dimensions),
        "bloom" => {
            Architecture { positions: Positions::Alibi, ..Architecture::like_gpt2(dimensions) }
        }
        _ => rope_architecture(config, &name, checkpoint, dimensions)?,
    };

    let has = |role, kind| checkpoint.has(&layout.name(role, kind));
    let has_bias = |part| has(Role::Layer(0, part), TensorKind::Bias);
    let epsilons = [
        config.get("attention.layer_norm_rms_epsilon")?,
        config.get("attention.layer_norm_epsilon")?,
    ];
    architecture.norm_epsilon = epsilons[0].or(epsilons[1]).unwrap_or(1e-5);
    architecture.tied_embeddings = !has(Role::Output, TensorKind::Weight);
    architecture.embedding_norm = has(Role::EmbeddingNorm, TensorKind::Weight);
    architecture.qk_norm = has(Role::Layer(0, Part::QueryNorm), TensorKind::Weight);
    architecture.post_norms = has(Role::Layer(0, Part::AfterMlpNorm), TensorKind::Weight);
    architecture.biases = Biases {
        qkv: has_bias(Part::Query),
        attention_output: has_bias(Part::AttentionOutput),
        mlp: has_bias(Part::Down),
    };
    architecture.family = name;
    architecture.check(config.origin())?;

    let family = Family { architecture, layout };
    refuse_unused(config, checkpoint, &family)?;
    Ok(family)
}

fn dimensions(config: &Config, checkpoint: &Checkpoint) -> Result<Dimensions> {
    let Some(&[vocabulary, _]) =
        checkpoint.entry("token_embd.weight").map(|entry| &entry.shape[..])
    else {
        refuse!("{} holds no weights; pass a whole model", config.origin());
    };
    let hidden_size = config.size(&["embedding_length"], None)?;
    let query = config.size(&["attention.head_count"], None)?;
    let size = config.size(&["attention.key_length"], Some(hidden_size / query))?;
    Ok(Dimensions {
        vocabulary,
        hidden_size,
        intermediate_size: config.size(&["feed_forward_length"], None)?,
        heads: Heads { query, kv: config.size(&["attention.head_count_kv"], Some(query))?, size },
        context: config.size(&["context_length"], None)?,
        layers: layer_count(config, &["block_count"])?,
    })
}

fn rope_architecture(
    config: &Config,
    name: &str,
    checkpoint: &Checkpoint,
    dimensions: Dimensions,
) -> Result<Architecture> {
    let mut architecture = Architecture::like_llama(dimensions);
    let scaling = Scaling {
        base: config.or("rope.freq_base", 10_000.0)?,
        rotary_dim: config.size(&["rope.dimension_count"], Some(architecture.heads.size))?,
        context: architecture.context,
        original_context: config.get("rope.scaling.original_context_length")?,
    };
    let (mut global, _) = scaling.apply(Some(&scaling_section(config)?))?;
    global.gain *= config.or("rope.scaling.attn_factor", 1.0)?;
    if checkpoint.has(LONG_ROTARY_FACTORS) {
        architecture.limit_context(scaling.original_context.unwrap_or(architecture.context));
    }

    let period = config.size(
        &["attention.sliding_window_pattern"],
        Some(match name {
            "gemma2" => 2,
            "gemma3" => 6,
            _ => usize::MAX,
        }),
    )?;
    let sliding_window = config.get("attention.sliding_window")?.filter(|&size| size > 0);
    for (index, layer) in architecture.layers.iter_mut().enumerate() {
        layer.sliding_window = sliding_window.filter(|_| (index + 1) % period != 0);
    }
    match config.positive("rope.freq_base_swa")?.or((name == "gemma3").then_some(10_000.0)) {
        Some(base) => architecture
            .set_global_and_local_rope([global, rotary::unscaled(base, scaling.rotary_dim)]),
        None => architecture.positions = Positions::Rotary(vec![global]),
    }

    if name.starts_with("gemma") {
        architecture.activation = Activation::GeluTanh;
        architecture.embedding_scale = (architecture.hidden_size as f32).sqrt();
        architecture.attention_soft_cap = config.positive("attn_logit_softcapping")?;
        architecture.logit_soft_cap = config.positive("final_logit_softcapping")?;
        // The format has no key for this scale, which the 27B models alone set differently.
        if [("gemma2", 46), ("gemma3", 62)].contains(&(name, architecture.layers.len())) {
            architecture.attention_scale =
                ((architecture.hidden_size / architecture.heads.query) as f32).sqrt().recip();
        }
    }
    Ok(architecture)
}

/// Returns the RoPE scaling in transformers' spelling.
fn scaling_section(config: &Config) -> Result<Config> {
    let mut section = Map::new();
    if let Some(factor) = config.get::<Value>("rope.scale_linear")? {
        section.insert("factor".into(), factor);
    }
    for (key, spelling) in SCALING_KEYS {
        section.extend(config.get::<Value>(key)?.map(|value| (spelling.into(), value)));
    }
    match section.get("rope_type").and_then(Value::as_str) {
        // Phi-3's factors are tensors.
        Some("none" | "longrope") => section.clear(),
        None if section.contains_key("factor") => {
            _ = section.insert("rope_type".into(), "linear".into())
        }
        _ => {}
    }
    Ok(Config::new(config.origin().into(), section))
}

/// Every key of the architecture's is a hyperparameter, so one that we have not read is an error,
/// as is a tensor that the network has no place for.
fn refuse_unused(config: &Config, checkpoint: &Checkpoint, family: &Family) -> Result<()> {
    let architecture = &family.architecture;
    for (key, value) in config.unread() {
        let harmless = match key {
            "vocab_size" | "rope.scaling.finetuned" | "expert_used_count" => true,
            "attention.value_length" => *value == architecture.heads.size,
            "attention.causal" => *value == true,
            _ => false,
        };
        if !harmless {
            return Err(config.unsupported(key, value));
        }
    }
    let mut known = HashSet::<String>::from_iter(
        architecture.tensors().map(|(role, kind)| family.layout.name(role, kind)),
    );
    known.extend(ROTARY_FACTORS.into_iter().chain([LONG_ROTARY_FACTORS]).map(String::from));
    for name in checkpoint.names() {
        if !known.contains(name) {
            return Err(unsupported(format!("{} holds the tensor '{name}'", config.origin())));
        }
        checkpoint.dtype(name)?;
    }
    Ok(())
}

/// Applies the RoPE factors, which lie among the weights and so can be read only after the
/// download.
pub fn apply_rotary_factors(
    checkpoint: &Checkpoint,
    architecture: &mut Architecture,
) -> Result<()> {
    if let Positions::Rotary(rotaries) = &mut architecture.positions {
        for name in ROTARY_FACTORS.into_iter().filter(|name| checkpoint.has(name)) {
            let unscaled: Rotary = rotaries[0].clone();
            let factors = checkpoint.read(name, [unscaled.frequencies.len(), 1])?.to_f32()?;
            rotaries[0] = rotary::divided(unscaled, factors);
        }
    }
    architecture.check(&checkpoint.file_names().join(", "))
}
