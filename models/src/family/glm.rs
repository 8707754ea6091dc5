//! GLM-4 as transformers names it, and as its makers' code names it along with ChatGLM 2 and 3.

use anyhow::Result;
use corvid_kernels::Heads;
use serde_json::json;

use super::{Family, layer_count, llama, names};
use crate::architecture::{Architecture, Biases, Dimensions, Norms, Part, Positions};
use crate::config::Config;
use crate::error::unsupported;
use crate::layout::Layout;
use crate::rotary;

const LAYOUT: Layout = Layout {
    parts: |part| match part {
        Part::AfterMixerNorm => &["post_self_attn_layernorm.weight"],
        Part::Gate | Part::Up => &["mlp.gate_up_proj.weight"],
        Part::AfterMlpNorm => &["post_mlp_layernorm.weight"],
        other => names::usual(other),
    },
    interleaved_rope: true,
    ..names::LAYOUT
};

pub fn glm(config: &mut Config) -> Result<Family> {
    config.fill(json!({
        "head_dim": 128, "num_key_value_heads": 2, "rms_norm_eps": 1.5625e-7, "max_position_embeddings": 131_072,
    }));
    let mut architecture = llama::rope_architecture(config, Some(0.5))?;
    architecture.biases.qkv = config.or("attention_bias", true)?;
    Ok(Family { architecture, layout: LAYOUT })
}

/// Reads the 2025 models, which add two norms to each layer.
pub fn glm4(config: &mut Config) -> Result<Family> {
    let mut family = glm(config)?;
    family.architecture.set_norms(Norms::Both);
    Ok(family)
}

pub fn chatglm(config: &mut Config) -> Result<Family> {
    if config.has("position_encoding_2d") || config.has("inner_hidden_size") {
        return Err(unsupported(format!(
            "{} describes the first chatglm-6b, with two-dimensional positions",
            config.origin()
        )));
    }
    config.ignore(&["num_hidden_layers"]);
    let query = config.size(&["num_attention_heads"], None)?;
    let grouped = config.or("multi_query_attention", false)?;
    let kv = if grouped { config.size(&["multi_query_group_num"], Some(1))? } else { query };
    let heads = Heads { query, kv, size: config.size(&["kv_channels"], Some(128))? };
    let dimensions = Dimensions {
        vocabulary: config.size(&["padded_vocab_size"], None)?,
        hidden_size: config.size(&["hidden_size"], None)?,
        intermediate_size: config.size(&["ffn_hidden_size"], None)?,
        heads,
        context: config.size(&["seq_length"], Some(2048))?,
        layers: layer_count(config, &["num_layers"])?,
    };

    // The ratio raises the base, except in ChatGLM 2, where it divides the position.
    let ratio = config.positive("rope_ratio")?.unwrap_or(1.0);
    let rotary = if config.or("_name_or_path", String::new())?.contains("chatglm2") {
        rotary::divided(rotary::unscaled(10_000.0, heads.size / 2), std::iter::repeat(ratio))
    } else {
        rotary::unscaled(10_000.0 * ratio, heads.size / 2)
    };
    let biased = config.or("add_bias_linear", false)?;
    let architecture = Architecture {
        positions: Positions::Rotary(vec![rotary]),
        norm_epsilon: config.or("layernorm_epsilon", 1e-5)?,
        biases: Biases {
            qkv: biased || config.or("add_qkv_bias", false)?,
            attention_output: biased,
            mlp: biased,
        },
        ..Architecture::like_llama(dimensions)
    };
    let layout = Layout {
        embedding: "embedding.word_embeddings",
        final_norm: "encoder.final_layernorm",
        output: "output_layer",
        layers: "encoder.layers",
        parts: |part| match part {
            Part::Query | Part::Key | Part::Value => &["self_attention.query_key_value.weight"],
            Part::AttentionOutput => &["self_attention.dense.weight"],
            Part::Gate | Part::Up => &["mlp.dense_h_to_4h.weight"],
            Part::Down => &["mlp.dense_4h_to_h.weight"],
            other => (LAYOUT.parts)(other),
        },
        fused_by_head: !grouped,
        ..LAYOUT
    };
    Ok(Family { architecture, layout })
}
