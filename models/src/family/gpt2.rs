//! GPT-2 and BLOOM: layer norms, biases everywhere, and an MLP without a gate.

use anyhow::Result;
use corvid_kernels::Heads;

use super::{Family, activation, layer_count, llama};
use crate::architecture::{Architecture, Dimensions, Positions};
use crate::config::Config;
use crate::layout::{Layout, Qkv};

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
        attention_norm: "ln_1",
        qkv: Qkv::Stacked("attn.c_attn"),
        attention_output: "attn.c_proj",
        mlp_norm: "ln_2",
        up: "mlp.c_fc",
        down: "mlp.c_proj",
        transposed: true,
        ..llama::LAYOUT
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
        qkv: Qkv::ByHead("self_attention.query_key_value"),
        attention_output: "self_attention.dense",
        up: "mlp.dense_h_to_4h",
        down: "mlp.dense_4h_to_h",
        ..llama::LAYOUT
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
