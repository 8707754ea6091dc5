//! Qwen 2 and 3, and Qwen3.5 with its recurrent layers, each dense or with experts.

use anyhow::Result;
use corvid_kernels::{Activation, DeltaHeads};
use serde_json::json;

use super::names::{self, LAYOUT};
use super::{Family, experts, layers_of_type, llama, set_windows, text_network};
use crate::architecture::{
    Architecture, ExpertsConfig, MixerConfig, MlpConfig, NormSpan, Part, SharedExpert,
};
use crate::config::Config;
use crate::layout::{Layout, Names};
use crate::rotary;

const HYBRID_LAYOUT: Layout = Layout { fused_by_head: true, zero_centered_norms: true, ..LAYOUT };

pub fn qwen2(config: &mut Config) -> Result<Family> {
    let mut architecture = base_architecture(config)?;
    // The biases are there whatever a converter has written.
    config.ignore(&["attention_bias"]);
    architecture.biases.qkv = true;
    Ok(Family { architecture, layout: LAYOUT })
}

pub fn qwen3(config: &mut Config) -> Result<Family> {
    config.fill(json!({"head_dim": 128}));
    let mut architecture = base_architecture(config)?;
    architecture.biases = llama::attention_biases(config)?;
    architecture.set_attention(|attention| attention.qk_norm = Some(NormSpan::EachHead));
    Ok(Family { architecture, layout: LAYOUT })
}

pub fn qwen3_moe(config: &mut Config) -> Result<Family> {
    config.fill(json!({"head_dim": null, "num_key_value_heads": 4, "num_experts_per_tok": 8}));
    // All of its layers have the window, or none has.
    config.set("max_window_layers", json!(0));
    let mut family = qwen3(config)?;
    let renormalize = config.or("norm_topk_prob", false)?;
    let experts = ExpertsConfig { renormalize, ..experts(config, 128, "moe_intermediate_size")? };
    let (step, dense) = (
        config.size(&["decoder_sparse_step"], Some(1))?,
        config.or("mlp_only_layers", Vec::new())?,
    );
    for (index, layer) in family.architecture.layers.iter_mut().enumerate() {
        if (index + 1).is_multiple_of(step) && !dense.contains(&index) {
            layer.mlp = MlpConfig::Experts(experts);
        }
    }
    Ok(family)
}

fn base_architecture(config: &mut Config) -> Result<Architecture> {
    config.fill(json!({"sliding_window": 4096, "max_position_embeddings": 32_768}));
    let mut architecture = llama::rope_architecture(config, None)?;
    if config.or("use_sliding_window", false)? {
        let first_local = config.or("max_window_layers", 28)?;
        set_windows(config, &mut architecture, |layer| layer >= first_local)?;
    } else {
        config.ignore(&["sliding_window", "max_window_layers"]);
    }
    Ok(architecture)
}

pub fn qwen3_5(config: &mut Config) -> Result<Family> {
    text_network(config, |text| {
        Ok(Family { architecture: hybrid(text, 4)?, layout: HYBRID_LAYOUT })
    })
}

pub fn qwen3_5_moe(config: &mut Config) -> Result<Family> {
    text_network(config, |text| {
        // It has no dense layer for this size to apply to.
        text.fill(json!({"intermediate_size": 1, "num_experts_per_tok": 8}));
        let mut architecture = hybrid(text, 2)?;
        let shared =
            Some(SharedExpert::Gated(text.size(&["shared_expert_intermediate_size"], None)?));
        architecture
            .set_experts(ExpertsConfig { shared, ..experts(text, 256, "moe_intermediate_size")? });
        Ok(Family { architecture, layout: Layout { parts: shared_expert_names, ..HYBRID_LAYOUT } })
    })
}

fn hybrid(config: &mut Config, usual_kv_heads: usize) -> Result<Architecture> {
    config.fill(json!({"head_dim": 256, "num_key_value_heads": usual_kv_heads, "max_position_embeddings": 32_768}));
    // For text, the three axes of multimodal RoPE have one position.
    rotary::remove_keys(config, &["mrope_section", "mrope_interleaved"])?;
    config.ignore(&["mtp_use_dedicated_embeddings"]);
    if !config.or("attn_output_gate", true)? {
        return Err(config.unsupported("attn_output_gate", false));
    }
    let mut architecture = llama::rope_architecture(config, Some(0.25))?;
    if architecture.activation != Activation::Silu {
        return Err(config.unsupported("hidden_act", config.require::<String>("hidden_act")?));
    }
    architecture.draft_layers = config.or("mtp_num_hidden_layers", 0)?;
    architecture.biases = llama::attention_biases(config)?;
    architecture.set_attention(|own| (own.qk_norm, own.gated) = (Some(NormSpan::EachHead), true));

    let heads = DeltaHeads {
        key: config.size(&["linear_num_key_heads"], Some(16))?,
        value: config.size(&["linear_num_value_heads"], Some(32))?,
        key_size: config.size(&["linear_key_head_dim"], Some(128))?,
        value_size: config.size(&["linear_value_head_dim"], Some(128))?,
        taps: config.size(&["linear_conv_kernel_dim"], Some(4))?,
    };
    let period = config.size(&["full_attention_interval"], Some(4))?;
    let usually = |layer: usize| !(layer + 1).is_multiple_of(period);
    let recurrent = layers_of_type(config, "linear_attention", architecture.layers.len(), usually)?;
    for (layer, _) in architecture.layers.iter_mut().zip(recurrent).filter(|(_, is)| *is) {
        layer.mixer = MixerConfig::Recurrent { heads, cycles_key_heads: false };
    }
    Ok(architecture)
}

fn shared_expert_names(part: Part) -> Names {
    match part {
        Part::Gate => &["mlp.shared_expert.gate_proj.weight"],
        Part::Up => &["mlp.shared_expert.up_proj.weight"],
        Part::Down => &["mlp.shared_expert.down_proj.weight"],
        other => names::usual(other),
    }
}
