//! The one decoder, for every family and every backend.
//!
//! A batch is a flat list of rows, one for each token, with no padding. `Decoder::predict` embeds
//! them and takes them through each layer's attention and MLP. Attention stores each row's keys and
//! values in the row's KV slot, and reads those of its ancestors. Only the rows that the batch asks
//! about reach the last MLP and the output layer.

use anyhow::{Result, ensure};
use corvid_kernels::{
    Attention, Backend, Batch, Epilogue, KvType, Linear, Lookup, Norm, Prediction, Weights,
};

use crate::architecture::{Architecture, Part, Positions, Role, TensorKind};

/// A loaded model with its KV cache.
pub trait Forward: Send {
    /// Stores the keys and values of the batch's rows in their slots, and answers its requests for
    /// logits in order.
    fn forward(&mut self, batch: &Batch) -> Result<Vec<Prediction>>;

    /// Reserves the KV cache for `slots` tokens at once, where the backend gains by that.
    fn reserve(&mut self, _slots: usize) -> Result<()> {
        Ok(())
    }
}

/// A model that can also return its hidden states.
pub trait Network: Forward {
    /// Also returns the final hidden state of each query's row, which is the output layer's input.
    fn forward_with_states(&mut self, batch: &Batch) -> Result<(Vec<Prediction>, Vec<f32>)>;
}

/// Returns a tensor in the shape that [`Architecture::shape`] gives and the type that it runs in.
pub type ReadTensor<'a> = &'a mut (dyn FnMut(Role, TensorKind) -> Result<Weights> + Send);

pub struct Decoder<B: Backend> {
    /// There is one backend for each device. The first holds the embeddings, and the last the
    /// output layer.
    backends: Vec<B>,
    architecture: Architecture,
    embedding: B::Matrix,
    positions: Option<B::Matrix>,
    embedding_norm: Option<Norm<B::Vector>>,
    layers: Vec<Layer<B>>,
    final_norm: Norm<B::Vector>,
    /// This is `None` where the output layer is the embedding.
    output: Option<B::Matrix>,
}

struct Layer<B: Backend> {
    /// The index of the backend that holds the layer.
    device: usize,
    attention_norm: Norm<B::Vector>,
    /// The query, key and value projections, stacked into one matrix.
    qkv: Linear<B>,
    attention: Attention<B::Vector>,
    /// The layer's keys and values, by slot.
    cache: B::Cache,
    attention_output: Linear<B>,
    after_attention_norm: Option<Norm<B::Vector>>,
    mlp_norm: Norm<B::Vector>,
    /// The gate and up projections stacked, or the up projection alone in an MLP without a gate.
    gate_up: Linear<B>,
    down: Linear<B>,
    after_mlp_norm: Option<Norm<B::Vector>>,
}

impl<B: Backend> Forward for Decoder<B> {
    fn forward(&mut self, batch: &Batch) -> Result<Vec<Prediction>> {
        B::scoped(|| self.predict(batch, None))
    }

    fn reserve(&mut self, slots: usize) -> Result<()> {
        let reserve =
            |layer: &mut Layer<B>| self.backends[layer.device].reserve(&mut layer.cache, slots);
        self.layers.iter_mut().try_for_each(reserve)
    }
}

impl<B: Backend> Network for Decoder<B> {
    fn forward_with_states(&mut self, batch: &Batch) -> Result<(Vec<Prediction>, Vec<f32>)> {
        let mut states = Vec::new();
        Ok((B::scoped(|| self.predict(batch, Some(&mut states)))?, states))
    }
}

impl<B: Backend> Layer<B> {
    /// Returns the heads' outputs, before the output projection.
    fn attend(&mut self, backend: &B, hidden: &B::Rows, plan: &B::Plan) -> Result<B::Rows> {
        let qkv =
            backend.project(hidden, Some(&self.attention_norm), &self.qkv, Epilogue::Nothing)?;
        backend.attention(qkv, &self.attention, &mut self.cache, plan)
    }

    /// Adds the attention's output to the hidden states, and then the MLP's. Each row is computed
    /// alone here, so rows that nobody needs may be dropped before.
    fn finish(
        &self,
        backend: &B,
        architecture: &Architecture,
        hidden: B::Rows,
        attended: &B::Rows,
    ) -> Result<B::Rows> {
        let add_projection = |residual, input: &_, linear, post_norm: &Option<_>| match post_norm {
            Some(norm) => backend.add_normed(residual, &backend.linear(input, linear)?, norm),
            None => backend.project(input, None, linear, Epilogue::AddTo(residual)),
        };
        let hidden =
            add_projection(hidden, attended, &self.attention_output, &self.after_attention_norm)?;
        let activate = Epilogue::Activate {
            activation: architecture.activation,
            gated: architecture.gated_mlp,
        };
        let intermediate =
            backend.project(&hidden, Some(&self.mlp_norm), &self.gate_up, activate)?;
        add_projection(hidden, &intermediate, &self.down, &self.after_mlp_norm)
    }
}

impl<B: Backend> Decoder<B> {
    /// Runs one batch. `states` receives the final hidden state of each query's row.
    fn predict(&mut self, batch: &Batch, states: Option<&mut Vec<f32>>) -> Result<Vec<Prediction>> {
        let architecture = &self.architecture;
        ensure!(
            batch.rows.iter().all(|row| (row.token as usize) < architecture.vocabulary
                && (row.position as usize) < architecture.context),
            "a batch holds a token or a position that the model lacks"
        );

        let (mut device, mut backend) = (0, &self.backends[0]);
        // The plan holds what all layers on a device need of the batch, such as what each row sees.
        let mut plan = backend.plan(batch, &architecture.geometry())?;
        let mut hidden = self.embed(&plan)?;

        let last = self.layers.len() - 1;
        for (index, layer) in self.layers.iter_mut().enumerate() {
            if layer.device != device {
                // The hidden states reach the next device through the host's memory.
                let values = backend.download(&hidden)?;
                (device, backend) = (layer.device, &self.backends[layer.device]);
                plan = backend.plan(batch, &architecture.geometry())?;
                hidden = backend.upload(&values, architecture.hidden_size)?;
            }
            let mut attended = layer.attend(backend, &hidden, &plan)?;
            if index == last {
                // All keys and values are stored now, so only the rows that need logits go on.
                if batch.logits_requests.is_empty() {
                    // Nothing is read back, so the device must be asked whether its work failed.
                    return backend.check_errors().map(|()| Vec::new());
                }
                hidden = backend.select(&hidden, &plan)?;
                attended = backend.select(&attended, &plan)?;
            }
            hidden = layer.finish(backend, architecture, hidden, &attended)?;
        }

        let hidden = backend.norm(&hidden, &self.final_norm)?;
        if let Some(states) = states {
            *states = backend.download(&hidden)?;
        }
        let output = self.output.as_ref().unwrap_or(&self.embedding);
        backend.head(&hidden, output, architecture.logit_soft_cap, batch.logits_requests, &plan)
    }

    /// Returns the hidden states that enter the first layer.
    fn embed(&self, plan: &B::Plan) -> Result<B::Rows> {
        let (backend, scale) = (&self.backends[0], self.architecture.embedding_scale);
        let mut hidden = backend.embed(&self.embedding, Lookup::Token, scale, plan)?;
        if let Some(table) = &self.positions {
            hidden = backend.add(hidden, &backend.embed(table, Lookup::Position, 1.0, plan)?)?;
        }
        match &self.embedding_norm {
            Some(norm) => backend.norm(&hidden, norm),
            None => Ok(hidden),
        }
    }

    /// Each backend takes its count in `layers_by_device`, which is at least one.
    pub fn load(
        backends: Vec<B>,
        layers_by_device: &[usize],
        architecture: &Architecture,
        kv: KvType,
        read_tensor: ReadTensor,
    ) -> Result<Self> {
        let last = backends.len() - 1;
        let mut loader = Loader { backend: &backends[0], architecture, read_tensor };
        // The two largest tensors come first, while there is most memory to convert them.
        let embedding = loader.matrix(&[Role::Embedding])?;
        loader.backend = &backends[last];
        let output = match (architecture.tied_embeddings, last) {
            (true, 0) => None,
            (true, _) => Some(loader.matrix(&[Role::Embedding])?),
            (false, _) => Some(loader.matrix(&[Role::Output])?),
        };
        loader.backend = &backends[0];
        let devices =
            layers_by_device.iter().enumerate().flat_map(|(device, &count)| vec![device; count]);
        Ok(Self {
            embedding,
            output,
            positions: loader.optional(Role::Positions, |loader, role| loader.matrix(&[role]))?,
            embedding_norm: loader.optional(Role::EmbeddingNorm, Loader::norm)?,
            layers: (devices.enumerate())
                .map(|(index, device)| {
                    loader.backend = &backends[device];
                    B::scoped(|| loader.layer(index, device, kv))
                })
                .collect::<Result<_>>()?,
            final_norm: loader.norm(Role::FinalNorm)?,
            architecture: architecture.clone(),
            backends,
        })
    }
}

/// Reads tensors, and hands them to the backend of the layer that is being loaded.
struct Loader<'a, 'b, B> {
    backend: &'a B,
    architecture: &'a Architecture,
    read_tensor: ReadTensor<'b>,
}

impl<B: Backend> Loader<'_, '_, B> {
    fn layer(&mut self, index: usize, device: usize, kv: KvType) -> Result<Layer<B>> {
        let architecture = self.architecture;
        let (config, role) = (architecture.layers[index], |part| Role::Layer(index, part));
        let query_norm = self.optional(role(Part::QueryNorm), Self::norm)?;
        let key_norm = self.optional(role(Part::KeyNorm), Self::norm)?;
        let gate_up = [Part::Gate, Part::Up].map(role);
        Ok(Layer {
            device,
            attention_norm: self.norm(role(Part::AttentionNorm))?,
            qkv: self.linear(&[Part::Query, Part::Key, Part::Value].map(role))?,
            attention: Attention {
                heads: architecture.heads,
                scale: architecture.attention_scale,
                rotary: matches!(architecture.positions, Positions::Rotary(_))
                    .then_some(config.rotary),
                qk_norm: query_norm.zip(key_norm).map(Into::into),
                window: config.sliding_window,
                soft_cap: architecture.attention_soft_cap,
                slopes: architecture
                    .alibi_slopes()
                    .map(|slopes| self.backend.vector(slopes))
                    .transpose()?,
            },
            cache: self.backend.cache(architecture.heads, kv),
            attention_output: self.linear(&[role(Part::AttentionOutput)])?,
            after_attention_norm: self.optional(role(Part::AfterAttentionNorm), Self::norm)?,
            mlp_norm: self.norm(role(Part::MlpNorm))?,
            gate_up: self.linear(if architecture.gated_mlp { &gate_up } else { &gate_up[1..] })?,
            down: self.linear(&[role(Part::Down)])?,
            after_mlp_norm: self.optional(role(Part::AfterMlpNorm), Self::norm)?,
        })
    }

    fn optional<T>(
        &mut self,
        role: Role,
        load: fn(&mut Self, Role) -> Result<T>,
    ) -> Result<Option<T>> {
        self.architecture.has(role).then(|| load(self, role)).transpose()
    }

    fn matrix(&mut self, roles: &[Role]) -> Result<B::Matrix> {
        let parts = roles.iter().map(|&role| (self.read_tensor)(role, TensorKind::Weight));
        self.backend.matrix(parts.collect::<Result<_>>()?)
    }

    fn vector(&mut self, roles: &[Role], kind: TensorKind) -> Result<B::Vector> {
        let parts = roles.iter().map(|&role| (self.read_tensor)(role, kind)?.to_f32());
        self.backend.vector(parts.collect::<Result<Vec<_>>>()?.concat())
    }

    fn bias(&mut self, roles: &[Role]) -> Result<Option<B::Vector>> {
        self.architecture
            .has_bias(roles[0])
            .then(|| self.vector(roles, TensorKind::Bias))
            .transpose()
    }

    fn linear(&mut self, roles: &[Role]) -> Result<Linear<B>> {
        Ok(Linear { matrix: self.matrix(roles)?, bias: self.bias(roles)? })
    }

    fn norm(&mut self, role: Role) -> Result<Norm<B::Vector>> {
        Ok(Norm {
            kind: self.architecture.norm,
            epsilon: self.architecture.norm_epsilon,
            weight: self.vector(&[role], TensorKind::Weight)?,
            bias: self.bias(&[role])?,
        })
    }
}
