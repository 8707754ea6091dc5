//! Accounts for the keys and tensors of a GGUF that the network has not taken.

use std::collections::HashSet;

use anyhow::Result;
use corvid_diagnostics::{Monitor, abridged};
use serde_json::Value;

use super::Source;
use super::source::{EXPERT_WIDTH, SHARED_EXPERT_WIDTH};
use crate::config::Config;
use crate::error::unsupported;
use crate::family::Family;

/// Keys that llama.cpp reads for other networks, and passes over in those that leave them unread
/// here. Each has the value that changes nothing even where it is read.
const KEYS_OF_OTHERS: [(&str, Option<f64>); 13] = [
    ("attention.layer_norm_epsilon", None),
    ("attention.layer_norm_rms_epsilon", None),
    ("attention.sliding_window", Some(0.0)),
    ("attention.sliding_window_pattern", None),
    ("attn_logit_softcapping", Some(0.0)),
    ("final_logit_softcapping", Some(0.0)),
    ("rope.freq_base_swa", None),
    ("rope.scaling.yarn_attn_factor", None),
    ("rope.scaling.yarn_beta_fast", Some(32.0)),
    ("rope.scaling.yarn_beta_slow", Some(1.0)),
    ("rope.scaling.yarn_ext_factor", Some(1.0)),
    ("rope.scaling.yarn_log_multiplier", Some(0.0)),
    ("rope.scaling.yarn_truncate", Some(1.0)),
];

/// Every key of the architecture's is a hyperparameter, so one that is unknown is an error.
pub fn check_hyperparameters(source: &Source, family: &Family) -> Result<()> {
    let (config, architecture) = (&source.config, &family.architecture);
    let has_experts = architecture.layers.iter().any(|layer| layer.experts().is_some());
    for (key, value) in config.unread() {
        if let Some((_, neutral)) = KEYS_OF_OTHERS.iter().find(|(known, _)| *known == key) {
            let number = value.as_f64().or(value.as_bool().map(f64::from));
            if neutral.is_none() || number != *neutral {
                let shown = number.filter(|_| value.is_f64()).map(|number| number as f32);
                source.note(format!(
                    "sets '{name}.{key}' to {}, which is not applied, since llama.cpp passes over it in a '{name}' network",
                    abridged(&shown.map_or(value.to_string(), |number| number.to_string())),
                    name = architecture.family,
                ));
            }
            continue;
        }
        let harmless = match key {
            "vocab_size" | "rope.scaling.finetuned" | "expert_used_count" => true,
            EXPERT_WIDTH | SHARED_EXPERT_WIDTH => *value == 0 || !has_experts,
            "expert_group_count" | "expert_group_used_count" => *value == 0 || *value == 1,
            "attention.causal" => *value == true,
            "expert_count" | "nextn_predict_layers" | "pooling_type" => *value == 0,
            _ => false,
        };
        if !harmless {
            return Err(config.unsupported(key, value));
        }
    }
    Ok(())
}

/// Names the keys that belong neither to the network, nor to the tokenizer, nor to the description.
pub fn check_other_keys(metadata: &Config, family: &Family, monitor: &Monitor) -> Result<()> {
    let known = ["general", "tokenizer", "split", "quantize", &family.architecture.family];
    let mut foreign = Vec::new();
    for (key, value) in metadata.unread() {
        let section = key.split('.').next().unwrap_or(key);
        if section == "prism" {
            // The weights were rotated, and llama.cpp rotates the activations to match.
            return Err(metadata.unsupported(key, value));
        } else if !known.contains(&section) || is_penalty(key, value) {
            foreign.push(key);
        }
    }
    if !foreign.is_empty() {
        let keys = abridged(&foreign.join(", "));
        monitor.note(format!("{} holds keys that are not applied: {keys}", metadata.origin()));
    }
    Ok(())
}

/// Of a file's advice on sampling, only this would change a greedy reply.
fn is_penalty(key: &str, value: &Value) -> bool {
    key == "general.sampling.penalty_repeat" && *value != 1.0
}

/// Refuses a tensor that the network has no place for, and one of a type that cannot run.
pub fn check_tensors(source: &Source, family: &Family) -> Result<()> {
    let (checkpoint, origin) = (source.checkpoint, source.config.origin());
    let placed = family
        .architecture
        .tensors()
        .map(|(role, kind)| family.layout.name(Some(checkpoint), role, kind));
    let placed = HashSet::<String>::from_iter(placed);
    let others = HashSet::<_>::from_iter(source.other_tensors.iter().map(String::as_str));
    for name in checkpoint.names() {
        if placed.contains(name) {
            checkpoint.dtype(name)?;
        } else if !others.contains(name) {
            return Err(unsupported(format!("{origin} holds the tensor '{name}'")));
        }
    }
    Ok(())
}
