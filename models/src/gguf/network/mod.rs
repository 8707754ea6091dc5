//! From a GGUF's metadata and tensor names to a description of the network, with the defaults that
//! llama.cpp has for keys that are missing.

mod gemma;
mod gpt2;
mod gpt_oss;
mod llama;
mod names;
mod olmo;
mod qwen;
mod rope;
mod source;
mod unused;

use anyhow::Result;
use corvid_diagnostics::Monitor;

pub use self::rope::apply_rotary_factors;
use self::source::Source;
use super::Gguf;
use crate::error::unsupported;
use crate::family::Family;

type Reader = fn(&mut Source) -> Result<Family>;

/// The reader for each `general.architecture`.
const ARCHITECTURES: &[(&str, Reader)] = &[
    ("bloom", gpt2::bloom),
    ("chatglm", llama::chatglm),
    ("gemma2", gemma::gemma2),
    ("gemma3", gemma::gemma3),
    ("gemma4", gemma::gemma4),
    ("glm4", llama::glm4),
    ("gpt-oss", gpt_oss::gpt_oss),
    ("gpt2", gpt2::gpt2),
    ("granite", llama::granite),
    ("granitemoe", llama::granite_moe),
    ("llama", llama::llama),
    ("mistral3", llama::mistral3),
    ("olmo2", olmo::olmo2),
    ("olmoe", olmo::olmoe),
    ("phi3", llama::phi3),
    ("qwen2", qwen::qwen2),
    ("qwen3", qwen::qwen3),
    ("qwen35", qwen::qwen35),
    ("qwen35moe", qwen::qwen35_moe),
    ("qwen3moe", qwen::qwen3_moe),
    ("smollm3", llama::smollm3),
];

pub fn family(Gguf { metadata, checkpoint }: &Gguf, monitor: &Monitor) -> Result<Family> {
    let (name, origin): (String, _) =
        (metadata.require("general.architecture")?, metadata.origin());
    let Some((_, reader)) = ARCHITECTURES.iter().find(|(known, _)| *known == name) else {
        return Err(unsupported(format!("{origin} holds a '{name}' network")));
    };
    let config = metadata.under(&format!("{name}."));
    let mut source = Source { config, checkpoint, monitor, other_tensors: Vec::new() };
    let mut family = reader(&mut source)?;
    family.architecture.family = name;
    family.architecture.check(origin)?;

    unused::check_hyperparameters(&source, &family)?;
    unused::check_other_keys(metadata, &family, monitor)?;
    unused::check_tensors(&source, &family)?;
    Ok(family)
}
