//! Reading a network's tensors into a decoder.
//!
//! Several constant factors need no operation of their own, since they are folded into a norm here.

use std::f32::consts::FRAC_1_SQRT_2;

use anyhow::Result;
use corvid_diagnostics::refuse;
use corvid_kernels::{
    Activation, Attention, Backend, DeltaHeads, DeltaNet, ExpertWeights, Experts, KvType, Linear,
    Norm, NormKind, Routing, Weights,
};

use super::{
    Decoder, Dense, Device, Embedding, Layer, LayerInput, LayerInputs, Mixer, Mixture, Mlp, Output,
    Shared,
};
use crate::architecture::{
    Architecture, AttentionConfig, ExpertsConfig, KvSource, MixerConfig, MlpConfig, Part, Role,
    SharedExpert, TensorKind,
};

/// Returns a tensor in the shape that [`Architecture::shape`] gives and the type that it runs in.
pub type ReadTensor<'a> = &'a mut (dyn FnMut(Role, TensorKind) -> Result<Weights> + Send);

impl<B: Backend> Decoder<B> {
    /// Each backend takes its count in `layers_by_device`, which is at least one.
    pub fn load(
        backends: Vec<B>,
        layers_by_device: &[usize],
        architecture: &Architecture,
        kv: KvType,
        read_tensor: ReadTensor,
    ) -> Result<Self> {
        let mut loader = Loader::new(backends, architecture, kv, read_tensor);
        let last = layers_by_device.len() - 1;
        // The largest tensors come first, while there is most memory to convert them.
        let embedding = loader.embedding()?;
        loader.device = last;
        let is_own = !architecture.tied_embeddings || last > 0;
        let output = is_own.then(|| loader.matrix(&[architecture.output_role()])).transpose()?;
        for (device, &count) in layers_by_device.iter().enumerate() {
            loader.device = device;
            loader.add_layers(count)?;
        }
        let final_norm = loader.final_norm()?;
        let Loader { devices, mut layers, .. } = loader;
        if let Some(Layer { mixer: Mixer::Attention { attention, .. }, .. }) = layers.last_mut() {
            attention.only_logits_rows = true;
        }
        Ok(Self {
            devices,
            architecture: architecture.clone(),
            embedding,
            layers,
            final_norm,
            output,
        })
    }
}

/// Reads tensors, and hands them to the backend of the layer that is being loaded.
pub(super) struct Loader<'a, 'b, B: Backend> {
    pub devices: Vec<Device<B>>,
    device: usize,
    /// The layers from `first_layer` up to the one that is being loaded.
    pub layers: Vec<Layer<B>>,
    pub first_layer: usize,
    architecture: &'a Architecture,
    kv: KvType,
    read_tensor: ReadTensor<'b>,
}

impl<'a, 'b, B: Backend> Loader<'a, 'b, B> {
    pub fn new(
        backends: impl IntoIterator<Item = B>,
        architecture: &'a Architecture,
        kv: KvType,
        read_tensor: ReadTensor<'b>,
    ) -> Self {
        let (devices, layers) = (backends.into_iter().map(Device::new).collect(), Vec::new());
        Self { devices, device: 0, layers, first_layer: 0, architecture, kv, read_tensor }
    }

    pub fn add_layers(&mut self, count: usize) -> Result<()> {
        for _ in 0..count {
            let layer = B::scoped(|| self.layer())?;
            self.layers.push(layer);
        }
        Ok(())
    }

    pub fn final_norm(&mut self) -> Result<Norm<B::Vector>> {
        let Architecture { residual_scale, logit_scale, .. } = *self.architecture;
        self.scaled_norm(Role::FinalNorm, residual_scale, logit_scale)
    }

    /// Returns the number of the layer that is being loaded.
    fn index(&self) -> usize {
        self.first_layer + self.layers.len()
    }

    pub fn embedding(&mut self) -> Result<Embedding<B>> {
        let Architecture { hidden_size, embedding_scale, residual_scale, layer_input_size, .. } =
            *self.architecture;
        let layer_inputs = layer_input_size.map(|size| {
            let projection_scale = (hidden_size as f32).sqrt().recip();
            anyhow::Ok(LayerInputs {
                table: self.matrix(&[Role::LayerInputEmbedding])?,
                scale: (size as f32).sqrt() * FRAC_1_SQRT_2,
                projection: self.linear(&[Role::LayerInputProjection])?,
                norm: self.scaled_norm(Role::LayerInputNorm, projection_scale, FRAC_1_SQRT_2)?,
            })
        });
        Ok(Embedding {
            layer_inputs: layer_inputs.transpose()?,
            tokens: self.matrix(&[Role::Embedding])?,
            // The residual is held divided by its scale, so the branches are added as they are.
            scale: embedding_scale / residual_scale,
            positions: self.optional(Role::Positions, |loader, role| loader.matrix(&[role]))?,
            norm: self.optional(Role::EmbeddingNorm, Self::norm)?,
        })
    }

    fn layer(&mut self) -> Result<Layer<B>> {
        use Part::*;
        let (config, role) = (self.architecture.layers[self.index()], self.roles());
        let (mixer, inputs, (gate, activation), output): (_, &[_], _, _) = match config.mixer {
            MixerConfig::Attention(attention) => {
                let inputs: &[_] = match attention.kv {
                    KvSource::Projections => &[Query, Key, Value],
                    KvSource::KeyProjection => &[Query, Key, Key],
                    KvSource::Layer(_) => &[Query],
                };
                (
                    self.attention(attention)?,
                    inputs,
                    (AttentionGate, Activation::Sigmoid),
                    AttentionOutput,
                )
            }
            MixerConfig::Recurrent { heads, cycles_key_heads } => {
                let mixer = self.recurrent(heads, cycles_key_heads)?;
                (
                    mixer,
                    &[DeltaInput, DeltaBeta, DeltaAlpha],
                    (DeltaGate, Activation::Silu),
                    DeltaOutput,
                )
            }
        };
        Ok(Layer {
            device: self.device,
            mixer_norm: self.optional(role(MixerNorm), Self::residual_norm)?,
            mixer_input: self.linear(&Vec::from_iter(inputs.iter().copied().map(role)))?,
            mixer,
            mixer_gate: self
                .optional(role(gate), |loader, gate| Ok((loader.linear(&[gate])?, activation)))?,
            mixer_output: self.output(output, AfterMixerNorm)?,
            mlp_norm: self.optional(role(MlpNorm), Self::residual_norm)?,
            mlp: match config.mlp {
                MlpConfig::Dense(_) => Mlp::Dense(self.dense(AfterMlpNorm)?),
                MlpConfig::Experts(experts) => Mlp::Experts(Box::new(self.mixture(experts)?)),
            },
            layer_input: self
                .architecture
                .layer_input_size
                .map(|size| self.layer_input(size))
                .transpose()?,
            output_scale: self
                .optional(role(OutputScale), |loader, role| Ok(loader.values(role)?[0]))?,
        })
    }

    fn attention(&mut self, config: AttentionConfig) -> Result<Mixer<B>> {
        let (heads, role) = (config.heads, self.roles());
        let value_norm = (config.value_norm && !config.reuses_kv()).then(|| {
            let (weight, epsilon) =
                (self.backend().vector(vec![1.0; heads.size])?, self.architecture.norm_epsilon);
            anyhow::Ok(Norm { kind: NormKind::Rms, epsilon, weight, bias: None })
        });
        let slopes =
            self.architecture.alibi_slopes(heads).map(|slopes| self.backend().vector(slopes));
        let attention = Attention {
            heads,
            scale: config.scale,
            rotary: config.rotary,
            query_norm: self.optional(role(Part::QueryNorm), Self::norm)?,
            key_norm: self.optional(role(Part::KeyNorm), Self::norm)?,
            value_norm: value_norm.transpose()?,
            query_scaling: config.query_scaling,
            reuses_kv: config.reuses_kv(),
            only_logits_rows: false,
            interleaved_pairs: self.architecture.pairs_interleaved_in_gguf(),
            window: config.sliding_window,
            soft_cap: config.soft_cap,
            slopes: slopes.transpose()?,
            sinks: self.optional(role(Part::Sinks), Self::vector)?,
        };
        let KvSource::Layer(source) = config.kv else {
            let Device { backend, caches, .. } = &mut self.devices[self.device];
            caches.push(backend.cache(heads, self.kv));
            return Ok(Mixer::Attention { attention, cache: caches.len() - 1 });
        };
        match self.layers[source - self.first_layer] {
            Layer { device, mixer: Mixer::Attention { cache, .. }, .. }
                if device == self.device =>
            {
                Ok(Mixer::Attention { attention, cache })
            }
            _ => refuse!(
                "layers {source} and {} share their keys and values, so they cannot be on two devices; name one in --device",
                self.index()
            ),
        }
    }

    fn recurrent(&mut self, heads: DeltaHeads, cycles_key_heads: bool) -> Result<Mixer<B>> {
        let role = self.roles();
        // Checkpoints list each channel's taps together, from the oldest token's.
        let stored = self.values(role(Part::Convolution))?;
        let by_tap = (0..heads.taps).rev().flat_map(|tap| stored[tap..].iter().step_by(heads.taps));
        let delta_net = DeltaNet {
            heads,
            convolution: self.backend().vector(by_tap.copied().collect())?,
            decay_rates: self.vector(role(Part::DecayRates))?,
            time_biases: self.vector(role(Part::TimeBiases))?,
            cycles_key_heads,
        };
        let head_norm = self.norm(role(Part::DeltaNorm))?;
        let Device { backend, states, .. } = &mut self.devices[self.device];
        states.push(backend.states(heads));
        Ok(Mixer::Recurrent { delta_net, head_norm, states: states.len() - 1 })
    }

    fn dense(&mut self, after_norm: Part) -> Result<Dense<B>> {
        let Architecture { activation, gated_mlp: gated, .. } = *self.architecture;
        let gate_up = [Part::Gate, Part::Up].map(self.roles());
        let gate_up = self.linear(if gated { &gate_up } else { &gate_up[1..] })?;
        Ok(Dense { gate_up, activation, gated, down: self.output(Part::Down, after_norm)? })
    }

    fn mixture(&mut self, config: ExpertsConfig) -> Result<Mixture<B>> {
        use Part::*;
        let (ExpertsConfig { count, active, renormalize, .. }, role) = (config, self.roles());
        let scales = self.optional(role(ExpertScales), Self::values)?.unwrap_or(vec![1.0; count]);
        let experts = Experts {
            routing: Routing { active, renormalize, scales },
            activation: self.architecture.activation,
            gate_up: self.expert_linear(count, &[ExpertGate, ExpertUp].map(role))?,
            down: self.expert_linear(count, &[role(ExpertDown)])?,
        };
        let shared = config.shared.map(|shared| {
            let mlp = self.dense(AfterSharedExpertNorm)?;
            if let SharedExpert::Gated(_) = shared {
                return Ok(Shared::Gated { mlp, gate: self.linear(&[role(SharedExpertGate)])? });
            }
            let router_scale = (self.architecture.hidden_size as f32).sqrt().recip();
            let router = self.scaled_norm(role(RouterNorm), 1.0, router_scale)?;
            let norms = [router, self.norm(role(ExpertsNorm))?, self.norm(role(AfterExpertsNorm))?];
            anyhow::Ok(Shared::Normed { mlp, norms })
        });
        Ok(Mixture {
            shared: shared.transpose()?,
            router: self.linear(&[role(Router)])?,
            experts,
            after_norm: self.optional(role(AfterMlpNorm), Self::norm)?,
        })
    }

    fn layer_input(&mut self, size: usize) -> Result<LayerInput<B>> {
        let index = self.index();
        Ok(LayerInput {
            columns: index * size..(index + 1) * size,
            gate: self.linear(&[Role::Layer(index, Part::LayerInputGate)])?,
            activation: self.architecture.activation,
            output: self.output(Part::LayerInputOutput, Part::AfterLayerInputNorm)?,
        })
    }

    fn output(&mut self, linear: Part, norm: Part) -> Result<Output<B>> {
        let role = self.roles();
        Ok(Output {
            linear: self.linear(&[role(linear)])?,
            norm: self.optional(role(norm), Self::norm)?,
        })
    }

    fn backend(&self) -> &B {
        &self.devices[self.device].backend
    }

    /// Returns a function from a part to its role in the layer that is being loaded.
    fn roles(&self) -> impl Fn(Part) -> Role + Copy + use<B> {
        let index = self.index();
        move |part| Role::Layer(index, part)
    }

    fn optional<T>(
        &mut self,
        role: Role,
        load: impl FnOnce(&mut Self, Role) -> Result<T>,
    ) -> Result<Option<T>> {
        self.architecture.has(role).then(|| load(self, role)).transpose()
    }

    fn weights(&mut self, roles: &[Role]) -> Result<Vec<Weights>> {
        roles.iter().map(|&role| (self.read_tensor)(role, TensorKind::Weight)).collect()
    }

    /// Returns one bias for each role, or none.
    fn biases(&mut self, roles: &[Role]) -> Result<Vec<Vec<f32>>> {
        let biased = roles.iter().filter(|&&role| self.architecture.has_bias(role));
        biased.map(|&role| (self.read_tensor)(role, TensorKind::Bias)?.to_f32()).collect()
    }

    fn bias(&mut self, roles: &[Role]) -> Result<Option<B::Vector>> {
        let values = self.biases(roles)?.concat();
        (!values.is_empty()).then(|| self.backend().vector(values)).transpose()
    }

    fn values(&mut self, role: Role) -> Result<Vec<f32>> {
        (self.read_tensor)(role, TensorKind::Weight)?.to_f32()
    }

    fn vector(&mut self, role: Role) -> Result<B::Vector> {
        let values = self.values(role)?;
        self.backend().vector(values)
    }

    fn matrix(&mut self, roles: &[Role]) -> Result<B::Matrix> {
        let parts = self.weights(roles)?;
        self.backend().matrix(parts)
    }

    fn linear(&mut self, roles: &[Role]) -> Result<Linear<B>> {
        Ok(Linear { matrix: self.matrix(roles)?, bias: self.bias(roles)? })
    }

    fn expert_linear(&mut self, count: usize, roles: &[Role]) -> Result<B::ExpertLinear> {
        let weights =
            ExpertWeights { count, parts: self.weights(roles)?, biases: self.biases(roles)? };
        self.backend().expert_linear(weights)
    }

    fn norm(&mut self, role: Role) -> Result<Norm<B::Vector>> {
        self.scaled_norm(role, 1.0, 1.0)
    }

    fn residual_norm(&mut self, role: Role) -> Result<Norm<B::Vector>> {
        self.scaled_norm(role, self.architecture.residual_scale, 1.0)
    }

    /// Returns the norm that gives `outer · norm(inner · x)`. Only its epsilon feels `inner`.
    fn scaled_norm(&mut self, role: Role, inner: f32, outer: f32) -> Result<Norm<B::Vector>> {
        let weight = Vec::from_iter(self.values(role)?.iter().map(|weight| weight * outer));
        Ok(Norm {
            kind: self.architecture.norm,
            epsilon: self.architecture.norm_epsilon / (inner * inner),
            weight: self.backend().vector(weight)?,
            bias: self.bias(&[role])?,
        })
    }
}
