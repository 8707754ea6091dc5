//! Gemma 2, and the text network of Gemma 3.

use anyhow::Result;
use corvid_kernels::Rotary;
use serde_json::{Map, Value, json};

use super::{Family, llama, set_windows, unread};
use crate::architecture::{Architecture, Positions};
use crate::config::Config;
use crate::layout::Layout;
use crate::rotary::{self, Scaling};

const LAYOUT: Layout = Layout {
    after_attention_norm: "post_attention_layernorm",
    mlp_norm: "pre_feedforward_layernorm",
    after_mlp_norm: "post_feedforward_layernorm",
    zero_centered_norms: true,
    ..llama::LAYOUT
};

pub fn gemma2(config: &mut Config) -> Result<Family> {
    config.fill(json!({
        "max_position_embeddings": 8192, "attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0,
        "vocab_size": 256_000,
    }));
    let mut architecture = base_architecture(config)?;
    architecture.attention_soft_cap = config.positive("attn_logit_softcapping")?;
    set_windows(config, &mut architecture, |layer| layer % 2 == 0)?;
    let scaling = Scaling {
        original_context: config.get("original_max_position_embeddings")?,
        ..Scaling::whole_heads(rotary::base(config)?, &architecture)
    };
    let (rotary, context) = scaling.apply_as_transformers(rotary::section(config)?.as_ref())?;
    architecture.limit_context(context);
    architecture.positions = Positions::Rotary(vec![rotary]);
    Ok(Family { architecture, layout: LAYOUT })
}

/// Reads a config that may also describe a vision network, which is never loaded.
pub fn gemma3(config: &mut Config) -> Result<Family> {
    let Some(mut text) = config.section("text_config")? else { return gemma3_text(config) };
    let mut family = gemma3_text(&mut text)?;
    unread::account_for(&text)?;
    family.architecture.tied_embeddings |= config.or("tie_word_embeddings", true)?;
    if family.architecture.logit_soft_cap.is_some() {
        text.note(
            "sets 'final_logit_softcapping', which is applied, though transformers ignores it here",
        );
    }
    Ok(family)
}

pub fn gemma3_text(config: &mut Config) -> Result<Family> {
    config.fill(json!({"max_position_embeddings": 131_072, "vocab_size": 262_208}));
    let mut architecture = Architecture { qk_norm: true, ..base_architecture(config)? };
    let period = config.size(&["sliding_window_pattern", "_sliding_window_pattern"], Some(6))?;
    set_windows(config, &mut architecture, |layer| (layer + 1) % period != 0)?;

    // Local layers have a base of their own, and the old spelling's scaling is not for them.
    let by_layer_type = config.section("rope_parameters")?;
    let section = |name| by_layer_type.as_ref().map_or(Ok(None), |sections| sections.section(name));
    let (global, local) =
        (global_scaling(config, section("full_attention")?)?, section("sliding_attention")?);
    if let Some((key, value)) = by_layer_type.as_ref().and_then(|sections| sections.unread().pop())
    {
        return Err(config.unsupported(&format!("rope_parameters.{key}"), value));
    }
    let rotaries = [
        rotary(&mut architecture, config.or("rope_theta", 1e6)?, global)?,
        rotary(&mut architecture, config.or("rope_local_base_freq", 1e4)?, local)?,
    ];
    architecture.set_global_and_local_rope(rotaries);
    Ok(Family { architecture, layout: LAYOUT })
}

/// Lays the old spelling's scaling over the new one's, as transformers does.
fn global_scaling(config: &Config, new: Option<Config>) -> Result<Option<Config>> {
    let Some(old) = config.section("rope_scaling")? else { return Ok(new) };
    let kind = rotary::kind(Some(&old))?;
    if !old.has("rope_type") {
        old.note("lacks 'rope_type'; its scaling is applied, though transformers 5 ignores it");
    }
    let Some(mut merged) = new else { return Ok(Some(old)) };
    for (key, value) in config.require::<Map<String, Value>>("rope_scaling")? {
        merged.set(&key, value);
    }
    merged.set("rope_type", json!(kind));
    config.findings().mark("rope_scaling over rope_parameters");
    Ok(Some(merged))
}

/// Returns a RoPE over whole heads, and keeps the context within which it holds.
fn rotary(architecture: &mut Architecture, base: f32, section: Option<Config>) -> Result<Rotary> {
    let scaling = Scaling::whole_heads(base, architecture);
    let (rotary, context) = scaling.apply_as_transformers(section.as_ref())?;
    architecture.limit_context(context);
    Ok(rotary)
}

fn base_architecture(config: &mut Config) -> Result<Architecture> {
    config.fill(json!({
        "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26, "head_dim": 256,
        "num_attention_heads": 8, "num_key_value_heads": 4, "query_pre_attn_scalar": 256,
        "sliding_window": 4096, "tie_word_embeddings": true,
    }));
    if config.get::<String>("hidden_activation")?.is_none() {
        config.set("hidden_activation", json!("gelu_pytorch_tanh"));
    }
    // The first configs name an activation here that transformers has never used.
    config.ignore(&["hidden_act"]);
    let base = llama::base_architecture(config, "hidden_activation")?;
    let scalar = config.positive("query_pre_attn_scalar")?.unwrap_or(base.heads.size as f32);
    Ok(Architecture {
        biases: llama::attention_biases(config)?,
        embedding_scale: (base.hidden_size as f32).sqrt(),
        post_norms: true,
        attention_scale: scalar.sqrt().recip(),
        logit_soft_cap: config.positive("final_logit_softcapping")?,
        ..base
    })
}
