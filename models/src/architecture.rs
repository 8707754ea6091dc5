//! The description of a network that the one decoder follows, and the tensors that it calls for.

use anyhow::Result;
use corvid_diagnostics::refuse;
use corvid_kernels::{Activation, Geometry, Heads, KvType, NormKind, Rotary};

use crate::config::MAX_SIZE;

pub const MAX_VOCABULARY: usize = 1 << 21;

#[derive(Debug, Clone, PartialEq)]
pub struct Architecture {
    /// The `model_type` of transformers.
    pub family: String,
    /// The number of tokens that the model has logits for.
    pub vocabulary: usize,
    pub hidden_size: usize,
    /// The size of the MLP's hidden layer.
    pub intermediate_size: usize,
    pub heads: Heads,
    /// The most tokens that a sequence may hold.
    pub context: usize,
    pub(crate) layers: Vec<LayerConfig>,
    pub(crate) positions: Positions,
    pub(crate) norm: NormKind,
    pub(crate) norm_epsilon: f32,
    pub(crate) activation: Activation,
    pub(crate) gated_mlp: bool,
    pub(crate) biases: Biases,
    /// The output layer is the embedding.
    pub(crate) tied_embeddings: bool,
    pub(crate) embedding_scale: f32,
    pub(crate) embedding_norm: bool,
    /// Each query head and each key head is normalized.
    pub(crate) qk_norm: bool,
    /// The outputs of attention and MLP are normalized before they join the residual.
    pub(crate) post_norms: bool,
    pub(crate) attention_scale: f32,
    pub(crate) attention_soft_cap: Option<f32>,
    pub(crate) logit_soft_cap: Option<f32>,
}

/// The sizes that every family's config states.
#[derive(Debug, Clone, Copy)]
pub struct Dimensions {
    pub vocabulary: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub heads: Heads,
    pub context: usize,
    pub layers: usize,
}

/// The settings that may differ from one layer to the next.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct LayerConfig {
    pub sliding_window: Option<u32>,
    /// The index of the layer's RoPE in [`Positions::Rotary`].
    pub rotary: usize,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Positions {
    Rotary(Vec<Rotary>),
    /// A learned table has a row for each position of the context.
    Learned,
    Alibi,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Biases {
    pub qkv: bool,
    pub attention_output: bool,
    pub mlp: bool,
}

/// The place of a weight, and of its bias, in the network. Random weights are seeded by its hash,
/// so new variants of it and of [`Part`] go last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Role {
    Embedding,
    Positions,
    EmbeddingNorm,
    Layer(usize, Part),
    FinalNorm,
    Output,
}

/// The place of a weight within a layer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Part {
    AttentionNorm,
    Query,
    Key,
    Value,
    QueryNorm,
    KeyNorm,
    AttentionOutput,
    AfterAttentionNorm,
    MlpNorm,
    Gate,
    Up,
    Down,
    AfterMlpNorm,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum TensorKind {
    Weight,
    Bias,
}

impl Role {
    pub fn is_norm(self) -> bool {
        use Part::*;
        matches!(
            self,
            Self::EmbeddingNorm
                | Self::FinalNorm
                | Self::Layer(
                    _,
                    AttentionNorm
                        | QueryNorm
                        | KeyNorm
                        | AfterAttentionNorm
                        | MlpNorm
                        | AfterMlpNorm
                )
        )
    }
}

impl Architecture {
    /// Returns a network with RMS norms, a gated MLP and no biases. The caller sets its RoPE.
    pub(crate) fn like_llama(dimensions: Dimensions) -> Self {
        let Dimensions { vocabulary, hidden_size, intermediate_size, heads, context, layers } =
            dimensions;
        Self {
            family: String::new(),
            vocabulary,
            hidden_size,
            intermediate_size,
            heads,
            context,
            layers: vec![LayerConfig::default(); layers],
            positions: Positions::Rotary(Vec::new()),
            norm: NormKind::Rms,
            norm_epsilon: 1e-5,
            activation: Activation::Silu,
            gated_mlp: true,
            biases: Biases::default(),
            tied_embeddings: false,
            embedding_scale: 1.0,
            embedding_norm: false,
            qk_norm: false,
            post_norms: false,
            attention_scale: (heads.size as f32).sqrt().recip(),
            attention_soft_cap: None,
            logit_soft_cap: None,
        }
    }

    pub(crate) fn like_gpt2(dimensions: Dimensions) -> Self {
        Self {
            positions: Positions::Learned,
            norm: NormKind::Layer,
            activation: Activation::GeluTanh,
            gated_mlp: false,
            biases: Biases { qkv: true, attention_output: true, mlp: true },
            ..Self::like_llama(dimensions)
        }
    }

    /// Gives the second RoPE to the layers that have a sliding window, and the first to the others.
    pub(crate) fn set_global_and_local_rope(&mut self, rotaries: [Rotary; 2]) {
        self.positions = Positions::Rotary(rotaries.into());
        for layer in &mut self.layers {
            layer.rotary = usize::from(layer.sliding_window.is_some());
        }
    }

    pub(crate) fn limit_context(&mut self, limit: usize) {
        self.context = self.context.min(limit);
    }

    /// Refuses sizes that do not fit together, or are several times any real model's.
    pub(crate) fn check(&self, origin: &str) -> Result<()> {
        let Heads { query, kv, size } = self.heads;
        let limits = [
            ("vocabulary", self.vocabulary, MAX_VOCABULARY),
            ("width", self.hidden_size, 1 << 16),
            ("MLP width", self.intermediate_size, 1 << 18),
            ("number of heads", query, 1 << 10),
            ("head size", size, 1 << 10),
            ("context", self.context, MAX_SIZE),
        ];
        for (name, value, most) in limits {
            if !(1..=most).contains(&value) {
                refuse!("{origin}: the {name} must be from 1 to {most}, not {value}; correct it");
            }
        }
        if !(0.0..=1.0).contains(&self.norm_epsilon) {
            refuse!("{origin}: the norms' epsilon cannot be {}; correct it", self.norm_epsilon);
        }
        if !query.is_multiple_of(kv) {
            refuse!(
                "{origin}: {query} heads of size {size} cannot share {kv} KV heads; correct it"
            );
        }
        if self.rotaries().iter().any(|rotary| !(1..=size / 2).contains(&rotary.frequencies.len()))
        {
            refuse!("{origin}: the rotation does not fit heads of size {size}; correct it");
        }
        let mut factors = self
            .rotaries()
            .iter()
            .flat_map(|rotary| rotary.frequencies.iter().chain([&rotary.gain]));
        if !factors.all(|factor| *factor > 0.0 && factor.is_finite()) {
            refuse!("{origin} gives rotary angles that are not finite and positive; correct it");
        }
        Ok(())
    }

    pub fn kv_bytes_per_token(&self, kv: KvType) -> usize {
        self.layers.len() * 2 * self.heads.kv_width() * kv.bytes()
    }

    pub fn parameters(&self) -> usize {
        let sizes =
            self.tensors().map(|(role, kind)| self.shape(role, kind).iter().product::<usize>());
        sizes.fold(0, usize::saturating_add)
    }

    /// Returns the number of parameters in the largest tensor.
    pub fn largest_tensor(&self) -> usize {
        let sizes = self.tensors().map(|(role, kind)| self.shape(role, kind).iter().product());
        sizes.max().unwrap_or(0)
    }

    /// Estimates the peak size of one token's activations, which are in f32.
    pub fn activation_bytes_per_token(&self) -> usize {
        size_of::<f32>()
            * (4 * self.intermediate_size + 8 * self.hidden_size.max(self.heads.query_width()))
    }

    pub(crate) fn geometry(&self) -> Geometry<'_> {
        Geometry { heads: self.heads, rotaries: self.rotaries(), vocabulary: self.vocabulary }
    }

    pub(crate) fn rotaries(&self) -> &[Rotary] {
        match &self.positions {
            Positions::Rotary(rotaries) => rotaries,
            Positions::Learned | Positions::Alibi => &[],
        }
    }

    /// Lists every tensor of the network.
    pub(crate) fn tensors(&self) -> impl Iterator<Item = (Role, TensorKind)> {
        use Part::*;
        let parts = [
            AttentionNorm,
            Query,
            Key,
            Value,
            QueryNorm,
            KeyNorm,
            AttentionOutput,
            AfterAttentionNorm,
            MlpNorm,
            Gate,
            Up,
            Down,
            AfterMlpNorm,
        ];
        let layers = (0..self.layers.len())
            .flat_map(move |layer| parts.map(|part| Role::Layer(layer, part)));
        ([Role::Embedding, Role::Positions, Role::EmbeddingNorm].into_iter())
            .chain(layers)
            .chain([Role::FinalNorm, Role::Output])
            .flat_map(|role| [(role, TensorKind::Weight), (role, TensorKind::Bias)])
            .filter(|&(role, kind)| {
                self.has(role) && (kind == TensorKind::Weight || self.has_bias(role))
            })
    }

    /// Returns the matrix that turns hidden states into logits.
    pub(crate) fn output_role(&self) -> Role {
        if self.tied_embeddings { Role::Embedding } else { Role::Output }
    }

    pub(crate) fn has(&self, role: Role) -> bool {
        match role {
            Role::Positions => self.positions == Positions::Learned,
            Role::EmbeddingNorm => self.embedding_norm,
            Role::Output => !self.tied_embeddings,
            Role::Layer(_, Part::QueryNorm | Part::KeyNorm) => self.qk_norm,
            Role::Layer(_, Part::AfterAttentionNorm | Part::AfterMlpNorm) => self.post_norms,
            Role::Layer(_, Part::Gate) => self.gated_mlp,
            _ => true,
        }
    }

    pub(crate) fn has_bias(&self, role: Role) -> bool {
        match role {
            Role::Layer(_, Part::Query | Part::Key | Part::Value) => self.biases.qkv,
            Role::Layer(_, Part::AttentionOutput) => self.biases.attention_output,
            Role::Layer(_, Part::Gate | Part::Up | Part::Down) => self.biases.mlp,
            _ => role.is_norm() && self.norm == NormKind::Layer,
        }
    }

    /// Returns a tensor's shape as outputs by inputs. A norm's weight or a bias is one column.
    pub(crate) fn shape(&self, role: Role, kind: TensorKind) -> [usize; 2] {
        let [outputs, inputs] = match role {
            Role::Embedding | Role::Output => [self.vocabulary, self.hidden_size],
            Role::Positions => [self.context, self.hidden_size],
            Role::Layer(_, Part::Query) => [self.heads.query_width(), self.hidden_size],
            Role::Layer(_, Part::Key | Part::Value) => [self.heads.kv_width(), self.hidden_size],
            Role::Layer(_, Part::AttentionOutput) => [self.hidden_size, self.heads.query_width()],
            Role::Layer(_, Part::Gate | Part::Up) => [self.intermediate_size, self.hidden_size],
            Role::Layer(_, Part::Down) => [self.hidden_size, self.intermediate_size],
            Role::Layer(_, Part::QueryNorm | Part::KeyNorm) => [self.heads.size, 1],
            _ => [self.hidden_size, 1],
        };
        [outputs, if kind == TensorKind::Bias { 1 } else { inputs }]
    }

    /// Returns each head's ALiBi slope. They form a geometric series, with a second one interleaved
    /// past a power of two.
    pub(crate) fn alibi_slopes(&self) -> Option<Vec<f32>> {
        let base = 1usize << self.heads.query.ilog2();
        let slope = |head: usize| match head.checked_sub(base) {
            None => (head + 1) as f32,
            Some(extra) => extra as f32 + 0.5,
        };
        let slopes = (0..self.heads.query).map(|head| (-8.0 * slope(head) / base as f32).exp2());
        (self.positions == Positions::Alibi).then(|| slopes.collect())
    }
}
