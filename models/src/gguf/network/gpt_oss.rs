//! gpt-oss: attention sinks, biases everywhere, and experts with a clamped gate.

use anyhow::Result;
use corvid_kernels::Activation;
use serde_json::json;

use super::Source;
use super::names::{self, LAYOUT};
use super::rope::Rope;
use super::source::{EXPERT_WIDTH, WINDOW};
use crate::family::Family;
use crate::layout::Layout;

pub fn gpt_oss(source: &mut Source) -> Result<Family> {
    let mut architecture = source.like_llama()?;
    architecture.biases.mlp = true;
    architecture.activation = Activation::ClampedSwiglu { alpha: 1.702, limit: 7.0 };
    architecture.set_attention(|attention| attention.sinks = true);
    architecture.set_experts(source.experts(source.size_in_all_layers(EXPERT_WIDTH, None)?)?);
    source.set_windows(&mut architecture, source.config.require(WINDOW)?, 2)?;

    let mut rope = Rope::read(source, &architecture)?;
    if rope.is_yarn() {
        rope.tune_yarn(json!({"truncate": truncates_ramp(source)?}));
    }
    rope.set_scaled_alike(source, &mut architecture)?;
    Ok(Family { architecture, layout: Layout { parts: names::with_post_attention_norm, ..LAYOUT } })
}

/// llama.cpp rounds the ends of YaRN's ramp to whole pairs, and gpt-oss was trained without that.
fn truncates_ramp(source: &Source) -> Result<bool> {
    const KEY: &str = "rope.scaling.yarn_truncate";
    let stated = source.config.get(KEY)?;
    match stated {
        Some(true) => {}
        Some(false) => source.note(format!(
            "sets '{KEY}' to false, which is applied, as in transformers, though llama.cpp passes over it"
        )),
        None => source.note(format!(
            "lacks '{KEY}', so YaRN's ramp is rounded, as in llama.cpp, though the published gpt-oss leaves it unrounded"
        )),
    }
    Ok(stated.unwrap_or(true))
}
