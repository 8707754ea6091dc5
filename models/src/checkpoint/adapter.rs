//! Recognizing the adapters that PEFT saves, where they lie in place of a model or inside one.

use anyhow::Result;
use corvid_diagnostics::refuse;

use super::Checkpoint;
use super::discover::holds_weights;
use crate::files::Files;
use crate::findings::{Findings, listed};

pub const WEIGHTS_STEM: &str = "adapter_model";
/// The files that peft looks for, in its order.
pub const WEIGHTS: [&str; 2] = ["adapter_model.safetensors", "adapter_model.bin"];
pub const CONFIG: &str = "adapter_config.json";
const MERGE: &str = "merge it with PEFT's merge_and_unload(), and save the result";

/// The modules that PEFT's methods put into a network start with one of these.
const MODULES: [&str; 8] = [
    "lora_",
    "ia3_",
    "base_layer",
    "modules_to_save",
    "original_module",
    "trainable_tokens",
    "prompt_encoder",
    "prefix_encoder",
];

/// Tells whether the files are an adapter's, with no whole model beside it. Some trainers leave the
/// base's config there.
pub fn is_alone(files: &Files) -> Result<bool> {
    if files.fetch(CONFIG)?.is_none() {
        return Ok(false);
    }
    // A mirror may serve files and list none.
    let lacks_weights =
        |names: Vec<String>| !names.is_empty() && !names.iter().any(|name| holds_weights(name));
    Ok(files.fetch("config.json")?.is_none() || files.list().is_ok_and(lacks_weights))
}

/// Explains a missing config or missing weights, where an adapter is the reason.
pub fn refuse_as_base(files: &Files) -> Result<()> {
    let Some(names) = adapter_files(files)? else { return Ok(()) };
    refuse!(
        "{files} holds only an adapter ({names}), where a whole model is needed; pass its base as \
         --model, and a folder with {CONFIG} as --adapter"
    )
}

/// The weights beside an adapter may be its base, or may have it merged in already.
pub fn warn_if_beside(files: &Files, findings: &Findings) -> Result<()> {
    if let Some(names) = adapter_files(files)? {
        findings.warn(format!(
            "{files} holds an adapter ({names}), which is not applied; unless the weights beside it \
             include it, the results are its base's, so pass --adapter {files}"
        ));
    }
    Ok(())
}

pub fn refuse_inside(checkpoint: &Checkpoint, files: &Files) -> Result<()> {
    let is_module = |part: &str| MODULES.iter().any(|start| part.starts_with(start));
    match listed(checkpoint.names().filter(|name| name.split('.').any(is_module))) {
        Some(names) => {
            refuse!("the weights of {files} hold an unmerged adapter ({names}); {MERGE}")
        }
        None => Ok(()),
    }
}

fn adapter_files(files: &Files) -> Result<Option<String>> {
    let mut names = files.local_names();
    names.retain(|name| name.starts_with(WEIGHTS_STEM));
    names.extend(files.fetch(CONFIG)?.map(|_| CONFIG.into()));
    names.sort();
    Ok(listed(names))
}
