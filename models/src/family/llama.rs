//! Llama, and the families that differ from it in a few switches.

use anyhow::Result;
use corvid_kernels::Heads;
use serde_json::json;

use super::{Family, activation, layer_count, set_windows};
use crate::architecture::{Architecture, Biases, Dimensions, Positions};
use crate::config::Config;
use crate::layout::{Layout, Qkv};
use crate::rotary::{self, Scaling};

pub const LAYOUT: Layout = Layout {
    embedding: "embed_tokens",
    positions: "",
    embedding_norm: "",
    final_norm: "norm",
    output: "lm_head",
    layers: "layers",
    attention_norm: "input_layernorm",
    qkv: Qkv::Separate(["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"]),
    qk_norm: ["self_attn.q_norm", "self_attn.k_norm"],
    attention_output: "self_attn.o_proj",
    after_attention_norm: "",
    mlp_norm: "post_attention_layernorm",
    gate: Some("mlp.gate_proj"),
    up: "mlp.up_proj",
    down: "mlp.down_proj",
    after_mlp_norm: "",
    transposed: false,
    interleaved_rope: false,
    zero_centered_norms: false,
};

pub fn llama(config: &mut Config) -> Result<Family> {
    let mut architecture = rope_architecture(config, None)?;
    architecture.biases =
        Biases { mlp: config.or("mlp_bias", false)?, ..attention_biases(config)? };
    // Vicuna's 16k models state their length here, and leave the other key at Llama's.
    if ["default", "linear"].contains(&&*rotary::kind(rotary::section(config)?.as_ref())?) {
        let extended = config.size(&["max_sequence_length"], Some(1))?;
        architecture.context = architecture.context.max(extended);
    }
    // Llama has no window, so a config that names one is unambiguous only within it.
    architecture.limit_context(config.size(&["sliding_window"], Some(architecture.context))?);
    Ok(Family { architecture, layout: LAYOUT })
}

pub fn mistral(config: &mut Config) -> Result<Family> {
    config.fill(json!({"sliding_window": 4096, "num_key_value_heads": 8, "max_position_embeddings": 131_072}));
    let mut architecture = rope_architecture(config, None)?;
    set_windows(config, &mut architecture, |_| true)?;
    Ok(Family { architecture, layout: LAYOUT })
}

pub fn qwen2(config: &mut Config) -> Result<Family> {
    let mut architecture = qwen(config)?;
    // The biases are there whatever a converter has written.
    config.ignore(&["attention_bias"]);
    architecture.biases.qkv = true;
    Ok(Family { architecture, layout: LAYOUT })
}

pub fn qwen3(config: &mut Config) -> Result<Family> {
    config.fill(json!({"head_dim": 128}));
    let architecture =
        Architecture { qk_norm: true, biases: attention_biases(config)?, ..qwen(config)? };
    Ok(Family { architecture, layout: LAYOUT })
}

fn qwen(config: &mut Config) -> Result<Architecture> {
    config.fill(json!({"sliding_window": 4096, "max_position_embeddings": 32_768}));
    let mut architecture = rope_architecture(config, None)?;
    if config.or("use_sliding_window", false)? {
        let first_local = config.or("max_window_layers", 28)?;
        set_windows(config, &mut architecture, |layer| layer >= first_local)?;
    } else {
        config.ignore(&["sliding_window", "max_window_layers"]);
    }
    Ok(architecture)
}

pub fn phi3(config: &mut Config) -> Result<Family> {
    config.fill(json!({"rms_norm_eps": 1e-5, "max_position_embeddings": 4096, "original_max_position_embeddings": 4096}));
    // Either all of its layers have the window, or none has.
    if let Some(types) = config.get::<Vec<String>>("layer_types")?
        && config.get::<usize>("sliding_window")?.is_some()
        && types.iter().any(|kind| kind != "sliding_attention")
    {
        return Err(config.unsupported("layer_types", json!(types)));
    }
    let mut architecture = rope_architecture(config, Some(1.0))?;
    set_windows(config, &mut architecture, |_| true)?;
    let layout = Layout {
        qkv: Qkv::Stacked("self_attn.qkv_proj"),
        gate: None,
        up: "mlp.gate_up_proj",
        ..LAYOUT
    };
    Ok(Family { architecture, layout })
}

pub fn attention_biases(config: &Config) -> Result<Biases> {
    let present = config.or("attention_bias", false)?;
    Ok(Biases { qkv: present, attention_output: present, mlp: false })
}

/// Reads Llama's architecture without its RoPE, from the keys that its relatives share.
pub fn base_architecture(config: &Config, activation_key: &str) -> Result<Architecture> {
    let hidden_size = config.size(&["hidden_size"], None)?;
    let query = config.size(&["num_attention_heads"], None)?;
    let dimensions = Dimensions {
        vocabulary: config.size(&["vocab_size"], None)?,
        hidden_size,
        intermediate_size: config.size(&["intermediate_size"], None)?,
        heads: Heads {
            query,
            kv: config.size(&["num_key_value_heads"], Some(query))?,
            size: config.size(&["head_dim"], Some(hidden_size / query))?,
        },
        context: config.size(&["max_position_embeddings"], Some(2048))?,
        layers: layer_count(config, &["num_hidden_layers"])?,
    };
    Ok(Architecture {
        norm_epsilon: config.or("rms_norm_eps", 1e-6)?,
        activation: activation(config, activation_key, "silu")?,
        tied_embeddings: config.or("tie_word_embeddings", false)?,
        ..Architecture::like_llama(dimensions)
    })
}

/// Reads Llama's architecture with its RoPE. A family that may rotate only part of each head gives
/// its `default_fraction`.
pub fn rope_architecture(config: &Config, default_fraction: Option<f32>) -> Result<Architecture> {
    const FRACTION: &str = "partial_rotary_factor";
    let mut architecture = base_architecture(config, "hidden_act")?;
    let section = rotary::section(config)?;
    let stated =
        section.as_ref().map(|section| section.get::<f32>(FRACTION)).transpose()?.flatten();
    let fraction = match (stated.or(config.get(FRACTION)?), default_fraction) {
        (None, default) => default.unwrap_or(1.0),
        (Some(1.0), _) => 1.0,
        (Some(stated @ 0.0..1.0), Some(_)) => stated,
        (Some(stated), _) => return Err(config.unsupported(FRACTION, stated)),
    };
    let scaling = Scaling {
        base: rotary::base(config)?,
        rotary_dim: (architecture.heads.size as f32 * fraction) as usize,
        context: architecture.context,
        original_context: config.get("original_max_position_embeddings")?,
    };
    let (rotary, context) = scaling.apply_as_transformers(section.as_ref())?;
    (architecture.positions, architecture.context) = (Positions::Rotary(vec![rotary]), context);
    Ok(architecture)
}
