//! From a `config.json` to a description of the network and of its checkpoint.

mod gemma;
mod gemma4;
mod glm;
mod gpt2;
mod gpt_oss;
mod granite;
mod llama;
mod mistral;
mod names;
mod olmo;
mod qwen;
mod unread;

use anyhow::Result;
use corvid_diagnostics::refuse;
use corvid_kernels::Activation;
use serde_json::Value;

use crate::architecture::{Architecture, ExpertsConfig};
use crate::config::Config;
use crate::error::unsupported;
use crate::layout::Layout;

pub struct Family {
    pub architecture: Architecture,
    pub layout: Layout,
}

type Reader = fn(&mut Config) -> Result<Family>;

/// The reader for each `model_type`.
const FAMILIES: &[(&str, Reader)] = &[
    ("bloom", gpt2::bloom),
    ("chatglm", glm::chatglm),
    ("gemma2", gemma::gemma2),
    ("gemma3", gemma::gemma3),
    ("gemma3_text", gemma::gemma3_text),
    ("gemma4", gemma4::gemma4),
    ("gemma4_text", gemma4::gemma4),
    ("gemma4_unified", gemma4::gemma4_unified),
    ("gemma4_unified_text", gemma4::gemma4_unified),
    ("glm", glm::glm),
    ("glm4", glm::glm4),
    ("gpt2", gpt2::gpt2),
    ("gpt_oss", gpt_oss::gpt_oss),
    ("granite", granite::granite),
    ("granitemoe", granite::granite_moe),
    ("llama", llama::llama),
    ("ministral3", mistral::ministral3),
    ("mistral", mistral::mistral),
    ("mistral3", mistral::mistral3),
    ("mixtral", mistral::mixtral),
    ("olmo2", olmo::olmo2),
    ("olmo3", olmo::olmo3),
    ("olmoe", olmo::olmoe),
    ("phi3", llama::phi3),
    ("qwen2", qwen::qwen2),
    ("qwen3", qwen::qwen3),
    ("qwen3_5", qwen::qwen3_5),
    ("qwen3_5_moe", qwen::qwen3_5_moe),
    ("qwen3_5_moe_text", qwen::qwen3_5_moe),
    ("qwen3_5_text", qwen::qwen3_5),
    ("qwen3_moe", qwen::qwen3_moe),
    ("smollm3", llama::smollm3),
];

pub fn read(config: &mut Config) -> Result<Family> {
    let model_type: String = config.require("model_type")?;
    let Some((_, reader)) = FAMILIES.iter().find(|(name, _)| *name == model_type) else {
        let classes = config.or("architectures", Vec::<String>::new())?;
        let class = classes.first().map(|class| format!(" ({class})")).unwrap_or_default();
        return Err(unsupported(format!(
            "{} describes a '{model_type}' network{class}",
            config.origin()
        )));
    };
    let mut family = reader(config)?;
    unread::account_for(config)?;
    note_own_code(config, &model_type)?;
    family.architecture.family = model_type;
    family.architecture.check(config.origin())?;
    Ok(family)
}

/// transformers runs a family's built-in code unless it is told to trust the model's own.
fn note_own_code(config: &Config, model_type: &str) -> Result<()> {
    // These two name their makers' code, which Corvid follows.
    let is_followed = ["chatglm", "phi3"].contains(&model_type);
    let classes = config.or("auto_map", Value::Null)?;
    if !is_followed && !classes["AutoModelForCausalLM"].is_null() {
        config.note(format!(
            "names code of its own in 'auto_map', which is not run; the model runs as a plain '{model_type}'"
        ));
    }
    Ok(())
}

/// Reads a config that may also describe networks for images and sound, which are never loaded.
fn text_network(config: &mut Config, reader: Reader) -> Result<Family> {
    let Some(mut text) = config.section("text_config")? else { return reader(config) };
    let mut family = reader(&mut text)?;
    unread::account_for(&text)?;
    family.architecture.tied_embeddings |= config.or("tie_word_embeddings", false)?;
    Ok(family)
}

/// Returns which layers are of `kind`: those that `layer_types` names, or else those that `usually`
/// are. The others must be full attention.
fn layers_of_type(
    config: &Config,
    kind: &str,
    count: usize,
    usually: impl Fn(usize) -> bool,
) -> Result<Vec<bool>> {
    let Some(types) = config.get::<Vec<String>>("layer_types")? else {
        return Ok((0..count).map(usually).collect());
    };
    let is_of_kind = |index: usize| match types.get(index).map_or("too few entries", String::as_str)
    {
        own if own == kind => Ok(true),
        "full_attention" => Ok(false),
        other => Err(config.unsupported("layer_types", other)),
    };
    (0..count).map(is_of_kind).collect()
}

/// Gives the window to the layers that `layer_types` names, or else to those that are `usually_local`.
fn set_windows(
    config: &Config,
    architecture: &mut Architecture,
    usually_local: impl Fn(usize) -> bool,
) -> Result<()> {
    let sliding_window = config.get::<std::num::NonZeroU32>("sliding_window")?.map(u32::from);
    let local =
        layers_of_type(config, "sliding_attention", architecture.layers.len(), usually_local)?;
    for (index, attention) in architecture.attentions_mut() {
        attention.sliding_window = sliding_window.filter(|_| local[index]);
    }
    Ok(())
}

/// Reads experts whose weights sum to 1, and that have no shared one beside them.
fn experts(config: &Config, usual_count: usize, width_key: &str) -> Result<ExpertsConfig> {
    Ok(ExpertsConfig {
        count: config.size(&["num_local_experts", "num_experts"], Some(usual_count))?,
        active: config.size(&["num_experts_per_tok"], None)?,
        width: config.size(&[width_key], None)?,
        renormalize: true,
        shared: None,
    })
}

pub fn layer_count(config: &Config, keys: &[&str]) -> Result<usize> {
    const MAX_LAYERS: usize = 1024;
    match config.size(keys, None)? {
        count @ ..=MAX_LAYERS => Ok(count),
        count => refuse!("{}: '{}' cannot be {count}; correct it", config.origin(), keys[0]),
    }
}

fn activation(config: &Config, key: &str, default: &str) -> Result<Activation> {
    match config.or(key, default.to_owned())?.as_str() {
        "silu" | "swish" => Ok(Activation::Silu),
        "gelu_new" | "gelu_fast" | "gelu_accurate" | "gelu_pytorch_tanh" | "gelu_python_tanh" => {
            Ok(Activation::GeluTanh)
        }
        other => Err(config.unsupported(key, other)),
    }
}

#[test]
fn every_family_has_answers_recorded_from_transformers() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/reference/recorded/cases");
    let recorded = Vec::from_iter(std::fs::read_dir(folder).unwrap().map(|entry| {
        let case = std::fs::read(entry.unwrap().path()).unwrap();
        serde_json::from_slice::<Value>(&case).unwrap()["settings"]["config.json"]["model_type"]
            .take()
    }));
    for (family, _) in FAMILIES {
        let fix = "add one to tests/reference/families.py, and record it as docs/testing.md says";
        assert!(recorded.iter().any(|own| own == family), "{family} has no case; {fix}");
    }
}
