//! The one decoder, for every family and every backend.

use anyhow::{Result, ensure};
use corvid_kernels::{
    Attention, Backend, Batch, Epilogue, KvType, Linear, Lookup, Norm, Prediction, Weights,
};

use crate::architecture::{Architecture, Part, Positions, Role, Term};

/// A loaded model with its KV store.
pub trait Forward: Send {
    /// Computes the batch's rows into their slots, and answers its queries in order.
    fn forward(&mut self, batch: &Batch) -> Result<Vec<Prediction>>;

    /// Takes the memory for `slots` tokens at once, where the backend gains by that.
    fn reserve(&mut self, _slots: usize) -> Result<()> {
        Ok(())
    }
}

/// A real model, whose insides can be looked at.
pub trait Network: Forward {
    /// Also returns, query by query, what went into the output layer.
    fn forward_with_states(&mut self, batch: &Batch) -> Result<(Vec<Prediction>, Vec<f32>)>;
}

/// Supplies each tensor in the shape that [`Architecture::shape`] gives and the type it is to run in.
pub type Supply<'a> = &'a mut dyn FnMut(Role, Term) -> Result<Weights>;

pub struct Decoder<B: Backend> {
    /// The first holds the embeddings, and the last the output layer.
    backends: Vec<B>,
    architecture: Architecture,
    embedding: B::Matrix,
    positions: Option<B::Matrix>,
    embedding_norm: Option<Norm<B::Vector>>,
    layers: Vec<Layer<B>>,
    final_norm: Norm<B::Vector>,
    /// `None` where it is the embedding.
    output: Option<B::Matrix>,
}

struct Layer<B: Backend> {
    /// Which of the backends holds it.
    device: usize,
    attention_norm: Norm<B::Vector>,
    qkv: Linear<B>,
    attention: Attention<B::Vector>,
    cache: B::Cache,
    attention_output: Linear<B>,
    after_attention_norm: Option<Norm<B::Vector>>,
    mlp_norm: Norm<B::Vector>,
    gate_up: Linear<B>,
    down: Linear<B>,
    after_mlp_norm: Option<Norm<B::Vector>>,
}

impl<B: Backend> Forward for Decoder<B> {
    fn forward(&mut self, batch: &Batch) -> Result<Vec<Prediction>> {
        self.predict(batch, None)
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
        Ok((self.predict(batch, Some(&mut states))?, states))
    }
}

impl<B: Backend> Decoder<B> {
    fn predict(&mut self, batch: &Batch, states: Option<&mut Vec<f32>>) -> Result<Vec<Prediction>> {
        let Self { backends, architecture, .. } = self;
        ensure!(
            batch.rows.iter().all(|row| (row.token as usize) < architecture.vocabulary
                && (row.position as usize) < architecture.context),
            "a batch holds a token or a position that the model lacks"
        );

        let (mut device, mut backend) = (0, &backends[0]);
        let mut plan = backend.plan(batch, &architecture.geometry())?;
        let mut x =
            backend.embed(&self.embedding, Lookup::Token, architecture.embedding_scale, &plan)?;
        if let Some(table) = &self.positions {
            x = backend.add(x, &backend.embed(table, Lookup::Position, 1.0, &plan)?)?;
        }
        if let Some(norm) = &self.embedding_norm {
            x = backend.norm(&x, norm)?;
        }

        let last = self.layers.len() - 1;
        for (index, layer) in self.layers.iter_mut().enumerate() {
            if layer.device != device {
                let values = backend.download(&x)?;
                (device, backend) = (layer.device, &backends[layer.device]);
                plan = backend.plan(batch, &architecture.geometry())?;
                x = backend.upload(&values, architecture.width)?;
            }
            let qkv =
                backend.project(&x, Some(&layer.attention_norm), &layer.qkv, Epilogue::Nothing)?;
            let mut mixed = backend.attention(qkv, &layer.attention, &mut layer.cache, &plan)?;
            if index == last {
                // All keys and values are stored, so only the rows that need logits go on.
                if batch.logits_requests.is_empty() {
                    return backend.check_errors().map(|()| Vec::new());
                }
                x = backend.select(&x, &plan)?;
                mixed = backend.select(&mixed, &plan)?;
            }
            let add = |x, y: &_, linear, norm: &Option<_>| match norm {
                Some(norm) => backend.add(x, &backend.norm(&backend.linear(y, linear)?, norm)?),
                None => backend.project(y, None, linear, Epilogue::AddTo(x)),
            };
            x = add(x, &mixed, &layer.attention_output, &layer.after_attention_norm)?;
            let Architecture { activation, gated, .. } = *architecture;
            let activate = Epilogue::Activate { activation, gated };
            let hidden = backend.project(&x, Some(&layer.mlp_norm), &layer.gate_up, activate)?;
            x = add(x, &hidden, &layer.down, &layer.after_mlp_norm)?;
        }

        let output = self.output.as_ref().unwrap_or(&self.embedding);
        let x = backend.norm(&x, &self.final_norm)?;
        if let Some(states) = states {
            *states = backend.download(&x)?;
        }
        backend.head(&x, output, architecture.logit_cap, batch.logits_requests, &plan)
    }

    /// Each backend takes its share of the layers, which is at least one.
    pub fn load(
        backends: Vec<B>,
        shares: &[usize],
        architecture: &Architecture,
        kv: KvType,
        supply: Supply,
    ) -> Result<Self> {
        let last = backends.len() - 1;
        let mut loader = Loader { backend: &backends[0], architecture, supply };
        // The two largest tensors come first, while there is most room to convert them.
        let embedding = loader.matrix(&[Role::Embedding])?;
        loader.backend = &backends[last];
        let output = match (architecture.tied, last) {
            (true, 0) => None,
            (true, _) => Some(loader.matrix(&[Role::Embedding])?),
            (false, _) => Some(loader.matrix(&[Role::Output])?),
        };
        loader.backend = &backends[0];
        let devices = shares.iter().enumerate().flat_map(|(device, &share)| vec![device; share]);
        Ok(Self {
            embedding,
            output,
            positions: loader.optional(Role::Positions, |loader, role| loader.matrix(&[role]))?,
            embedding_norm: loader.optional(Role::EmbeddingNorm, Loader::norm)?,
            layers: (devices.enumerate())
                .map(|(index, device)| {
                    loader.backend = &backends[device];
                    loader.layer(index, device, kv)
                })
                .collect::<Result<_>>()?,
            final_norm: loader.norm(Role::FinalNorm)?,
            architecture: architecture.clone(),
            backends,
        })
    }
}

struct Loader<'a, 'b, B> {
    backend: &'a B,
    architecture: &'a Architecture,
    supply: Supply<'b>,
}

impl<B: Backend> Loader<'_, '_, B> {
    fn layer(&mut self, index: usize, device: usize, kv: KvType) -> Result<Layer<B>> {
        let architecture = self.architecture;
        let (shape, role) = (architecture.layers[index], |part| Role::Layer(index, part));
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
                    .then_some(shape.rotary),
                qk_norm: query_norm.zip(key_norm).map(Into::into),
                window: shape.window,
                soft_cap: architecture.attention_cap,
                slopes: architecture
                    .slopes()
                    .map(|slopes| self.backend.vector(slopes))
                    .transpose()?,
            },
            cache: self.backend.cache(architecture.heads, kv),
            attention_output: self.linear(&[role(Part::AttentionOutput)])?,
            after_attention_norm: self.optional(role(Part::AfterAttentionNorm), Self::norm)?,
            mlp_norm: self.norm(role(Part::MlpNorm))?,
            gate_up: self.linear(if architecture.gated { &gate_up } else { &gate_up[1..] })?,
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
        let parts = roles.iter().map(|&role| (self.supply)(role, Term::Weight));
        self.backend.matrix(parts.collect::<Result<_>>()?)
    }

    fn vector(&mut self, roles: &[Role], term: Term) -> Result<B::Vector> {
        let parts = roles.iter().map(|&role| (self.supply)(role, term)?.to_f32());
        self.backend.vector(parts.collect::<Result<Vec<_>>>()?.concat())
    }

    fn bias(&mut self, roles: &[Role]) -> Result<Option<B::Vector>> {
        self.architecture.has_bias(roles[0]).then(|| self.vector(roles, Term::Bias)).transpose()
    }

    fn linear(&mut self, roles: &[Role]) -> Result<Linear<B>> {
        Ok(Linear { matrix: self.matrix(roles)?, bias: self.bias(roles)? })
    }

    fn norm(&mut self, role: Role) -> Result<Norm<B::Vector>> {
        Ok(Norm {
            kind: self.architecture.norm,
            epsilon: self.architecture.epsilon,
            weight: self.vector(&[role], Term::Weight)?,
            bias: self.bias(&[role])?,
        })
    }
}
