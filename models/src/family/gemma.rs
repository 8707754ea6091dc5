//! Gemma 2, and the text network of Gemma 3.

use anyhow::Result;
use serde_json::json;

use super::{Family, llama, names, set_windows, text_network};
use crate::architecture::{Architecture, NormSpan, Norms, Part, Positions};
use crate::config::Config;
use crate::layout::Layout;
use crate::rotary::{self, Scaling};

pub const LAYOUT: Layout = Layout {
    parts: |part| match part {
        Part::MlpNorm => &["pre_feedforward_layernorm.weight"],
        other => names::usual(other),
    },
    zero_centered_norms: true,
    ..names::LAYOUT
};

pub fn gemma2(config: &mut Config) -> Result<Family> {
    config.fill(json!({
        "max_position_embeddings": 8192, "attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0,
        "vocab_size": 256_000,
    }));
    let mut architecture = base_architecture(config)?;
    let (scale, cap) =
        (attention_scale(config, &architecture)?, config.positive("attn_logit_softcapping")?);
    architecture.set_attention(|attention| (attention.scale, attention.soft_cap) = (scale, cap));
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

pub fn gemma3(config: &mut Config) -> Result<Family> {
    config.fill(json!({"tie_word_embeddings": true}));
    let family = text_network(config, gemma3_text)?;
    if let (Some(text), Some(_)) =
        (config.section("text_config")?, family.architecture.logit_soft_cap)
    {
        text.note(
            "sets 'final_logit_softcapping', which is applied, though transformers ignores it here",
        );
    }
    Ok(family)
}

pub fn gemma3_text(config: &mut Config) -> Result<Family> {
    config.fill(json!({"max_position_embeddings": 131_072, "vocab_size": 262_208}));
    let mut architecture = base_architecture(config)?;
    let scale = attention_scale(config, &architecture)?;
    architecture.set_attention(|own| (own.scale, own.qk_norm) = (scale, Some(NormSpan::EachHead)));
    let period = config.size(&["sliding_window_pattern", "_sliding_window_pattern"], Some(6))?;
    set_windows(config, &mut architecture, |layer| (layer + 1) % period != 0)?;

    let bases = [config.or("rope_theta", 1e6)?, config.or("rope_local_base_freq", 1e4)?];
    let scalings = bases.map(|base| Scaling::whole_heads(base, &architecture));
    rotary::set_global_and_local(&mut architecture, scalings, rotary::by_layer_type(config)?)?;
    Ok(Family { architecture, layout: LAYOUT })
}

fn attention_scale(config: &mut Config, architecture: &Architecture) -> Result<f32> {
    config.fill(json!({"query_pre_attn_scalar": 256}));
    let size = architecture.first_attention().heads.size as f32;
    Ok(config.positive("query_pre_attn_scalar")?.unwrap_or(size).sqrt().recip())
}

pub fn base_architecture(config: &mut Config) -> Result<Architecture> {
    config.fill(json!({
        "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26, "head_dim": 256,
        "num_attention_heads": 8, "num_key_value_heads": 4,
        "sliding_window": 4096, "tie_word_embeddings": true,
    }));
    if config.get::<String>("hidden_activation")?.is_none() {
        config.set("hidden_activation", json!("gelu_pytorch_tanh"));
    }
    // The first configs name an activation here that transformers has never used.
    config.ignore(&["hidden_act"]);
    let mut base = llama::base_architecture(config, "hidden_activation")?;
    base.set_norms(Norms::Both);
    Ok(Architecture {
        biases: llama::attention_biases(config)?,
        embedding_scale: (base.hidden_size as f32).sqrt(),
        logit_soft_cap: config.positive("final_logit_softcapping")?,
        ..base
    })
}
