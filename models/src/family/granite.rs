//! Granite, dense and with experts: Llama with four constant factors.

use anyhow::Result;
use serde_json::json;

use super::names::{self, LAYOUT};
use super::{Family, experts, llama};
use crate::architecture::{Architecture, Biases, Part};
use crate::config::Config;
use crate::layout::{Layout, Names};

pub fn granite(config: &mut Config) -> Result<Family> {
    let mut architecture = base_architecture(config)?;
    architecture.biases = Biases { mlp: config.or("mlp_bias", false)?, ..architecture.biases };
    Ok(Family { architecture, layout: LAYOUT })
}

pub fn granite_moe(config: &mut Config) -> Result<Family> {
    config.fill(json!({"num_experts_per_tok": 2}));
    let mut architecture = base_architecture(config)?;
    architecture.set_experts(experts(config, 8, "intermediate_size")?);
    Ok(Family { architecture, layout: Layout { parts: moe_names, ..LAYOUT } })
}

fn base_architecture(config: &Config) -> Result<Architecture> {
    let factor = |key| anyhow::Ok(config.positive(key)?.unwrap_or(1.0));
    let mut architecture = Architecture {
        biases: llama::attention_biases(config)?,
        embedding_scale: factor("embedding_multiplier")?,
        residual_scale: factor("residual_multiplier")?,
        logit_scale: factor("logits_scaling")?.recip(),
        ..llama::rope_architecture(config, None)?
    };
    let scale = factor("attention_multiplier")?;
    architecture.set_attention(|attention| attention.scale = scale);
    Ok(architecture)
}

fn moe_names(part: Part) -> Names {
    match part {
        Part::Router => &["block_sparse_moe.router.layer.weight", "block_sparse_moe.router.weight"],
        Part::ExpertGate | Part::ExpertUp => {
            &["block_sparse_moe.input_linear.weight", "block_sparse_moe.experts.gate_up_proj"]
        }
        Part::ExpertDown => {
            &["block_sparse_moe.output_linear.weight", "block_sparse_moe.experts.down_proj"]
        }
        other => names::usual(other),
    }
}
