//! The description of one layer: its norms, its mixer and its MLP.

use corvid_kernels::{DeltaHeads, Heads, QueryScaling};

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct LayerConfig {
    pub norms: Norms,
    pub mixer: MixerConfig,
    pub mlp: MlpConfig,
    /// The layer's whole output is multiplied by a stored number.
    pub scales_output: bool,
}

/// Where the mixer and the MLP each have a norm.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Norms {
    Before,
    /// Their outputs are normalized before they join the residual.
    After,
    Both,
}

/// The part of a layer through which a token sees earlier ones.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum MixerConfig {
    Attention(AttentionConfig),
    /// Gated DeltaNet. [`corvid_kernels::DeltaNet`] explains the fields.
    Recurrent {
        heads: DeltaHeads,
        cycles_key_heads: bool,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct AttentionConfig {
    pub heads: Heads,
    pub scale: f32,
    pub soft_cap: Option<f32>,
    pub sliding_window: Option<u32>,
    /// The index of the layer's RoPE among the network's, if it rotates.
    pub rotary: Option<usize>,
    pub query_scaling: Option<QueryScaling>,
    pub qk_norm: Option<NormSpan>,
    /// Each value head has a norm without weights.
    pub value_norm: bool,
    pub kv: KvSource,
    pub sinks: bool,
    /// The heads' outputs are multiplied by a sigmoid gate.
    pub gated: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NormSpan {
    EachHead,
    AllHeads,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KvSource {
    Projections,
    /// The projection of the keys gives the values too.
    KeyProjection,
    /// The layer attends to the keys and values of this earlier one.
    Layer(usize),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum MlpConfig {
    /// This is the size of its hidden layer.
    Dense(usize),
    Experts(ExpertsConfig),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ExpertsConfig {
    pub count: usize,
    /// The number of experts that each token takes.
    pub active: usize,
    /// The size of each expert's hidden layer.
    pub width: usize,
    /// The chosen experts' weights sum to 1.
    pub renormalize: bool,
    pub shared: Option<SharedExpert>,
}

/// A dense MLP that every token takes beside its experts, with the size of its hidden layer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SharedExpert {
    /// A sigmoid gate weighs its output, as in Qwen.
    Gated(usize),
    /// It, the router and the experts each have their own norms, and each expert a scale, as in Gemma.
    Normed(usize),
}

impl AttentionConfig {
    /// Returns causal attention with the first RoPE, and none of the options.
    pub fn plain(heads: Heads) -> Self {
        Self {
            heads,
            scale: (heads.size as f32).sqrt().recip(),
            soft_cap: None,
            sliding_window: None,
            rotary: Some(0),
            query_scaling: None,
            qk_norm: None,
            value_norm: false,
            kv: KvSource::Projections,
            sinks: false,
            gated: false,
        }
    }

    pub fn reuses_kv(&self) -> bool {
        matches!(self.kv, KvSource::Layer(_))
    }
}

impl LayerConfig {
    pub fn attention(&self) -> Option<&AttentionConfig> {
        if let MixerConfig::Attention(attention) = &self.mixer { Some(attention) } else { None }
    }

    pub fn delta_heads(&self) -> Option<DeltaHeads> {
        if let MixerConfig::Recurrent { heads, .. } = self.mixer { Some(heads) } else { None }
    }

    pub fn experts(&self) -> Option<&ExpertsConfig> {
        if let MlpConfig::Experts(experts) = &self.mlp { Some(experts) } else { None }
    }

    /// Returns the size of the hidden layer of the MLP that every token takes.
    pub fn dense_width(&self) -> Option<usize> {
        match self.mlp {
            MlpConfig::Dense(width) => Some(width),
            MlpConfig::Experts(experts) => {
                let (SharedExpert::Gated(width) | SharedExpert::Normed(width)) = experts.shared?;
                Some(width)
            }
        }
    }

    /// Returns the size of the dense MLP's hidden layer, or else of an expert's.
    pub fn mlp_width(&self) -> usize {
        self.dense_width().or(self.experts().map(|experts| experts.width)).unwrap_or(0)
    }
}
