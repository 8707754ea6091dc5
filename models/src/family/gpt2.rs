//! GPT-2 and BLOOM: layer norms, biases everywhere, and an MLP without a gate.

use anyhow::Result;
use corvid_kernels::Heads;

use super::{Family, activation, layer_count, names};
use crate::architecture::{Architecture, Dimensions, Part, Positions};
use crate::config::Config;
use crate::layout::Layout;

pub fn gpt2(config: &mut Config) -> Result<Family> {
    let context = config.size(&["n_positions", "max_position_embeddings"], Some(1024))?;
    let architecture = Architecture {
        activation: activation(config, "activation_function", "gelu_new")?,
        ..base_architecture(config, context, config.get("n_inner")?)?
    };
    let layout = Layout {
        embedding: "wte",
        positions: "wpe",
        final_norm: "ln_f",
        layers: "h",
        parts: |part| match part {
            Part::MixerNorm => &["ln_1.weight"],
            Part::Query | Part::Key | Part::Value => &["attn.c_attn.weight"],
            Part::AttentionOutput => &["attn.c_proj.weight"],
            Part::MlpNorm => &["ln_2.weight"],
            Part::Up => &["mlp.c_fc.weight"],
            Part::Down => &["mlp.c_proj.weight"],
            _ => &[],
        },
        transposed: true,
        ..names::LAYOUT
    };
    Ok(Family { architecture, layout })
}

pub fn bloom(config: &mut Config) -> Result<Family> {
    let context = config.size(&["seq_length"], Some(2048))?;
    let architecture = Architecture {
        positions: Positions::Alibi,
        embedding_norm: true,
        ..base_architecture(config, context, None)?
    };
    let layout = Layout {
        embedding: "word_embeddings",
        embedding_norm: "word_embeddings_layernorm",
        final_norm: "ln_f",
        layers: "h",
        parts: |part| match part {
            Part::Query | Part::Key | Part::Value => &["self_attention.query_key_value.weight"],
            Part::AttentionOutput => &["self_attention.dense.weight"],
            Part::Up => &["mlp.dense_h_to_4h.weight"],
            Part::Down => &["mlp.dense_4h_to_h.weight"],
            other => names::usual(other),
        },
        fused_by_head: true,
        ..names::LAYOUT
    };
    Ok(Family { architecture, layout })
}

fn base_architecture(
    config: &Config,
    context: usize,
    intermediate_size: Option<u32>,
) -> Result<Architecture> {
    let hidden_size = config.size(&["n_embd", "n_embed", "hidden_size"], None)?;
    let heads = config.size(&["n_head", "num_attention_heads"], None)?;
    let dimensions = Dimensions {
        vocabulary: config.size(&["vocab_size"], None)?,
        hidden_size,
        intermediate_size: intermediate_size.map_or(4 * hidden_size, |size| size as usize),
        heads: Heads { query: heads, kv: heads, size: hidden_size / heads },
        context,
        layers: layer_count(config, &["n_layer", "num_hidden_layers"])?,
    };
    Ok(Architecture {
        norm_epsilon: config.or("layer_norm_epsilon", 1e-5)?,
        tied_embeddings: config.or("tie_word_embeddings", true)?,
        ..Architecture::like_gpt2(dimensions)
    })
}
