//! Choosing the weight files of the transformers layout, and naming those that are left out.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use corvid_diagnostics::{BadInput, OrRefuse, refuse};

use super::{Checkpoint, Index, adapter, damaged, safetensors, torch};
use crate::files::Files;
use crate::findings::{Findings, listed};

pub const SINGLE_FILE: &str = "model.safetensors";
const INDEX_ENDING: &str = ".index.json";

/// The files that transformers looks for, in its order.
const SAFETENSORS: [&str; 2] = [SINGLE_FILE, "model.safetensors.index.json"];
const PYTORCH: [&str; 2] = ["pytorch_model.bin", "pytorch_model.bin.index.json"];

impl Checkpoint {
    /// Fetches the weights, in one format only, sharded or not. A config may have `named` their file.
    pub fn discover(files: &Files, named: Option<&str>, findings: &Findings) -> Result<Self> {
        let candidates = named.map_or([SAFETENSORS, PYTORCH].concat(), |name| vec![name]);
        let Some(checkpoint) = Self::first_of(files, &candidates, findings)? else {
            adapter::refuse_as_base(files)?;
            let only = listed(weight_files(files)).map(|names| format!(", only {names}"));
            let wanted = format!("weights ({}){}", candidates.join(", "), only.unwrap_or_default());
            return Err(files.missing(&wanted));
        };
        checkpoint.warn_of_unread_files(files, findings);
        Ok(checkpoint)
    }

    pub fn first_of(
        files: &Files,
        candidates: &[&str],
        findings: &Findings,
    ) -> Result<Option<Self>> {
        for &name in candidates {
            let Some(path) = files.fetch(name)? else { continue };
            let mut checkpoint = Self::default();
            if name.ends_with(INDEX_ENDING) {
                checkpoint.add_shards(files, name, findings)?;
            } else {
                checkpoint.add(name.into(), index(name, &path)?);
            }
            return checkpoint.fetch(files).map(Some);
        }
        Ok(None)
    }

    /// As in transformers, the index only lists the shards, and the last copy of a tensor wins.
    fn add_shards(&mut self, files: &Files, index_name: &str, findings: &Findings) -> Result<()> {
        let places: BTreeMap<String, String> = files.json(index_name)?.require("weight_map")?;
        for shard in BTreeSet::from_iter(places.values()) {
            let Some(path) = files.fetch(shard)? else {
                let mut unlisted = weight_files(files);
                unlisted.retain(|name| !places.values().any(|shard| shard == name));
                if let Some(names) = listed(unlisted) {
                    refuse!(
                        "{files} has no {shard}, which {index_name} lists, but has {names}; if those are \
                         the weights, the index is stale, so write it again"
                    );
                }
                return Err(files.missing(&format!("{shard}, which {index_name} lists")));
            };
            let tensors = index(shard, &path)?;
            let names = tensors.iter().map(|(name, _)| name);
            let (intended, stale): (Vec<_>, Vec<_>) = (names.filter(|name| self.has(name)))
                .partition(|&name| places.get(name) == Some(shard));
            if let Some(names) = listed(intended) {
                findings.note(format!(
                    "{shard} of {files} replaces an earlier shard's {names}, as {index_name} says"
                ));
            }
            if let Some(names) = listed(stale) {
                refuse!(
                    "{shard} of {files} holds a second copy of {names}, which {index_name} does not put there; \
                     transformers would read this copy, so save the model again with the one that you mean"
                );
            }
            self.add(shard.clone(), tensors);
        }
        Ok(())
    }

    /// Saving into a folder leaves an earlier model's files there, and those may be the ones read.
    fn warn_of_unread_files(&self, files: &Files, findings: &Findings) {
        let mut unread = weight_files(files);
        unread.retain(|name| !self.file_names.contains(name));
        unread.retain(|name| !self.is_copied_in(files, name).unwrap_or(false));
        if let Some((unread, read)) = listed(unread).zip(listed(&self.file_names)) {
            findings.warn(format!(
                "{files} holds other weights in {unread}, which are not read; as in transformers, \
                 those in {read} are, so remove whichever are stale"
            ));
        }
    }

    /// Many models ship in both formats. The start of each tensor tells whether they are the same.
    fn is_copied_in(&self, files: &Files, name: &str) -> Result<bool> {
        // A clone may have left out the format that it does not need.
        let Ok(path) = files.require(name) else { return Ok(true) };
        let mut other = Self::default();
        other.add(name.into(), index(name, &path)?);
        let other = other.fetch(files)?;
        let shared = Vec::from_iter(other.names().filter(|name| self.has(name)));
        for name in &shared {
            let (ours, theirs) = (self.first_values(name)?, other.first_values(name)?);
            if ours.iter().zip(&theirs).any(|(a, b)| a != b) {
                return Ok(false);
            }
        }
        Ok(!shared.is_empty())
    }
}

fn index(name: &str, path: &Path) -> Result<Index> {
    let indexer = if name.ends_with(".safetensors") { safetensors::index } else { torch::index };
    match indexer(path) {
        Err(error) if error.is::<BadInput>() => Err(error),
        index => index.or_refuse(|cause| damaged(&path.display(), &cause)),
    }
}

/// Lists the files on this machine that may hold a whole model's weights.
fn weight_files(files: &Files) -> BTreeSet<String> {
    files.local_names().into_iter().filter(|name| holds_weights(name)).collect()
}

pub fn holds_weights(name: &str) -> bool {
    // Mistral ships a copy in its own layout, and FSDP saves one to resume from.
    const OTHER_USES: [&str; 3] = ["consolidated", "pytorch_model_fsdp", adapter::WEIGHTS_STEM];
    let is_pytorch = name.starts_with("pytorch_model") && name.ends_with(".bin");
    (is_pytorch || name.ends_with(".safetensors"))
        && !name.contains('/')
        && !name.starts_with('.')
        && !OTHER_USES.iter().any(|start| name.starts_with(start))
}
