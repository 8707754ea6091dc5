//! The description of a network that the one decoder follows.

mod check;
mod layer;
mod tensors;

use std::ops::Range;

use corvid_kernels::{Activation, DeltaHeads, Heads, KvType, NormKind, Rotary};

pub use self::layer::{
    AttentionConfig, ExpertsConfig, KvSource, LayerConfig, MixerConfig, MlpConfig, NormSpan, Norms,
    SharedExpert,
};
pub use self::tensors::{Part, Role, TensorKind};

pub const MAX_VOCABULARY: usize = 1 << 21;

#[derive(Debug, Clone, PartialEq)]
pub struct Architecture {
    /// The `model_type` of transformers.
    pub family: String,
    /// The number of tokens that the model has logits for.
    pub vocabulary: usize,
    pub hidden_size: usize,
    /// The most tokens that a sequence may hold.
    pub context: usize,
    pub(crate) layers: Vec<LayerConfig>,
    /// The number of further layers that guess tokens ahead. They never run, but mixes count them.
    pub(crate) draft_layers: u8,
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
    /// The size of the input that each layer gets from the token alone, as in Gemma's small models.
    pub(crate) layer_input_size: Option<usize>,
    /// The factor on what a mixer or an MLP adds to the residual. It needs [`Norms::Before`].
    pub(crate) residual_scale: f32,
    pub(crate) logit_scale: f32,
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
    /// This covers a router and its experts too.
    pub mlp: bool,
}

impl Architecture {
    /// Returns a network with RMS norms, a gated MLP and no biases. The caller sets its RoPE.
    pub(crate) fn like_llama(dimensions: Dimensions) -> Self {
        let Dimensions { vocabulary, hidden_size, intermediate_size, heads, context, layers } =
            dimensions;
        let layer = LayerConfig {
            norms: Norms::Before,
            mixer: MixerConfig::Attention(AttentionConfig::plain(heads)),
            mlp: MlpConfig::Dense(intermediate_size),
            scales_output: false,
        };
        Self {
            family: String::new(),
            vocabulary,
            hidden_size,
            context,
            layers: vec![layer; layers],
            draft_layers: 0,
            positions: Positions::Rotary(Vec::new()),
            norm: NormKind::Rms,
            norm_epsilon: 1e-5,
            activation: Activation::Silu,
            gated_mlp: true,
            biases: Biases::default(),
            tied_embeddings: false,
            embedding_scale: 1.0,
            embedding_norm: false,
            layer_input_size: None,
            residual_scale: 1.0,
            logit_scale: 1.0,
            logit_soft_cap: None,
        }
    }

    pub(crate) fn like_gpt2(dimensions: Dimensions) -> Self {
        let mut architecture = Self {
            positions: Positions::Learned,
            norm: NormKind::Layer,
            activation: Activation::GeluTanh,
            gated_mlp: false,
            biases: Biases { qkv: true, attention_output: true, mlp: true },
            ..Self::like_llama(dimensions)
        };
        architecture.set_attention(|attention| attention.rotary = None);
        architecture
    }

    pub(crate) fn attentions(&self) -> impl Iterator<Item = &AttentionConfig> {
        self.layers.iter().filter_map(LayerConfig::attention)
    }

    /// Yields the attention of each layer that has one, with the layer's index.
    pub(crate) fn attentions_mut(&mut self) -> impl Iterator<Item = (usize, &mut AttentionConfig)> {
        self.layers.iter_mut().enumerate().filter_map(|(index, layer)| match &mut layer.mixer {
            MixerConfig::Attention(attention) => Some((index, attention)),
            MixerConfig::Recurrent { .. } => None,
        })
    }

    pub(crate) fn first_attention(&self) -> &AttentionConfig {
        self.attentions().next().expect("some layer attends")
    }

    pub(crate) fn set_attention(&mut self, change: impl Fn(&mut AttentionConfig)) {
        self.attentions_mut().for_each(|(_, attention)| change(attention));
    }

    pub(crate) fn set_norms(&mut self, norms: Norms) {
        self.layers.iter_mut().for_each(|layer| layer.norms = norms);
    }

    pub(crate) fn set_experts(&mut self, experts: ExpertsConfig) {
        self.layers.iter_mut().for_each(|layer| layer.mlp = MlpConfig::Experts(experts));
    }

    /// Gives the second RoPE to the layers that have a sliding window, and the first to the others.
    pub(crate) fn set_global_and_local_rope(&mut self, rotaries: [Rotary; 2]) {
        self.positions = Positions::Rotary(rotaries.into());
        self.set_attention(|own| own.rotary = Some(usize::from(own.sliding_window.is_some())));
    }

    /// Has each of the last `count` layers reuse the keys and values of the last layer before them
    /// that has the same window.
    pub(crate) fn share_kv_in_last(&mut self, count: usize) {
        let first = self.layers.len().saturating_sub(count);
        let mut sources = Vec::new();
        for (index, attention) in self.attentions_mut() {
            if index < first {
                sources.push((index, attention.sliding_window));
            } else {
                // A layer that finds none names itself, which the check refuses.
                let source =
                    sources.iter().rfind(|(_, window)| *window == attention.sliding_window);
                attention.kv = KvSource::Layer(source.map_or(index, |&(source, _)| source));
            }
        }
    }

    pub(crate) fn limit_context(&mut self, limit: usize) {
        self.context = self.context.min(limit);
    }

    pub fn layer_count(&self) -> usize {
        self.layers.len()
    }

    /// Returns how many of RoPE's pairs llama.cpp keeps side by side in a head, whatever the
    /// checkpoint's own order is.
    pub(crate) fn pairs_interleaved_in_gguf(&self) -> usize {
        #[rustfmt::skip]
        const FAMILIES: [&str; 11] = [
            "chatglm", "glm", "glm4", "granite", "granitemoe", "llama", "ministral3", "mistral",
            "mistral3", "mixtral", "smollm3",
        ];
        let rotary = self.rotaries().first().filter(|_| FAMILIES.contains(&&*self.family));
        rotary.map_or(0, |rotary| rotary.frequencies.len())
    }

    pub fn kv_bytes_per_token(&self, kv: KvType) -> usize {
        self.kv_bytes_in(0..self.layers.len(), kv)
    }

    /// Returns the size of one token's keys and values in some of the layers.
    pub fn kv_bytes_in(&self, layers: Range<usize>, kv: KvType) -> usize {
        let attentions = self.layers[layers].iter().filter_map(LayerConfig::attention);
        let storing = attentions.filter(|attention| !attention.reuses_kv());
        storing.map(|attention| kv.bytes(2 * attention.heads.kv_width())).sum()
    }

    /// Returns the size of one recurrent state, which is 0 in a network that has none.
    pub fn state_bytes(&self) -> usize {
        self.state_bytes_in(0..self.layers.len())
    }

    pub fn state_bytes_in(&self, layers: Range<usize>) -> usize {
        let recurrent = self.layers[layers].iter().filter_map(LayerConfig::delta_heads);
        recurrent.map(DeltaHeads::state_bytes).sum()
    }

    /// Returns how many tokens pass for each that one expert takes. In a dense network it is 1.
    pub fn tokens_per_expert_row(&self) -> usize {
        let experts = self.layers.iter().filter_map(LayerConfig::experts);
        experts.map(|experts| experts.count / experts.active).max().unwrap_or(1)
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
        let in_layer = |layer: &LayerConfig| {
            let mixer = match layer.mixer {
                MixerConfig::Attention(attention) => attention.heads.query_width(),
                MixerConfig::Recurrent { heads, .. } => heads.input_width() / 2,
            };
            let experts =
                layer.experts().map(|own| own.active * (2 * self.hidden_size + 3 * own.width));
            4 * layer.dense_width().unwrap_or(0)
                + experts.unwrap_or(0)
                + 8 * self.hidden_size.max(mixer)
        };
        let layer_inputs = 3 * self.layer_input_size.unwrap_or(0) * self.layers.len();
        size_of::<f32>() * (self.layers.iter().map(in_layer).max().unwrap_or(0) + layer_inputs)
    }

    /// Lists each shape of attention heads once.
    pub(crate) fn head_shapes(&self) -> Vec<Heads> {
        let mut shapes = Vec::new();
        for AttentionConfig { heads, .. } in self.attentions() {
            shapes.extend((!shapes.contains(heads)).then_some(*heads));
        }
        shapes
    }

    pub(crate) fn rotaries(&self) -> &[Rotary] {
        match &self.positions {
            Positions::Rotary(rotaries) => rotaries,
            Positions::Learned | Positions::Alibi => &[],
        }
    }

    /// Returns each head's ALiBi slope. They form a geometric series, with a second one interleaved
    /// past a power of two.
    pub(crate) fn alibi_slopes(&self, heads: Heads) -> Option<Vec<f32>> {
        let base = 1usize << heads.query.ilog2();
        let slope = |head: usize| match head.checked_sub(base) {
            None => (head + 1) as f32,
            Some(extra) => extra as f32 + 0.5,
        };
        let slopes = (0..heads.query).map(|head| (-8.0 * slope(head) / base as f32).exp2());
        (self.positions == Positions::Alibi).then(|| slopes.collect())
    }
}
