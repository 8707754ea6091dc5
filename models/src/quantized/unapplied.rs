//! What a quantized checkpoint has a server round besides its weights.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::checkpoint::Checkpoint;
use crate::config::Config;
use crate::files::Files;
use crate::findings::{Findings, listed};

/// The names of the tensors that calibrate each rounding end in these.
#[rustfmt::skip]
const ACTIVATION_SCALES: [&str; 8] = [
    ".input_scale", ".input_zero_point", ".input_global_scale", "activation_scale", ".act_scale",
    ".output_scale", ".output_zero_point", ".q_scale",
];
const KV_SCALES: [&str; 5] =
    [".k_scale", ".v_scale", ".kv_scale", ".k_zero_point", ".v_zero_point"];

/// The values that a quantization rounds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rounding {
    Weights,
    Activations,
    KvCache,
}

pub struct Unapplied {
    /// The type of a server's activations.
    activations: Option<String>,
    /// The tensors may show more than the config does.
    roundings: Mutex<BTreeSet<Rounding>>,
    findings: Findings,
}

impl Unapplied {
    pub fn new(section: &Config, activations: Option<String>) -> Result<Self> {
        let mut roundings =
            BTreeSet::from_iter(activations.as_ref().map(|_| Rounding::Activations));
        for key in ["kv_cache_scheme", "kv_cache_quant_algo"] {
            roundings.extend(section.get::<Value>(key)?.map(|_| Rounding::KvCache));
        }
        Ok(Self { activations, roundings: roundings.into(), findings: section.findings().clone() })
    }

    pub fn roundings(&self) -> Vec<Rounding> {
        self.lock().iter().copied().collect()
    }

    /// Says what the config has a server round.
    pub fn note(&self, files: &Files) {
        if let Some(dtype) = &self.activations {
            self.findings.note(format!(
                "a server also rounds the activations of {files} to {dtype}; only the rounding of its \
                 weights is measured here, so the loss is understated; to measure both, serve it and pass --endpoint"
            ));
        }
        if self.lock().contains(&Rounding::KvCache) {
            self.findings.note(format!(
                "the config of {files} has a server round the KV cache; that loss is not measured here"
            ));
        }
    }

    /// Removes the tensors that only a server needs, and names those that no note has covered.
    pub fn take_scales(&self, checkpoint: &mut Checkpoint, files: &Files) {
        for (rounding, values, endings) in [
            (Rounding::Activations, "activations", &ACTIVATION_SCALES[..]),
            (Rounding::KvCache, "KV cache", &KV_SCALES[..]),
        ] {
            let is_scale = |name: &&str| endings.iter().any(|ending| name.ends_with(ending));
            let scales = Vec::from_iter(checkpoint.names().filter(is_scale).map(String::from));
            scales.iter().for_each(|name| checkpoint.remove(name));
            let Some(names) = listed(scales) else { continue };
            self.lock().insert(rounding);
            if rounding == Rounding::KvCache || self.activations.is_none() {
                self.findings.note(format!(
                    "{files} holds scales by which a server rounds the {values} ({names}); they are \
                     not applied, so that loss is not measured"
                ));
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, BTreeSet<Rounding>> {
        self.roundings.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
