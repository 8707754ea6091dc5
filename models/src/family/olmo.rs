//! OLMo 2 and 3, and OLMoE. Their queries and keys are normalized across all heads at once.

use anyhow::Result;
use serde_json::json;

use super::names::LAYOUT;
use super::{Family, experts, llama, set_windows};
use crate::architecture::{Architecture, ExpertsConfig, NormSpan, Norms};
use crate::config::Config;
use crate::rotary::{self, Scaling};

pub fn olmo2(config: &mut Config) -> Result<Family> {
    config.fill(json!({"rms_norm_eps": 1e-5}));
    family(llama::rope_architecture(config, None)?, config, Norms::After)
}

pub fn olmo3(config: &mut Config) -> Result<Family> {
    const USUAL_BASE: f32 = 500_000.0;
    config.fill(json!({"rms_norm_eps": 1e-5, "sliding_window": 4096}));
    let mut architecture = llama::base_architecture(config, "hidden_act")?;
    set_windows(config, &mut architecture, |layer| (layer + 1) % 4 != 0)?;
    let (base, sections) = (config.or("rope_theta", USUAL_BASE)?, rotary::by_layer_type(config)?);
    if base != USUAL_BASE && sections[1].is_none() {
        config.note("sets 'rope_theta', which is applied to all layers, though transformers 5 leaves out those with a window");
    }
    let scaling = Scaling::whole_heads(base, &architecture);
    rotary::set_global_and_local(&mut architecture, [scaling; 2], sections)?;
    family(architecture, config, Norms::After)
}

pub fn olmoe(config: &mut Config) -> Result<Family> {
    config.fill(
        json!({"rms_norm_eps": 1e-5, "max_position_embeddings": 4096, "num_experts_per_tok": 8}),
    );
    let mut architecture = llama::rope_architecture(config, None)?;
    let renormalize = config.or("norm_topk_prob", false)?;
    architecture
        .set_experts(ExpertsConfig { renormalize, ..experts(config, 64, "intermediate_size")? });
    family(architecture, config, Norms::Before)
}

fn family(mut architecture: Architecture, config: &Config, norms: Norms) -> Result<Family> {
    architecture.biases = llama::attention_biases(config)?;
    architecture.set_norms(norms);
    architecture.set_attention(|attention| attention.qk_norm = Some(NormSpan::AllHeads));
    Ok(Family { architecture, layout: LAYOUT })
}
