//! Qwen 2 and 3, and Qwen3.5 with its recurrent layers, each dense or with experts.

use anyhow::Result;
use corvid_diagnostics::refuse;
use corvid_kernels::DeltaHeads;

use super::Source;
use super::names::{self, LAYOUT};
use super::rope::with_rope;
use super::source::{EXPERT_WIDTH, MLP_WIDTH, SHARED_EXPERT_WIDTH};
use crate::architecture::{Architecture, ExpertsConfig, MixerConfig, NormSpan, Part, SharedExpert};
use crate::family::Family;
use crate::layout::{Layout, Names};

const HYBRID_LAYOUT: Layout = Layout { parts: hybrid_names, fused_by_head: true, ..LAYOUT };

pub fn qwen2(source: &mut Source) -> Result<Family> {
    Ok(Family { architecture: with_rope(source, source.like_llama()?)?, layout: LAYOUT })
}

pub fn qwen3(source: &mut Source) -> Result<Family> {
    let mut family = qwen2(source)?;
    family.architecture.set_attention(|attention| attention.qk_norm = Some(NormSpan::EachHead));
    Ok(family)
}

pub fn qwen3_moe(source: &mut Source) -> Result<Family> {
    let mut family = qwen3(source)?;
    family.architecture.set_experts(experts(source)?);
    Ok(family)
}

pub fn qwen35(source: &mut Source) -> Result<Family> {
    let mut architecture = qwen3(source)?.architecture;
    architecture.set_attention(|attention| attention.gated = true);
    check_rope_sections(source, &architecture)?;
    leave_out_draft_layers(source, &mut architecture)?;

    let size = |key| source.config.size(&[key], None);
    let (value, value_width) = (size("ssm.time_step_rank")?, size("ssm.inner_size")?);
    if !value_width.is_multiple_of(value) {
        return Err(source.config.unsupported("ssm.inner_size", value_width));
    }
    let heads = DeltaHeads {
        key: size("ssm.group_count")?,
        value,
        key_size: size("ssm.state_size")?,
        value_size: value_width / value,
        taps: size("ssm.conv_kernel")?,
    };
    let period = source.config.size(&["full_attention_interval"], Some(4))?;
    let listed = source.flags_by_layer("attention.recurrent_layers")?;
    for (index, layer) in architecture.layers.iter_mut().enumerate() {
        if listed.as_ref().map_or(!(index + 1).is_multiple_of(period), |flags| flags[index]) {
            layer.mixer = MixerConfig::Recurrent { heads, cycles_key_heads: true };
        }
    }
    Ok(Family { architecture, layout: HYBRID_LAYOUT })
}

pub fn qwen35_moe(source: &mut Source) -> Result<Family> {
    let mut architecture = qwen35(source)?.architecture;
    let key =
        if source.config.or(SHARED_EXPERT_WIDTH, 0)? > 0 { SHARED_EXPERT_WIDTH } else { MLP_WIDTH };
    let shared = Some(SharedExpert::Gated(source.size_in_all_layers(key, None)?));
    architecture.set_experts(ExpertsConfig { shared, ..experts(source)? });
    Ok(Family { architecture, layout: Layout { parts: shared_expert_names, ..HYBRID_LAYOUT } })
}

/// Without a width of their own, a token's experts share that of a dense MLP.
fn experts(source: &Source) -> Result<ExpertsConfig> {
    if source.config.has(EXPERT_WIDTH) {
        return source.experts(source.size_in_all_layers(EXPERT_WIDTH, None)?);
    }
    let experts = source.experts(source.size_in_all_layers(MLP_WIDTH, None)?)?;
    Ok(ExpertsConfig { width: experts.width / experts.active, ..experts })
}

/// For text, the first three axes of multimodal RoPE have one position. They take the pairs in turn,
/// and llama.cpp leaves a pair still once its axis has had its share.
fn check_rope_sections(source: &Source, architecture: &Architecture) -> Result<()> {
    const KEY: &str = "rope.dimension_sections";
    let Some(shares) = source.config.get::<[u16; 4]>(KEY)? else { return Ok(()) };
    let (shares, pairs) = (shares.map(usize::from), architecture.rotaries()[0].frequencies.len());
    let period = pairs.min(shares.iter().sum()).max(1);
    if (0..period).any(|pair| pair / 3 >= shares[pair % 3]) {
        return Err(source.config.unsupported(KEY, format!("{shares:?}")));
    }
    Ok(())
}

/// The last blocks may be for multi-token prediction, which changes no answer.
fn leave_out_draft_layers(source: &mut Source, architecture: &mut Architecture) -> Result<()> {
    const KEY: &str = "nextn_predict_layers";
    let (blocks, drafts) = (architecture.layers.len(), source.config.or(KEY, 0u8)?);
    let count = blocks.saturating_sub(drafts.into());
    if count == 0 {
        refuse!("{}: '{KEY}' leaves no layer; pass a whole model", source.config.origin());
    }
    architecture.layers.truncate(count);
    architecture.draft_layers = drafts;
    let block = |name: &str| name.strip_prefix("blk.")?.split('.').next()?.parse::<usize>().ok();
    let is_of_draft = |name: &&str| block(name).is_some_and(|own| (count..blocks).contains(&own));
    source.other_tensors.extend(source.checkpoint.names().filter(is_of_draft).map(String::from));
    Ok(())
}

fn hybrid_names(part: Part) -> Names {
    match part {
        // Only queries and gates alternate by head, so a tensor that adds keys and values is refused.
        Part::Query | Part::AttentionGate | Part::Key | Part::Value => &names::usual(part)[..1],
        other => names::with_post_attention_norm(other),
    }
}

fn shared_expert_names(part: Part) -> Names {
    match part {
        Part::Gate => &["ffn_gate_shexp.weight"],
        Part::Up => &["ffn_up_shexp.weight"],
        Part::Down => &["ffn_down_shexp.weight"],
        other => hybrid_names(other),
    }
}
