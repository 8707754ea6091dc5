//! Llama, and the families that differ from it in a few switches.

use anyhow::Result;
use corvid_kernels::Heads;
use serde_json::json;

use super::names::{self, LAYOUT};
use super::{Family, activation, layer_count, set_windows};
use crate::architecture::{Architecture, Biases, Dimensions, Part, Positions};
use crate::config::Config;
use crate::layout::{Layout, Names};
use crate::rotary::{self, Scaling};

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

/// Reads Llama with some layers that do not rotate.
pub fn smollm3(config: &mut Config) -> Result<Family> {
    config.fill(json!({"num_key_value_heads": 4, "max_position_embeddings": 32_768, "tie_word_embeddings": true}));
    rotary::fill_base(config, 2e6)?;
    let mut architecture = rope_architecture(config, None)?;
    architecture.biases =
        Biases { mlp: config.or("mlp_bias", false)?, ..attention_biases(config)? };

    // Despite its name, this list has a 1 for each layer that rotates.
    let (count, period) =
        (architecture.layers.len(), config.size(&["no_rope_layer_interval"], Some(4))?);
    let rotates =
        config.or("no_rope_layers", Vec::from_iter((1..=count).map(|layer| layer % period)))?;
    if rotates.len() < count {
        return Err(config.unsupported("no_rope_layers", "too few entries"));
    }
    for (index, attention) in architecture.attentions_mut() {
        attention.rotary.take_if(|_| rotates[index] == 0);
    }
    let has_windows = config.or("use_sliding_window", false)?;
    set_windows(config, &mut architecture, |layer| has_windows && rotates[layer] == 0)?;
    config.ignore(&["max_window_layers"]);
    Ok(Family { architecture, layout: LAYOUT })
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
    let parts = |part| -> Names {
        match part {
            Part::Query | Part::Key | Part::Value => &["self_attn.qkv_proj.weight"],
            Part::Gate | Part::Up => &["mlp.gate_up_proj.weight"],
            other => names::usual(other),
        }
    };
    Ok(Family { architecture, layout: Layout { parts, ..LAYOUT } })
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
        rotary_dim: (architecture.first_attention().heads.size as f32 * fraction) as usize,
        context: architecture.context,
        original_context: config.get("original_max_position_embeddings")?,
    };
    let (rotary, context) = scaling.apply_as_transformers(section.as_ref())?;
    (architecture.positions, architecture.context) = (Positions::Rotary(vec![rotary]), context);
    Ok(architecture)
}
