//! Recognizing the adapters that PEFT saves. None is merged here, so each is refused or named.

use anyhow::Result;
use corvid_diagnostics::{abridged, refuse};

use super::Checkpoint;
use crate::files::Files;
use crate::findings::{Findings, listed};

pub const WEIGHTS_STEM: &str = "adapter_model";
const CONFIG: &str = "adapter_config.json";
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

/// Explains a missing config or missing weights, where an adapter is the reason.
pub fn refuse_alone(files: &Files) -> Result<()> {
    let Some(names) = adapter_files(files)? else { return Ok(()) };
    let base = files.json(CONFIG)?.or("base_model_name_or_path", "its base".to_owned())?;
    refuse!(
        "{files} holds only an adapter ({names}) for {}, and no whole model; {MERGE}",
        abridged(&base)
    )
}

/// The weights beside an adapter may be its base, or may have it merged in already.
pub fn warn_if_beside(files: &Files, findings: &Findings) -> Result<()> {
    if let Some(names) = adapter_files(files)? {
        findings.warn(format!(
            "{files} holds an adapter ({names}), which is not applied; unless the weights beside it \
             include it, the results are its base's, so {MERGE}"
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
