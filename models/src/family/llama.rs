//! Llama, and the families that differ from it in a few switches.

use anyhow::Result;
use corvid_kernels::{Heads, NormKind};

use super::{Family, activation, layer_count};
use crate::architecture::{Architecture, Biases, LayerShape, Positions};
use crate::config::Config;
use crate::layout::{Layout, Qkv};
use crate::rotary;

pub const LAYOUT: Layout = Layout {
    embedding: "embed_tokens",
    positions: "",
    embedding_norm: "",
    final_norm: "norm",
    output: "lm_head",
    layers: "layers",
    attention_norm: "input_layernorm",
    qkv: Qkv::Separate(["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"]),
    head_norms: ["self_attn.q_norm", "self_attn.k_norm"],
    attention_output: "self_attn.o_proj",
    after_attention_norm: "",
    mlp_norm: "post_attention_layernorm",
    gate: Some("mlp.gate_proj"),
    up: "mlp.up_proj",
    down: "mlp.down_proj",
    after_mlp_norm: "",
    transposed: false,
    rotates_neighbours: false,
    norms_less_one: false,
};

pub fn llama(config: &Config) -> Result<Family> {
    let mut architecture = network(config)?;
    architecture.positions = Positions::Rotary(vec![rotation(config, &architecture, None)?]);
    let attention_bias = config.or("attention_bias", false)?;
    architecture.biases = Biases {
        qkv: attention_bias,
        attention_output: attention_bias,
        mlp: config.or("mlp_bias", false)?,
    };
    // Llama has no window, so a config that names one is only unambiguous within it.
    architecture.context =
        config.size(&["sliding_window"], Some(architecture.context))?.min(architecture.context);
    Ok(Family { architecture, layout: LAYOUT })
}

/// Llama's network without its positions, from the keys that its relatives share.
pub fn network(config: &Config) -> Result<Architecture> {
    let width = config.size(&["hidden_size"], None)?;
    let query = config.size(&["num_attention_heads"], None)?;
    let heads = Heads {
        query,
        kv: config.size(&["num_key_value_heads"], Some(query))?,
        size: config.size(&["head_dim"], Some(width / query))?,
    };
    Ok(Architecture {
        family: String::new(),
        vocabulary: config.size(&["vocab_size"], None)?,
        width,
        mlp_width: config.size(&["intermediate_size"], None)?,
        heads,
        context: config.size(&["max_position_embeddings", "max_sequence_length"], Some(2048))?,
        layers: vec![LayerShape::default(); layer_count(config, &["num_hidden_layers"])?],
        positions: Positions::Rotary(Vec::new()),
        norm: NormKind::Rms,
        epsilon: config.or("rms_norm_eps", 1e-6)?,
        activation: activation(config, "hidden_act", "silu")?,
        gated: true,
        biases: Biases::default(),
        tied: config.or("tie_word_embeddings", false)?,
        embedding_scale: 1.0,
        embedding_norm: false,
        head_norms: false,
        output_norms: false,
        attention_scale: (heads.size as f32).sqrt().recip(),
        attention_cap: None,
        logit_cap: None,
    })
}

/// A family that may rotate only part of each head gives its usual `share`.
pub fn rotation(
    config: &Config,
    architecture: &Architecture,
    share: Option<f32>,
) -> Result<corvid_kernels::Rotary> {
    const SHARE: &str = "partial_rotary_factor";
    let section = rotary::section(config)?;
    let stated = section.as_ref().map(|section| section.get::<f32>(SHARE)).transpose()?.flatten();
    let share = match (stated.or(config.get(SHARE)?), share) {
        (None, usual) => usual.unwrap_or(1.0),
        (Some(stated), usual)
            if stated == 1.0 || (usual.is_some() && (0.0..1.0).contains(&stated)) =>
        {
            stated
        }
        (Some(stated), _) => return Err(config.unsupported(SHARE, stated)),
    };
    let size = (architecture.heads.size as f32 * share) as usize;
    rotary::scaled(section.as_ref(), rotary::base(config)?, size, architecture.context)
}
