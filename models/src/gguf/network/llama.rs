//! Llama, and the architectures that differ from it in a few switches.

use anyhow::Result;
use corvid_kernels::QueryScaling;
use serde_json::{Value, json};

use super::Source;
use super::names::LAYOUT;
use super::rope::{ORIGINAL_CONTEXT, Rope, with_rope};
use super::source::{MLP_WIDTH, WINDOW};
use crate::architecture::{Architecture, Norms};
use crate::family::Family;
use crate::layout::Layout;

const INTERLEAVED: Layout = Layout { interleaved_rope: true, ..LAYOUT };

/// Reads Mistral and Mixtral too.
pub fn llama(source: &mut Source) -> Result<Family> {
    with_yarn(source, json!({}))
}

fn with_yarn(source: &mut Source, yarn: Value) -> Result<Family> {
    let mut architecture = source.like_llama()?;
    let mut rope = Rope::read(source, &architecture)?;
    rope.tune_yarn(yarn);
    rope.set(&mut architecture, None)?;
    rope.take_factors(source, &mut architecture);
    if source.config.or("expert_count", 0)? > 0 {
        architecture.set_experts(source.experts(source.size_in_all_layers(MLP_WIDTH, None)?)?);
    }
    Ok(Family { architecture, layout: INTERLEAVED })
}

pub fn mistral3(source: &mut Source) -> Result<Family> {
    let setting = |key, usual: f32| source.config.or(&format!("rope.scaling.yarn_{key}"), usual);
    let yarn = json!({
        "beta_fast": setting("beta_fast", 32.0)?, "beta_slow": setting("beta_slow", 1.0)?,
        "mscale": 1.0, "mscale_all_dim": setting("log_multiplier", 0.0)?,
    });
    let mut family = with_yarn(source, yarn)?;
    if let Some(beta) = source.unless_zero("attention.temperature_scale")? {
        let period = source.config.size(&[ORIGINAL_CONTEXT], Some(family.architecture.context))?;
        let scaling = Some(QueryScaling { beta, period: period as u32 });
        family.architecture.set_attention(|attention| attention.query_scaling = scaling);
    }
    Ok(family)
}

pub fn granite(source: &mut Source) -> Result<Family> {
    let mut family = granite_moe(source)?;
    // This is how the format says that a Granite does not rotate.
    if !source.config.or("rope.scaling.finetuned", true)? {
        family.architecture.set_attention(|attention| attention.rotary = None);
    }
    Ok(family)
}

pub fn granite_moe(source: &mut Source) -> Result<Family> {
    // Only images use the mapping. Granite 4 states the others even where it has no Mamba layer.
    source.config.ignore(&["deepstack_mapping", "ssm.conv_kernel", "ssm.group_count"]);
    source.config.ignore(&["ssm.inner_size", "ssm.state_size", "ssm.time_step_rank"]);
    let Family { mut architecture, layout } = llama(source)?;
    let divisor = source.config.positive("logit_scale")?;
    architecture.logit_scale = divisor.ok_or_else(|| source.lacks("logit_scale"))?.recip();
    architecture.embedding_scale = source.unless_zero("embedding_scale")?.unwrap_or(1.0);
    architecture.residual_scale = source.unless_zero("residual_scale")?.unwrap_or(1.0);
    if let Some(scale) = source.unless_zero("attention.scale")? {
        architecture.set_attention(|attention| attention.scale = scale);
    }
    Ok(Family { architecture, layout })
}

pub fn smollm3(source: &mut Source) -> Result<Family> {
    const PATTERN: &str = "attention.rope_pattern";
    let mut architecture = with_rope(source, source.like_llama()?)?;
    let usual = Vec::from_iter((1..=architecture.layers.len()).map(|layer| layer % 4 != 0));
    let rotates = source.flags_by_layer(PATTERN)?.unwrap_or(usual.clone());
    if rotates != usual {
        source.note(format!(
            "sets '{PATTERN}', which is applied, though llama.cpp leaves RoPE out of every fourth layer whatever it says"
        ));
    }
    for (index, attention) in architecture.attentions_mut() {
        attention.rotary.take_if(|_| !rotates[index]);
    }
    Ok(Family { architecture, layout: INTERLEAVED })
}

pub fn phi3(source: &mut Source) -> Result<Family> {
    let mut architecture = source.like_llama()?;
    let (rope, size) = (Rope::read(source, &architecture)?, source.config.or(WINDOW, 0u32)?);
    let context = rope.scaling.original_context.unwrap_or(architecture.context);
    if (1..context).contains(&(size as usize)) {
        source.note(format!(
            "sets a sliding window of {size} tokens, which is applied, though llama.cpp has Phi-3's switched off"
        ));
    }
    architecture.set_attention(|attention| attention.sliding_window = (size > 0).then_some(size));
    rope.set(&mut architecture, None)?;
    rope.take_long_rope_factors(source, &mut architecture);
    Ok(Family { architecture, layout: LAYOUT })
}

pub fn chatglm(source: &mut Source) -> Result<Family> {
    let architecture = with_real_context(source.like_llama()?, 8192);
    Ok(Family { architecture: with_rope(source, architecture)?, layout: INTERLEAVED })
}

pub fn glm4(source: &mut Source) -> Result<Family> {
    let mut architecture = with_rope(source, source.like_llama()?)?;
    architecture.set_norms(Norms::Both);
    Ok(Family { architecture, layout: INTERLEAVED })
}

/// For some families, the converter writes the hidden size where it finds no context length.
pub fn with_real_context(architecture: Architecture, context: usize) -> Architecture {
    let is_stand_in = architecture.context == architecture.hidden_size;
    if is_stand_in { Architecture { context, ..architecture } } else { architecture }
}
