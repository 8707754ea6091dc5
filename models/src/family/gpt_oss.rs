//! gpt-oss: attention sinks, biases everywhere, and experts with a clamped gate.

use anyhow::Result;
use corvid_kernels::Activation;
use serde_json::json;

use super::names::{self, LAYOUT};
use super::{Family, experts, llama, set_windows};
use crate::architecture::{Biases, Part};
use crate::config::Config;
use crate::layout::{Layout, Names};
use crate::rotary;

pub fn gpt_oss(config: &mut Config) -> Result<Family> {
    config.fill(json!({
        "head_dim": 64, "num_key_value_heads": 8, "sliding_window": 128, "rms_norm_eps": 1e-5,
        "max_position_embeddings": 131_072, "attention_bias": true, "num_experts_per_tok": 4,
    }));
    let yarn = json!({"rope_type": "yarn", "factor": 32.0, "truncate": false, "original_max_position_embeddings": 4096});
    rotary::fill_section(config, yarn)?;
    rotary::fill_base(config, 150_000.0)?;
    // This repeats 'num_experts_per_tok' for its makers' own code.
    config.ignore(&["experts_per_token"]);

    let mut architecture = llama::rope_architecture(config, None)?;
    architecture.biases = Biases { mlp: true, ..llama::attention_biases(config)? };
    architecture.activation = Activation::ClampedSwiglu {
        alpha: config.positive("swiglu_alpha")?.unwrap_or(1.702),
        limit: config.positive("swiglu_limit")?.unwrap_or(7.0),
    };
    set_windows(config, &mut architecture, |layer| layer % 2 == 0)?;
    architecture.set_attention(|attention| attention.sinks = true);
    architecture.set_experts(experts(config, 128, "intermediate_size")?);
    Ok(Family { architecture, layout: Layout { parts, interleaved_experts: true, ..LAYOUT } })
}

fn parts(part: Part) -> Names {
    match part {
        Part::Router => &["mlp.router.weight"],
        Part::ExpertGate | Part::ExpertUp => &["mlp.experts.gate_up_proj"],
        Part::ExpertDown => &["mlp.experts.down_proj"],
        other => names::usual(other),
    }
}
