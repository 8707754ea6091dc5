//! The tensors that a network calls for, and their shapes.

use corvid_kernels::NormKind;

use super::{Architecture, KvSource, LayerConfig, NormSpan, Norms, Positions, SharedExpert};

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
    /// These three make the inputs that each layer gets from the token alone.
    LayerInputEmbedding,
    LayerInputProjection,
    LayerInputNorm,
}

macro_rules! parts {
    ($($(#[$doc:meta])* $part:ident,)+) => {
        /// The place of a weight within a layer.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        pub enum Part { $($(#[$doc])* $part,)+ }

        const PARTS: &[Part] = &[$(Part::$part,)+];
    };
}

parts! {
    MixerNorm,
    Query,
    Key,
    Value,
    QueryNorm,
    KeyNorm,
    AttentionOutput,
    AfterMixerNorm,
    MlpNorm,
    Gate,
    Up,
    Down,
    AfterMlpNorm,
    AttentionGate,
    Sinks,
    /// The projection to a recurrent layer's queries, keys and values.
    DeltaInput,
    DeltaBeta,
    DeltaAlpha,
    Convolution,
    DecayRates,
    TimeBiases,
    DeltaNorm,
    DeltaGate,
    DeltaOutput,
    Router,
    /// Each of these three holds the rows of all experts, one expert after another.
    ExpertGate,
    ExpertUp,
    ExpertDown,
    SharedExpertGate,
    RouterNorm,
    ExpertScales,
    ExpertsNorm,
    AfterExpertsNorm,
    AfterSharedExpertNorm,
    LayerInputGate,
    LayerInputOutput,
    AfterLayerInputNorm,
    OutputScale,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum TensorKind {
    Weight,
    Bias,
}

impl Role {
    pub fn is_norm(self) -> bool {
        use Part::*;
        let Self::Layer(_, part) = self else {
            return matches!(self, Self::EmbeddingNorm | Self::FinalNorm | Self::LayerInputNorm);
        };
        matches!(part, MixerNorm | QueryNorm | KeyNorm | DeltaNorm | AfterMixerNorm)
            || matches!(part, MlpNorm | AfterMlpNorm | AfterLayerInputNorm)
            || matches!(part, RouterNorm | ExpertsNorm | AfterExpertsNorm | AfterSharedExpertNorm)
    }

    /// Returns whether the weight is multiplied or looked up. All others are small, and run in f32.
    pub fn is_matrix(self) -> bool {
        use Part::*;
        let is_elementwise = matches!(
            self,
            Self::Layer(
                _,
                Sinks | Convolution | DecayRates | TimeBiases | ExpertScales | OutputScale
            )
        );
        !is_elementwise && !self.is_norm()
    }
}

impl Architecture {
    /// Lists every tensor of the network.
    pub(crate) fn tensors(&self) -> impl Iterator<Item = (Role, TensorKind)> {
        let layers = (0..self.layers.len())
            .flat_map(|layer| PARTS.iter().map(move |&part| Role::Layer(layer, part)));
        ([Role::Embedding, Role::Positions, Role::EmbeddingNorm].into_iter())
            .chain([Role::LayerInputEmbedding, Role::LayerInputProjection, Role::LayerInputNorm])
            .chain(layers)
            .chain([Role::FinalNorm, Role::Output])
            .filter(|&role| self.has(role))
            .flat_map(|role| [(role, TensorKind::Weight), (role, TensorKind::Bias)])
            .filter(|&(role, kind)| kind == TensorKind::Weight || self.has_bias(role))
    }

    /// Returns the matrix that turns hidden states into logits.
    pub(crate) fn output_role(&self) -> Role {
        if self.tied_embeddings { Role::Embedding } else { Role::Output }
    }

    /// Returns a matrix whose type is that of most weights.
    pub(crate) fn typical_role(&self) -> Role {
        Role::Layer(0, if self.layers[0].experts().is_some() { Part::ExpertUp } else { Part::Up })
    }

    pub(crate) fn has(&self, role: Role) -> bool {
        (role != Role::Output || !self.tied_embeddings) && self.weight_shape(role).is_some()
    }

    pub(crate) fn has_bias(&self, role: Role) -> bool {
        use Part::*;
        match role {
            Role::Layer(_, Query | Key | Value | AttentionGate) => self.biases.qkv,
            Role::Layer(_, AttentionOutput) => self.biases.attention_output,
            Role::Layer(_, Gate | Up | Down | Router | ExpertGate | ExpertUp | ExpertDown) => {
                self.biases.mlp
            }
            _ => role.is_norm() && self.norm == NormKind::Layer,
        }
    }

    /// Returns the shape of a tensor that the network has, as outputs by inputs. A vector is one column.
    pub(crate) fn shape(&self, role: Role, kind: TensorKind) -> [usize; 2] {
        let [outputs, inputs] = self.weight_shape(role).expect("the network has this tensor");
        [outputs, if kind == TensorKind::Bias { 1 } else { inputs }]
    }

    fn weight_shape(&self, role: Role) -> Option<[usize; 2]> {
        let (hidden, layer_inputs) =
            (self.hidden_size, self.layer_input_size.map(|size| size * self.layers.len()));
        match role {
            Role::Embedding | Role::Output => Some([self.vocabulary, hidden]),
            Role::Positions => {
                (self.positions == Positions::Learned).then_some([self.context, hidden])
            }
            Role::EmbeddingNorm => self.embedding_norm.then_some([hidden, 1]),
            Role::FinalNorm => Some([hidden, 1]),
            Role::LayerInputEmbedding => Some([self.vocabulary, layer_inputs?]),
            Role::LayerInputProjection => Some([layer_inputs?, hidden]),
            Role::LayerInputNorm => Some([self.layer_input_size?, 1]),
            Role::Layer(index, part) => self.part_shape(&self.layers[index], part),
        }
    }

    fn part_shape(&self, layer: &LayerConfig, part: Part) -> Option<[usize; 2]> {
        use Part::*;
        let (hidden, attention, delta) = (self.hidden_size, layer.attention(), layer.delta_heads());
        let (experts, shared) =
            (layer.experts(), layer.experts().and_then(|experts| experts.shared));
        let normed = matches!(shared, Some(SharedExpert::Normed(_)));
        let norm_size = |all_heads| match attention?.qk_norm? {
            NormSpan::EachHead => Some(attention?.heads.size),
            NormSpan::AllHeads => Some(all_heads),
        };
        Some(match part {
            MixerNorm | MlpNorm if layer.norms != Norms::After => [hidden, 1],
            AfterMixerNorm | AfterMlpNorm if layer.norms != Norms::Before => [hidden, 1],

            Query => [attention?.heads.query_width(), hidden],
            Key if !attention?.reuses_kv() => [attention?.heads.kv_width(), hidden],
            Value if attention?.kv == KvSource::Projections => {
                [attention?.heads.kv_width(), hidden]
            }
            QueryNorm => [norm_size(attention?.heads.query_width())?, 1],
            KeyNorm if !attention?.reuses_kv() => [norm_size(attention?.heads.kv_width())?, 1],
            Sinks if attention?.sinks => [attention?.heads.query, 1],
            AttentionGate if attention?.gated => [attention?.heads.query_width(), hidden],
            AttentionOutput => [hidden, attention?.heads.query_width()],

            DeltaInput => [delta?.channels(), hidden],
            DeltaBeta | DeltaAlpha => [delta?.value, hidden],
            Convolution => [delta?.channels(), delta?.taps],
            DecayRates | TimeBiases => [delta?.value, 1],
            DeltaNorm => [delta?.value_size, 1],
            DeltaGate => [delta?.value_width(), hidden],
            DeltaOutput => [hidden, delta?.value_width()],

            Gate if self.gated_mlp => [layer.dense_width()?, hidden],
            Up => [layer.dense_width()?, hidden],
            Down => [hidden, layer.dense_width()?],

            Router => [experts?.count, hidden],
            ExpertGate | ExpertUp => [experts?.count * experts?.width, hidden],
            ExpertDown => [experts?.count * hidden, experts?.width],
            SharedExpertGate if matches!(shared?, SharedExpert::Gated(_)) => [1, hidden],
            RouterNorm | ExpertsNorm | AfterExpertsNorm | AfterSharedExpertNorm if normed => {
                [hidden, 1]
            }
            ExpertScales if normed => [experts?.count, 1],

            LayerInputGate => [self.layer_input_size?, hidden],
            LayerInputOutput => [hidden, self.layer_input_size?],
            AfterLayerInputNorm if self.layer_input_size.is_some() => [hidden, 1],
            OutputScale if layer.scales_output => [1, 1],
            _ => return None,
        })
    }
}
