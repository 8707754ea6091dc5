//! What an architecture is read from, and the keys that several architectures read alike.

use std::fmt::Display;

use anyhow::Result;
use corvid_diagnostics::{BadInput, Monitor, refuse};
use corvid_kernels::{Heads, NormKind};
use serde::Deserialize;

use super::names::LAYOUT;
use crate::architecture::{
    Architecture, AttentionConfig, Biases, Dimensions, ExpertsConfig, MlpConfig, Part, Role,
    TensorKind,
};
use crate::checkpoint::Checkpoint;
use crate::config::{Config, MAX_SIZE};
use crate::family::layer_count;

pub const WINDOW: &str = "attention.sliding_window";
pub const WINDOW_PATTERN: &str = "attention.sliding_window_pattern";
pub const MLP_WIDTH: &str = "feed_forward_length";
pub const EXPERT_WIDTH: &str = "expert_feed_forward_length";
pub const SHARED_EXPERT_WIDTH: &str = "expert_shared_feed_forward_length";

pub struct Source<'a> {
    /// The keys under the architecture's name.
    pub config: Config,
    pub checkpoint: &'a Checkpoint,
    pub monitor: &'a Monitor,
    /// The tensors that the reader has accounted for, though the layout has no place for them.
    pub other_tensors: Vec<String>,
}

/// Which layers have the sliding window.
#[derive(Deserialize)]
#[serde(untagged)]
enum WindowPattern {
    /// The last of every so many layers has none. With 0, all have it.
    Period(usize),
    ByLayer(Vec<bool>),
}

impl Source<'_> {
    /// Reads Llama's architecture without its RoPE, from the keys that its relatives share.
    pub fn like_llama(&self) -> Result<Architecture> {
        let has_bias = |part| self.has(Role::Layer(0, part), TensorKind::Bias);
        let biases = Biases {
            qkv: has_bias(Part::Query),
            attention_output: has_bias(Part::AttentionOutput),
            mlp: has_bias(Part::Down),
        };
        Ok(Architecture { biases, ..self.base_architecture(Architecture::like_llama)? })
    }

    pub fn base_architecture(&self, kin: fn(Dimensions) -> Architecture) -> Result<Architecture> {
        let embedding = self.checkpoint.entry("token_embd.weight");
        let Some(&[vocabulary, _]) = embedding.map(|entry| &entry.shape[..]) else {
            refuse!("{} holds no weights; pass a whole model", self.config.origin());
        };
        let hidden_size = self.config.size(&["embedding_length"], None)?;
        let queries = self.sizes_by_layer("attention.head_count", None)?;
        let kvs = match self.config.has("attention.head_count_kv") {
            true => self.sizes_by_layer("attention.head_count_kv", None)?,
            false => queries.clone(),
        };
        let size = self.head_size("", Some(hidden_size / queries[0]))?;
        // A network whose experts have a width of their own may lack this one.
        let widths = self.sizes_by_layer(MLP_WIDTH, self.config.has(EXPERT_WIDTH).then_some(1))?;
        let mut architecture = kin(Dimensions {
            vocabulary,
            hidden_size,
            intermediate_size: widths[0],
            heads: Heads { query: queries[0], kv: kvs[0], size },
            context: self.config.size(&["context_length"], None)?,
            layers: widths.len(),
        });
        for (index, AttentionConfig { heads, .. }) in architecture.attentions_mut() {
            (heads.query, heads.kv) = (queries[index], kvs[index]);
        }
        for (layer, width) in architecture.layers.iter_mut().zip(widths) {
            layer.mlp = MlpConfig::Dense(width);
        }
        architecture.norm_epsilon = self.norm_epsilon(architecture.norm)?;
        architecture.tied_embeddings = !self.has(Role::Output, TensorKind::Weight);
        Ok(architecture)
    }

    /// Reads the size of key heads, which value heads must have too. The keys end in `suffix`.
    pub fn head_size(&self, suffix: &str, default: Option<usize>) -> Result<usize> {
        let [key, value] = ["key", "value"].map(|own| format!("attention.{own}_length{suffix}"));
        let size = self.config.size(&[&key], default)?;
        match self.config.size(&[&value], Some(size))? {
            other if other != size => Err(self.config.unsupported(&value, other)),
            _ => Ok(size),
        }
    }

    /// Reads a size that a file may give once, or for each layer.
    fn sizes_by_layer(&self, key: &str, default: Option<usize>) -> Result<Vec<usize>> {
        let count = layer_count(&self.config, &["block_count"])?;
        let is_size = |size: &usize| (1..=MAX_SIZE).contains(size);
        match self.config.get::<Vec<usize>>(key).ok().flatten() {
            None => Ok(vec![self.config.size(&[key], default)?; count]),
            Some(sizes) if sizes.len() == count && sizes.iter().all(is_size) => Ok(sizes),
            Some(sizes) => Err(self.config.unsupported(key, format!("{sizes:?}"))),
        }
    }

    /// Reads a size that a file may give for each layer, but that must be the same in all.
    pub fn size_in_all_layers(&self, key: &str, default: Option<usize>) -> Result<usize> {
        match &self.sizes_by_layer(key, default)?[..] {
            [first, rest @ ..] if rest.iter().all(|size| size == first) => Ok(*first),
            sizes => Err(self.config.unsupported(key, format!("{sizes:?}"))),
        }
    }

    /// Reads a list with an entry for each layer.
    pub fn flags_by_layer(&self, key: &str) -> Result<Option<Vec<bool>>> {
        let count = layer_count(&self.config, &["block_count"])?;
        match self.config.get::<Vec<bool>>(key)? {
            Some(flags) if flags.len() != count => refuse!(
                "{}: '{key}' must have {count} entries, not {}; convert the model again",
                self.config.origin(),
                flags.len()
            ),
            flags => Ok(flags),
        }
    }

    /// Reads a factor or a cap that 0 switches off.
    pub fn unless_zero(&self, key: &str) -> Result<Option<f32>> {
        if self.config.or(key, 0.0)? == 0.0 { Ok(None) } else { self.config.positive(key) }
    }

    fn norm_epsilon(&self, norm: NormKind) -> Result<f32> {
        const USUAL: f32 = 1e-5;
        let key = match norm {
            NormKind::Rms => "attention.layer_norm_rms_epsilon",
            NormKind::Layer => "attention.layer_norm_epsilon",
        };
        Ok(self.config.get(key)?.unwrap_or_else(|| {
            self.monitor.warn(format!(
                "{} lacks '{key}', which llama.cpp requires, so {USUAL:e} is assumed; convert the model again",
                self.config.origin()
            ));
            USUAL
        }))
    }

    /// Gives a window of `size`, unless that is 0, to the layers that the file's pattern names, or
    /// else to all but the last of every `period`.
    pub fn set_windows(
        &self,
        architecture: &mut Architecture,
        size: u32,
        period: usize,
    ) -> Result<()> {
        let pattern = self.config.or(WINDOW_PATTERN, WindowPattern::Period(period))?;
        for (index, attention) in architecture.attentions_mut() {
            let is_local = match &pattern {
                WindowPattern::Period(period) => !(index + 1).is_multiple_of(*period),
                WindowPattern::ByLayer(local) => local.get(index) == Some(&true),
            };
            attention.sliding_window = (is_local && size > 0).then_some(size);
        }
        Ok(())
    }

    /// Reads experts whose weights sum to 1, and that have no shared one beside them.
    pub fn experts(&self, width: usize) -> Result<ExpertsConfig> {
        Ok(ExpertsConfig {
            count: self.config.size(&["expert_count"], None)?,
            active: self.size_in_all_layers("expert_used_count", None)?,
            width,
            renormalize: true,
            shared: None,
        })
    }

    pub fn has(&self, role: Role, kind: TensorKind) -> bool {
        self.checkpoint.has(&LAYOUT.name(Some(self.checkpoint), role, kind))
    }

    pub fn lacks(&self, key: &str) -> anyhow::Error {
        BadInput(format!("{} lacks '{key}'; convert the model again", self.config.origin())).into()
    }

    /// Sends a note whose subject is the file.
    pub fn note(&self, predicate: impl Display) {
        self.monitor.note(format!("{} {predicate}", self.config.origin()));
    }
}
