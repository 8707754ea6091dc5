//! The text network of Gemma 4, in its dense, small and expert variants.

use anyhow::Result;
use corvid_kernels::Heads;
use serde_json::{Map, Value, json};

use super::{Family, experts, gemma, layer_count, set_windows, text_network};
use crate::architecture::{
    Architecture, ExpertsConfig, KvSource, MlpConfig, NormSpan, Part, Positions, SharedExpert,
};
use crate::config::Config;
use crate::layout::{Layout, Names};
use crate::rotary::{self, Scaling};

const LAYOUT: Layout = Layout { parts, zero_centered_norms: false, ..gemma::LAYOUT };

pub fn gemma4(config: &mut Config) -> Result<Family> {
    text_network(config, |text| {
        text.fill(json!({"max_position_embeddings": 131_072, "sliding_window": 512}));
        let mut architecture = base_architecture(text)?;
        architecture.layer_input_size =
            Some(text.or("hidden_size_per_layer_input", 256)?).filter(|&size| size > 0);
        let inputs = text.or("vocab_size_per_layer_input", architecture.vocabulary)?;
        if architecture.layer_input_size.is_some() && inputs != architecture.vocabulary {
            return Err(text.unsupported("vocab_size_per_layer_input", inputs));
        }
        set_experts(text, &mut architecture)?;
        Ok(Family { architecture, layout: LAYOUT })
    })
}

/// Reads the variant that has no encoders, and neither experts nor inputs for each layer.
pub fn gemma4_unified(config: &mut Config) -> Result<Family> {
    text_network(config, |text| {
        text.fill(json!({"max_position_embeddings": 262_144, "sliding_window": 1024}));
        Ok(Family { architecture: base_architecture(text)?, layout: LAYOUT })
    })
}

fn base_architecture(config: &mut Config) -> Result<Architecture> {
    config.fill(json!({"vocab_size": 262_144, "num_hidden_layers": 30}));
    // With "vision", only the tokens of an image see those after them.
    if let Some(kind) =
        config.get::<String>("use_bidirectional_attention")?.filter(|kind| kind != "vision")
    {
        return Err(config.unsupported("use_bidirectional_attention", kind));
    }
    let count = layer_count(config, &["num_hidden_layers"])?;
    let mut architecture = gemma::base_architecture(config)?;
    set_windows(config, &mut architecture, |layer| (layer + 1) % 6 != 0)?;

    let (local, keys_are_values) =
        (architecture.first_attention().heads, config.or("attention_k_eq_v", false)?);
    let mut global = local;
    for (index, attention) in architecture.attentions_mut() {
        (attention.scale, attention.qk_norm, attention.value_norm) =
            (1.0, Some(NormSpan::EachHead), true);
        // As in transformers, the last layer sees everything whatever the config says.
        attention.sliding_window.take_if(|_| index + 1 == count);
        let is_global = attention.sliding_window.is_none();
        attention.heads = heads_of_layer(config, index, local, is_global)?;
        if is_global {
            global = attention.heads;
            attention.kv =
                if keys_are_values { KvSource::KeyProjection } else { KvSource::Projections };
        }
    }
    let expected = |is_local: bool| if is_local { local.size } else { global.size };
    if architecture.attentions().any(|own| own.heads.size != expected(own.sliding_window.is_some()))
    {
        return Err(
            config.unsupported("per_layer_config", "several head sizes for one type of layer")
        );
    }
    set_rope(config, &mut architecture, global)?;

    let shared = config.or("num_kv_shared_layers", 0)?;
    architecture.share_kv_in_last(shared);
    let widening = if config.or("use_double_wide_mlp", false)? { 2 } else { 1 };
    for (index, layer) in architecture.layers.iter_mut().enumerate() {
        layer.scales_output = true;
        if count - index <= shared {
            layer.mlp = MlpConfig::Dense(widening * layer.mlp_width());
        }
    }
    Ok(architecture)
}

/// Reads a layer's heads in either spelling.
fn heads_of_layer(config: &Config, index: usize, local: Heads, is_global: bool) -> Result<Heads> {
    const GLOBAL_KEYS: [&str; 2] = ["global_head_dim", "num_global_key_value_heads"];
    config.ignore(&GLOBAL_KEYS);
    let Some(by_layer) = config.get::<Map<String, Value>>("per_layer_config")? else {
        if !is_global {
            return Ok(local);
        }
        let has_own = config.or("attention_k_eq_v", false)?;
        let kv = if has_own { config.size(&GLOBAL_KEYS[1..], Some(local.kv))? } else { local.kv };
        return Ok(Heads { kv, size: config.size(&GLOBAL_KEYS[..1], Some(512))?, ..local });
    };
    let key = by_layer.keys().find(|key| key.parse() == Ok(index)).cloned();
    let by_layer = Config::new(config.origin().into(), by_layer);
    let Some(own) = key.map(|key| by_layer.section(&key)).transpose()?.flatten() else {
        return Ok(local);
    };
    let (kv, size) = (
        own.size(&["num_key_value_heads"], Some(local.kv))?,
        own.size(&["head_dim"], Some(local.size))?,
    );
    match own.unread().pop() {
        Some((key, value)) => Err(own.unsupported(key, value)),
        None => Ok(Heads { kv, size, ..local }),
    }
}

fn set_rope(config: &mut Config, architecture: &mut Architecture, global: Heads) -> Result<()> {
    let proportional = json!({"rope_type": "proportional", "partial_rotary_factor": 0.25});
    rotary::fill_section(config, json!({"full_attention": proportional}))?;
    let local = Scaling::whole_heads(1e4, architecture);
    let global = Scaling { base: 1e6, rotary_dim: global.size, ..local };
    let (scalings, mut sections) = ([global, local], rotary::by_layer_type(config)?);
    let fractions = [take_fraction(&mut sections[0])?, take_fraction(&mut sections[1])?];
    rotary::set_global_and_local(architecture, scalings, sections)?;
    if let Positions::Rotary(rotaries) = &mut architecture.positions {
        for (rotary, fraction) in rotaries.iter_mut().zip(fractions) {
            let turning = fraction * rotary.frequencies.len() as f32;
            rotary.frequencies.iter_mut().skip(turning as usize).for_each(|still| *still = 0.0);
        }
    }
    Ok(())
}

/// Proportional RoPE is linear RoPE in which only the fastest pairs turn. This leaves such a section
/// linear, and returns the share of its pairs that turn.
fn take_fraction(section: &mut Option<Config>) -> Result<f32> {
    let is_proportional = rotary::kind(section.as_ref())? == "proportional";
    let Some(section) = section.as_mut().filter(|_| is_proportional) else { return Ok(1.0) };
    section.set("rope_type", json!("linear"));
    section.fill(json!({"factor": 1.0}));
    section.or("partial_rotary_factor", 1.0)
}

fn set_experts(config: &mut Config, architecture: &mut Architecture) -> Result<()> {
    // The first configs have another name for the experts' size.
    const KEYS: [&str; 4] =
        ["num_experts", "top_k_experts", "moe_intermediate_size", "expert_intermediate_size"];
    config.ignore(&KEYS);
    if !config.or("enable_moe_block", false)? {
        return Ok(());
    }
    config.set("num_experts_per_tok", json!(config.size(&["top_k_experts"], None)?));
    config.set("moe_intermediate_size", json!(config.size(&KEYS[2..], None)?));
    let experts = experts(config, 128, "moe_intermediate_size")?;
    for layer in &mut architecture.layers {
        let shared = Some(SharedExpert::Normed(layer.mlp_width()));
        layer.mlp = MlpConfig::Experts(ExpertsConfig { shared, ..experts });
    }
    Ok(())
}

fn parts(part: Part) -> Names {
    match part {
        Part::Router => &["router.proj.weight"],
        Part::ExpertGate => &["experts.gate_up_proj", "experts.*.gate_proj.weight"],
        Part::ExpertUp => &["experts.gate_up_proj", "experts.*.up_proj.weight"],
        Part::ExpertDown => &["experts.down_proj", "experts.*.down_proj.weight"],
        other => (gemma::LAYOUT.parts)(other),
    }
}
