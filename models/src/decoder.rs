//! The one decoder, for every family and every backend.

use anyhow::{Result, ensure};
use corvid_kernels::{Attention, Backend, Batch, KvType, Linear, Norm, Prediction, Weights};

use crate::architecture::{Architecture, Part, Positions, Role, Term};

/// A loaded model with its KV store.
pub trait Forward: Send {
    /// Computes the batch's rows into their slots, and answers its queries in order.
    fn forward(&mut self, batch: &Batch) -> Result<Vec<Prediction>>;
}

/// Supplies each tensor in the shape that [`Architecture::shape`] gives and the type it is to run in.
pub type Supply<'a> = &'a mut dyn FnMut(Role, Term) -> Result<Weights>;

pub struct Decoder<B: Backend> {
    backend: B,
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
        let tokens = Vec::from_iter(batch.rows.iter().map(|row| row.token));
        let positions = Vec::from_iter(batch.rows.iter().map(|row| row.position));
        let Self { backend, architecture, .. } = self;
        ensure!(
            tokens.iter().all(|&token| (token as usize) < architecture.vocabulary)
                && positions.iter().all(|&position| (position as usize) < architecture.context),
            "a batch holds a token or a position that the model lacks"
        );
        let optional_norm = |x, norm: &Option<_>| match norm {
            Some(norm) => backend.norm(&x, norm),
            None => Ok(x),
        };

        let plan = backend.plan(batch, architecture.rotaries())?;
        let mut x = backend.embed(&self.embedding, &tokens, architecture.embedding_scale)?;
        if let Some(table) = &self.positions {
            x = backend.add(x, &backend.embed(table, &positions, 1.0)?)?;
        }
        x = optional_norm(x, &self.embedding_norm)?;

        let last = self.layers.len() - 1;
        for (index, layer) in self.layers.iter_mut().enumerate() {
            let qkv = backend.linear(&backend.norm(&x, &layer.attention_norm)?, &layer.qkv)?;
            let mut mixed = backend.attention(qkv, &layer.attention, &mut layer.cache, &plan)?;
            if index == last {
                // All keys and values are stored, so only the rows that need logits go on.
                if batch.queries.is_empty() {
                    return Ok(Vec::new());
                }
                x = backend.select(&x, batch.queries)?;
                mixed = backend.select(&mixed, batch.queries)?;
            }
            let update = backend.linear(&mixed, &layer.attention_output)?;
            x = backend.add(x, &optional_norm(update, &layer.after_attention_norm)?)?;

            let hidden = backend.linear(&backend.norm(&x, &layer.mlp_norm)?, &layer.gate_up)?;
            let hidden = backend.activate(&hidden, architecture.activation, architecture.gated)?;
            let update = backend.linear(&hidden, &layer.down)?;
            x = backend.add(x, &optional_norm(update, &layer.after_mlp_norm)?)?;
        }

        let output = self.output.as_ref().unwrap_or(&self.embedding);
        let x = backend.norm(&x, &self.final_norm)?;
        backend.head(&x, output, architecture.logit_cap, batch.queries)
    }
}

impl<B: Backend> Decoder<B> {
    pub fn load(
        backend: B,
        architecture: &Architecture,
        kv: KvType,
        supply: Supply,
    ) -> Result<Self> {
        let mut loader = Loader { backend: &backend, architecture, supply };
        // The two largest tensors come first, while there is most room to convert them.
        Ok(Self {
            embedding: loader.matrix(&[Role::Embedding])?,
            output: loader.optional(Role::Output, |loader, role| loader.matrix(&[role]))?,
            positions: loader.optional(Role::Positions, |loader, role| loader.matrix(&[role]))?,
            embedding_norm: loader.optional(Role::EmbeddingNorm, Loader::norm)?,
            layers: (0..architecture.layers.len())
                .map(|index| loader.layer(index, kv))
                .collect::<Result<_>>()?,
            final_norm: loader.norm(Role::FinalNorm)?,
            architecture: architecture.clone(),
            backend,
        })
    }
}

struct Loader<'a, 'b, B> {
    backend: &'a B,
    architecture: &'a Architecture,
    supply: Supply<'b>,
}

impl<B: Backend> Loader<'_, '_, B> {
    fn layer(&mut self, index: usize, kv: KvType) -> Result<Layer<B>> {
        let architecture = self.architecture;
        let (shape, role) = (architecture.layers[index], |part| Role::Layer(index, part));
        let query_norm = self.optional(role(Part::QueryNorm), Self::norm)?;
        let key_norm = self.optional(role(Part::KeyNorm), Self::norm)?;
        let gate_up = [Part::Gate, Part::Up].map(role);
        Ok(Layer {
            attention_norm: self.norm(role(Part::AttentionNorm))?,
            qkv: self.linear(&[Part::Query, Part::Key, Part::Value].map(role))?,
            attention: Attention {
                heads: architecture.heads,
                scale: architecture.attention_scale,
                rotary: matches!(architecture.positions, Positions::Rotary(_))
                    .then_some(shape.rotary),
                head_norms: query_norm.zip(key_norm).map(Into::into),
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
