//! From a GGUF's metadata and tensor names to a description of the network, with the defaults that
//! llama.cpp has for keys that are missing.

use anyhow::Result;
use corvid_diagnostics::{Monitor, refuse};
use corvid_kernels::{Activation, Heads, NormKind};
use serde::Deserialize;

use super::{Gguf, rope, unused};
use crate::architecture::{
    Architecture, Biases, Dimensions, NormSpan, Norms, Part, Positions, Role, TensorKind,
};
use crate::checkpoint::Checkpoint;
use crate::config::{Config, MAX_SIZE};
use crate::error::unsupported;
use crate::family::{Family, layer_count};
use crate::layout::Layout;

const ARCHITECTURES: [&str; 10] =
    ["llama", "qwen2", "qwen3", "gemma2", "gemma3", "phi3", "gpt2", "bloom", "chatglm", "glm4"];

const LAYOUT: Layout = Layout {
    embedding: "token_embd",
    positions: "position_embd",
    embedding_norm: "token_embd_norm",
    layer_inputs: ["per_layer_token_embd", "per_layer_model_proj", "per_layer_proj_norm"],
    final_norm: "output_norm",
    output: "output",
    layers: "blk",
    parts: |part| match part {
        Part::MixerNorm => &["attn_norm.weight"],
        Part::Query => &["attn_q.weight", "attn_qkv.weight"],
        Part::Key => &["attn_k.weight", "attn_qkv.weight"],
        Part::Value => &["attn_v.weight", "attn_qkv.weight"],
        Part::QueryNorm => &["attn_q_norm.weight"],
        Part::KeyNorm => &["attn_k_norm.weight"],
        Part::AttentionOutput => &["attn_output.weight"],
        Part::AfterMixerNorm => &["post_attention_norm.weight"],
        Part::MlpNorm => &["ffn_norm.weight"],
        Part::Gate => &["ffn_gate.weight", "ffn_up.weight"],
        Part::Up => &["ffn_up.weight"],
        Part::Down => &["ffn_down.weight"],
        Part::AfterMlpNorm => &["post_ffw_norm.weight"],
        _ => &[],
    },
    fused_by_head: false,
    transposed: false,
    interleaved_experts: false,
    interleaved_rope: false,
    zero_centered_norms: false,
    log_decay_rates: false,
};

/// Which layers have the sliding window.
#[derive(Deserialize)]
#[serde(untagged)]
enum WindowPattern {
    /// The last of every so many layers has none. With 0, all have it.
    Period(usize),
    ByLayer(Vec<bool>),
}

pub fn family(Gguf { metadata, checkpoint }: &Gguf, monitor: &Monitor) -> Result<Family> {
    let (name, origin): (String, _) =
        (metadata.require("general.architecture")?, metadata.origin());
    let config = &metadata.under(&format!("{name}."));
    if config.or("expert_count", 0)? > 0 {
        return Err(unsupported(format!("{origin} holds a mixture of experts ('{name}')")));
    } else if !ARCHITECTURES.contains(&name.as_str()) {
        return Err(unsupported(format!("{origin} holds a '{name}' network")));
    }
    let layout = Layout {
        interleaved_rope: ["llama", "chatglm", "glm4"].contains(&name.as_str()),
        ..LAYOUT
    };
    let mut architecture = outline(&name, dimensions(config, checkpoint)?);
    architecture.norm_epsilon = norm_epsilon(config, architecture.norm, monitor)?;

    let has = |role, kind| checkpoint.has(&layout.name(Some(checkpoint), role, kind));
    architecture.tied_embeddings = !has(Role::Output, TensorKind::Weight);
    let mut rope_tensors = &[][..];
    if matches!(architecture.positions, Positions::Rotary(_)) {
        let has_bias = |part| has(Role::Layer(0, part), TensorKind::Bias);
        architecture.biases = Biases {
            qkv: has_bias(Part::Query),
            attention_output: has_bias(Part::AttentionOutput),
            mlp: has_bias(Part::Down),
        };
        set_windows(&mut architecture, config, monitor)?;
        rope_tensors = rope::set(&mut architecture, config, checkpoint, monitor)?;
    }
    if name.starts_with("gemma") {
        set_gemma_arithmetic(&mut architecture, config)?;
    }
    architecture.check(origin)?;

    let family = Family { architecture, layout };
    unused::check_hyperparameters(config, &family, monitor)?;
    unused::check_other_keys(metadata, &family, monitor)?;
    unused::check_tensors(checkpoint, &family, rope_tensors, origin)?;
    Ok(family)
}

fn dimensions(config: &Config, checkpoint: &Checkpoint) -> Result<Dimensions> {
    let Some(&[vocabulary, _]) =
        checkpoint.entry("token_embd.weight").map(|entry| &entry.shape[..])
    else {
        refuse!("{} holds no weights; pass a whole model", config.origin());
    };
    let hidden_size = config.size(&["embedding_length"], None)?;
    let query = size_in_all_layers(config, "attention.head_count", None)?;
    let size = config.size(&["attention.key_length"], Some(hidden_size / query))?;
    let kv = size_in_all_layers(config, "attention.head_count_kv", Some(query))?;
    Ok(Dimensions {
        vocabulary,
        hidden_size,
        intermediate_size: size_in_all_layers(config, "feed_forward_length", None)?,
        heads: Heads { query, kv, size },
        context: config.size(&["context_length"], None)?,
        layers: layer_count(config, &["block_count"])?,
    })
}

/// Reads a size that a file may give once, or for each layer.
fn size_in_all_layers(config: &Config, key: &str, default: Option<usize>) -> Result<usize> {
    match config.get::<Vec<usize>>(key).ok().flatten().as_deref() {
        None => config.size(&[key], default),
        Some([first @ 1..=MAX_SIZE, rest @ ..]) if rest.iter().all(|size| size == first) => {
            Ok(*first)
        }
        Some(sizes) => Err(config.unsupported(key, format!("{sizes:?}"))),
    }
}

/// Returns what the architecture's name decides. A file that lacks one of those norms is refused.
fn outline(name: &str, mut dimensions: Dimensions) -> Architecture {
    // For these two families, the converter writes the hidden size where it finds no context
    // length.
    dimensions.context = match name {
        "bloom" if dimensions.context == dimensions.hidden_size => 2048,
        "chatglm" if dimensions.context == dimensions.hidden_size => 8192,
        _ => dimensions.context,
    };
    let mut kin = match name {
        "gpt2" => Architecture::like_gpt2(dimensions),
        "bloom" => {
            Architecture { positions: Positions::Alibi, ..Architecture::like_gpt2(dimensions) }
        }
        _ => Architecture::like_llama(dimensions),
    };
    if matches!(name, "qwen3" | "gemma3") {
        kin.set_attention(|attention| attention.qk_norm = Some(NormSpan::EachHead));
    }
    if matches!(name, "gemma2" | "gemma3" | "glm4") {
        kin.set_norms(Norms::Both);
    }
    Architecture { family: name.into(), embedding_norm: name == "bloom", ..kin }
}

fn norm_epsilon(config: &Config, norm: NormKind, monitor: &Monitor) -> Result<f32> {
    const USUAL: f32 = 1e-5;
    let key = match norm {
        NormKind::Rms => "attention.layer_norm_rms_epsilon",
        NormKind::Layer => "attention.layer_norm_epsilon",
    };
    Ok(config.get(key)?.unwrap_or_else(|| {
        monitor.warn(format!(
            "{} lacks '{key}', which llama.cpp requires, so {USUAL:e} is assumed; convert the model again",
            config.origin()
        ));
        USUAL
    }))
}

fn set_windows(architecture: &mut Architecture, config: &Config, monitor: &Monitor) -> Result<()> {
    const SIZE: &str = "attention.sliding_window";
    let pattern =
        |usual| config.or("attention.sliding_window_pattern", WindowPattern::Period(usual));
    let (size, pattern): (u32, _) = match architecture.family.as_str() {
        "gemma2" => (config.or(SIZE, 4096)?, pattern(2)?),
        "gemma3" => (config.or(SIZE, 0)?, pattern(6)?),
        "phi3" => (config.or(SIZE, 0)?, WindowPattern::Period(0)),
        _ => return Ok(()),
    };
    let original_context = config.get("rope.scaling.original_context_length")?;
    let context = original_context.unwrap_or(architecture.context);
    if architecture.family == "phi3" && (1..context).contains(&(size as usize)) {
        monitor.note(format!(
            "{} sets a sliding window of {size} tokens, which is applied, though llama.cpp has Phi-3's switched off",
            config.origin()
        ));
    }
    for (index, layer) in architecture.attentions_mut() {
        let is_local = match &pattern {
            WindowPattern::Period(period) => !(index + 1).is_multiple_of(*period),
            WindowPattern::ByLayer(local) => local.get(index) == Some(&true),
        };
        layer.sliding_window = (is_local && size > 0).then_some(size);
    }
    Ok(())
}

fn set_gemma_arithmetic(architecture: &mut Architecture, config: &Config) -> Result<()> {
    const FINAL_CAP: &str = "final_logit_softcapping";
    architecture.activation = Activation::GeluTanh;
    architecture.embedding_scale = (architecture.hidden_size as f32).sqrt();
    if architecture.family == "gemma2" {
        let cap = config.positive("attn_logit_softcapping")?.or(Some(50.0));
        architecture.set_attention(|attention| attention.soft_cap = cap);
        architecture.logit_soft_cap = config.positive(FINAL_CAP)?.or(Some(30.0));
    } else if config.or(FINAL_CAP, 0.0)? != 0.0 {
        architecture.logit_soft_cap = config.positive(FINAL_CAP)?;
    }
    // The format has no key for this scale, which the 27B models alone set differently.
    let model = (architecture.family.as_str(), architecture.layers.len());
    if [("gemma2", 46), ("gemma3", 62)].contains(&model) {
        let size = architecture.hidden_size / architecture.first_attention().heads.query;
        architecture.set_attention(|attention| attention.scale = (size as f32).sqrt().recip());
    }
    Ok(())
}
