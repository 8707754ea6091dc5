//! Gemma 2, 3 and 4. The converter has added the 1 to their norms where they need it.

use anyhow::Result;
use corvid_kernels::Activation;

use super::Source;
use super::names::LAYOUT;
use super::rope::{FACTORS, LOCAL_BASE, Rope};
use super::source::{EXPERT_WIDTH, WINDOW, WINDOW_PATTERN};
use crate::architecture::{
    Architecture, ExpertsConfig, KvSource, MlpConfig, NormSpan, Norms, Part, Role, SharedExpert,
    TensorKind,
};
use crate::family::Family;
use crate::rotary;

const FINAL_CAP: &str = "final_logit_softcapping";

pub fn gemma2(source: &mut Source) -> Result<Family> {
    let mut architecture = base_architecture(source)?;
    let cap = source.config.positive("attn_logit_softcapping")?.or(Some(50.0));
    architecture.set_attention(|attention| attention.soft_cap = cap);
    architecture.logit_soft_cap = source.config.positive(FINAL_CAP)?.or(Some(30.0));
    set_scale_of_27b(&mut architecture, 46);
    source.set_windows(&mut architecture, source.config.or(WINDOW, 4096)?, 2)?;
    Rope::read(source, &architecture)?.set_scaled_alike(source, &mut architecture)?;
    Ok(Family { architecture, layout: LAYOUT })
}

pub fn gemma3(source: &mut Source) -> Result<Family> {
    let mut architecture = base_architecture(source)?;
    architecture.set_attention(|attention| attention.qk_norm = Some(NormSpan::EachHead));
    architecture.logit_soft_cap = source.unless_zero(FINAL_CAP)?;
    set_scale_of_27b(&mut architecture, 62);
    source.set_windows(&mut architecture, source.config.or(WINDOW, 0)?, 6)?;
    let rope = Rope::read(source, &architecture)?;
    set_rope(source, &mut architecture, &rope, rope.scaling.rotary_dim)?;
    Ok(Family { architecture, layout: LAYOUT })
}

pub fn gemma4(source: &mut Source) -> Result<Family> {
    let (mut architecture, config) = (base_architecture(source)?, &source.config);
    architecture.logit_soft_cap =
        if config.has(FINAL_CAP) { source.unless_zero(FINAL_CAP)? } else { Some(30.0) };
    architecture.layer_input_size =
        Some(config.require("embedding_length_per_layer_input")?).filter(|&size| size > 0);

    // Unlike its elders, it has no usual pattern.
    source.flags_by_layer(WINDOW_PATTERN)?.ok_or_else(|| source.lacks(WINDOW_PATTERN))?;
    source.set_windows(&mut architecture, config.size(&[WINDOW], None)? as u32, 0)?;
    let rope = Rope::read(source, &architecture)?;
    let local_dim = config.size(&["rope.dimension_count_swa"], Some(rope.scaling.rotary_dim))?;
    set_rope(source, &mut architecture, &rope, local_dim)?;
    // Without this tensor, the global layers would turn all their pairs.
    source.checkpoint.dtype(FACTORS)?;
    source.other_tensors.push(FACTORS.into());

    set_gemma4_attention(source, &mut architecture)?;
    source.config.ignore(&["expert_count"]);
    for (index, layer) in architecture.layers.iter_mut().enumerate() {
        let has = |part| source.has(Role::Layer(index, part), TensorKind::Weight);
        layer.scales_output = has(Part::OutputScale);
        if has(Part::Router) {
            let experts = source.experts(source.size_in_all_layers(EXPERT_WIDTH, None)?)?;
            let shared = Some(SharedExpert::Normed(layer.mlp_width()));
            layer.mlp = MlpConfig::Experts(ExpertsConfig { shared, ..experts });
        }
    }
    Ok(Family { architecture, layout: LAYOUT })
}

fn base_architecture(source: &Source) -> Result<Architecture> {
    let mut architecture = source.like_llama()?;
    architecture.set_norms(Norms::Both);
    architecture.activation = Activation::GeluTanh;
    architecture.embedding_scale = (architecture.hidden_size as f32).sqrt();
    Ok(architecture)
}

/// The format has no key for this scale, which the 27B models alone set differently.
fn set_scale_of_27b(architecture: &mut Architecture, its_layers: usize) {
    if architecture.layers.len() == its_layers {
        let size = architecture.hidden_size / architecture.first_attention().heads.query;
        architecture.set_attention(|attention| attention.scale = (size as f32).sqrt().recip());
    }
}

/// The layers with a window have a base of their own, and no scaling.
fn set_rope(
    source: &Source,
    architecture: &mut Architecture,
    rope: &Rope,
    local_dim: usize,
) -> Result<()> {
    let base = source.config.positive(LOCAL_BASE)?.unwrap_or(10_000.0);
    rope.set(architecture, Some(rope.amplified(rotary::unscaled(base, local_dim))))
}

fn set_gemma4_attention(source: &mut Source, architecture: &mut Architecture) -> Result<()> {
    let local_size = source.head_size("_swa", None)?;
    for (index, attention) in architecture.attentions_mut() {
        (attention.scale, attention.qk_norm, attention.value_norm) =
            (1.0, Some(NormSpan::EachHead), true);
        if attention.sliding_window.is_some() {
            attention.heads.size = local_size;
        }
        if !source.has(Role::Layer(index, Part::Value), TensorKind::Weight) {
            attention.kv = KvSource::KeyProjection;
        }
    }
    architecture.share_kv_in_last(source.config.or("attention.shared_kv_layers", 0)?);
    // A layer that shares another's keys and values may still be saved with its own projections.
    for (index, _) in architecture.attentions_mut().filter(|(_, own)| own.reuses_kv()) {
        let name = |part| LAYOUT.name(None, Role::Layer(index, part), TensorKind::Weight);
        source.other_tensors.extend([Part::Key, Part::Value, Part::KeyNorm].map(name));
    }
    Ok(())
}
