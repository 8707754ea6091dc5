//! The hash by which a run folder knows its model again. Manifests store it, so it must not change.

use std::path::PathBuf;

use anyhow::Result;
use corvid_hub::file_sha256;
use corvid_kernels::{Activation, Heads, NormKind, Rotary};
use rayon::ThreadPool;
use rayon::prelude::*;
use sha2::{Digest, Sha256};

use crate::architecture::{Architecture, AttentionConfig, Biases, Norms, Positions};
use crate::load::Loaded;
use crate::model::Model;

impl Model {
    /// Returns a SHA-256 over the files that decide the model's answers.
    pub fn fingerprint(&self, loaded: &Loaded) -> Result<String> {
        self.fingerprint_with(loaded.paths.clone(), &loaded.threads)
    }

    /// Returns the [`Self::fingerprint`] of a model that is not in memory.
    pub fn fingerprint_unloaded(&self, threads: &ThreadPool) -> Result<String> {
        let (_, checkpoint) = self.fetch(threads)?;
        let paths = checkpoint.map(|checkpoint| checkpoint.paths()).unwrap_or_default();
        self.fingerprint_with(paths, threads)
    }

    fn fingerprint_with(&self, mut paths: Vec<PathBuf>, threads: &ThreadPool) -> Result<String> {
        if self.source.gguf.is_none() {
            let files = &self.source.files;
            for name in
                ["config.json", "generation_config.json", "tokenizer_config.json", "tokenizer.json"]
            {
                paths.extend(files.fetch(name)?);
            }
            if files.fetch("tokenizer.json")?.is_none() {
                paths.extend(files.fetch("tokenizer.model")?);
            }
        }
        let hashes = paths.par_iter().map(|path| file_sha256(path, &self.monitor));
        let mut hashes = threads.install(|| hashes.collect::<Result<Vec<_>>>())?;
        hashes.extend(self.random_weights.then(|| canonical_text(&self.architecture)));
        hashes.extend(self.findings.marks());
        Ok(format!("{:x}", Sha256::digest(hashes.concat())))
    }
}

/// Returns the text that stands in for the files of random weights. It is spelled out, not derived,
/// so that renaming a field changes no fingerprint. A new field may add text only where it is in use.
fn canonical_text(architecture: &Architecture) -> String {
    let Architecture {
        family,
        vocabulary,
        hidden_size,
        context,
        positions,
        norm,
        norm_epsilon,
        ..
    } = architecture;
    let Architecture {
        gated_mlp,
        tied_embeddings,
        embedding_scale,
        embedding_norm,
        logit_soft_cap,
        ..
    } = architecture;
    let Biases { qkv, attention_output, mlp } = architecture.biases;
    let (first, attention) = (architecture.layers[0], architecture.first_attention());
    let (Heads { query, kv, size }, intermediate_size) = (attention.heads, first.mlp_width());
    let (attention_scale, attention_soft_cap) = (attention.scale, attention.soft_cap);
    let (qk_norm, post_norms) = (attention.qk_norm.is_some(), first.norms != Norms::Before);
    let layers =
        architecture.attentions().map(|AttentionConfig { sliding_window, rotary, .. }| {
            format!("LayerShape {{ window: {sliding_window:?}, rotary: {} }}", rotary.unwrap_or(0))
        });
    let layers = Vec::from_iter(layers).join(", ");
    let positions = match positions {
        Positions::Rotary(rotaries) => {
            let rotaries = rotaries.iter().map(|Rotary { frequencies, gain }| {
                format!("Rotary {{ frequencies: {frequencies:?}, gain: {gain:?} }}")
            });
            format!("Rotary([{}])", Vec::from_iter(rotaries).join(", "))
        }
        Positions::Learned => "Learned".into(),
        Positions::Alibi => "Alibi".into(),
    };
    let norm = match norm {
        NormKind::Rms => "Rms",
        NormKind::Layer => "Layer",
    };
    let activation = match architecture.activation {
        Activation::Silu => "Silu",
        Activation::GeluTanh => "GeluTanh",
        Activation::Sigmoid => "Sigmoid",
        Activation::ClampedSwiglu { .. } => "ClampedSwiglu",
    };
    let experts = first
        .experts()
        .map_or(String::new(), |own| format!(" {} of {} experts", own.active, own.count));
    format!(
        "Architecture {{ family: {family:?}, vocabulary: {vocabulary}, width: {hidden_size}, \
         mlp_width: {intermediate_size}, heads: Heads {{ query: {query}, kv: {kv}, size: {size} }}, \
         context: {context}, layers: [{layers}], positions: {positions}, norm: {norm}, \
         epsilon: {norm_epsilon:?}, activation: {activation}, gated: {gated_mlp}, \
         biases: Biases {{ qkv: {qkv}, attention_output: {attention_output}, mlp: {mlp} }}, \
         tied: {tied_embeddings}, embedding_scale: {embedding_scale:?}, \
         embedding_norm: {embedding_norm}, head_norms: {qk_norm}, output_norms: {post_norms}, \
         attention_scale: {attention_scale:?}, attention_cap: {attention_soft_cap:?}, \
         logit_cap: {logit_soft_cap:?} }}{experts}"
    )
}
