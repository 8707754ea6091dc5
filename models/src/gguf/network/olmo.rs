//! OLMo 2 and 3, and OLMoE. Their queries and keys are normalized across all heads at once.

use anyhow::Result;

use super::Source;
use super::names::LAYOUT;
use super::rope::{LOCAL_BASE, Rope, with_rope};
use super::source::{MLP_WIDTH, WINDOW};
use crate::architecture::{Architecture, ExpertsConfig, NormSpan, Norms};
use crate::family::Family;
use crate::rotary::{self, Scaling};

/// Reads OLMo 3 too, whose layers with a window have no scaling.
pub fn olmo2(source: &mut Source) -> Result<Family> {
    let mut architecture = base_architecture(source)?;
    architecture.set_norms(Norms::After);
    let size = source.config.or(WINDOW, 0)?;
    source.set_windows(&mut architecture, size, 4)?;

    let rope = Rope::read(source, &architecture)?;
    let Scaling { base, rotary_dim, .. } = rope.scaling;
    if let Some(local) = source.config.get::<f32>(LOCAL_BASE)?.filter(|&local| local != base) {
        source.note(format!(
            "sets '{LOCAL_BASE}' to {local}, which is not applied, since llama.cpp gives all of OLMo's layers one base"
        ));
    }
    rope.set(&mut architecture, (size > 0).then(|| rotary::unscaled(base, rotary_dim)))?;
    Ok(Family { architecture, layout: LAYOUT })
}

pub fn olmoe(source: &mut Source) -> Result<Family> {
    let mut architecture = with_rope(source, base_architecture(source)?)?;
    let experts = source.experts(source.size_in_all_layers(MLP_WIDTH, None)?)?;
    architecture.set_experts(ExpertsConfig { renormalize: false, ..experts });
    Ok(Family { architecture, layout: LAYOUT })
}

fn base_architecture(source: &Source) -> Result<Architecture> {
    let mut architecture = source.like_llama()?;
    architecture.set_attention(|attention| attention.qk_norm = Some(NormSpan::AllHeads));
    Ok(architecture)
}
