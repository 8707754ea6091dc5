//! Mistral, Mixtral, and Ministral 3 alone or inside its vision network.

use anyhow::Result;
use corvid_kernels::QueryScaling;
use serde_json::json;

use super::names::{self, LAYOUT};
use super::{Family, experts, llama, set_windows, text_network};
use crate::architecture::Part;
use crate::config::Config;
use crate::layout::{Layout, Names};
use crate::rotary;

pub fn mistral(config: &mut Config) -> Result<Family> {
    config.fill(json!({"sliding_window": 4096, "num_key_value_heads": 8, "max_position_embeddings": 131_072}));
    let mut architecture = llama::rope_architecture(config, None)?;
    set_windows(config, &mut architecture, |_| true)?;
    Ok(Family { architecture, layout: LAYOUT })
}

pub fn mixtral(config: &mut Config) -> Result<Family> {
    config.fill(json!({"sliding_window": null, "rms_norm_eps": 1e-5, "num_experts_per_tok": 2}));
    rotary::fill_base(config, 1e6)?;
    let mut architecture = mistral(config)?.architecture;
    architecture.set_experts(experts(config, 8, "intermediate_size")?);
    Ok(Family { architecture, layout: Layout { parts: mixtral_names, ..LAYOUT } })
}

pub fn ministral3(config: &mut Config) -> Result<Family> {
    config.fill(json!({
        "sliding_window": null, "rms_norm_eps": 1e-5, "head_dim": 128, "max_position_embeddings": 262_144,
    }));
    let yarn = json!({
        "rope_type": "yarn", "rope_theta": 1e6, "factor": 16.0, "original_max_position_embeddings": 16_384,
        "mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.1,
    });
    rotary::fill_section(config, yarn)?;
    let query_scaling = match rotary::section(config)? {
        Some(section) if section.has("llama_4_scaling_beta") => Some(QueryScaling {
            beta: section.require("llama_4_scaling_beta")?,
            period: section.size(&["original_max_position_embeddings"], None)? as u32,
        }),
        _ => None,
    };
    rotary::remove_keys(config, &["llama_4_scaling_beta", "max_position_embeddings"])?;
    let mut family = mistral(config)?;
    family.architecture.set_attention(|attention| attention.query_scaling = query_scaling);
    Ok(family)
}

pub fn mistral3(config: &mut Config) -> Result<Family> {
    config.ignore(&["projector_hidden_act", "vision_feature_layer", "multimodal_projector_bias"]);
    text_network(config, |text| {
        text.fill(json!({"tie_word_embeddings": true}));
        match text.or("model_type", "mistral".to_owned())?.as_str() {
            "mistral" => mistral(text),
            "ministral3" => ministral3(text),
            other => Err(text.unsupported("model_type", other)),
        }
    })
}

fn mixtral_names(part: Part) -> Names {
    match part {
        Part::Router => &["block_sparse_moe.gate.weight", "mlp.gate.weight"],
        Part::ExpertGate => &[
            "block_sparse_moe.experts.*.w1.weight",
            "mlp.experts.gate_up_proj",
            "block_sparse_moe.switch_mlp.gate_proj.weight",
        ],
        Part::ExpertUp => &[
            "block_sparse_moe.experts.*.w3.weight",
            "mlp.experts.gate_up_proj",
            "block_sparse_moe.switch_mlp.up_proj.weight",
        ],
        Part::ExpertDown => &[
            "block_sparse_moe.experts.*.w2.weight",
            "mlp.experts.down_proj",
            "block_sparse_moe.switch_mlp.down_proj.weight",
        ],
        other => names::usual(other),
    }
}
