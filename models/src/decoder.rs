//! The one decoder, for every family and every backend.
//!
//! A batch is a flat list of rows, one for each token, with no padding. `Decoder::predict` embeds
//! them and takes them through each layer's mixer and MLP. Attention stores each row's keys and
//! values in the row's KV slot, and reads those of its ancestors. A recurrent layer advances its
//! state along each path. Only the rows that the batch asks about reach the last MLP and the output
//! layer.

mod load;
mod stages;

use std::ops::Range;

use anyhow::{Result, ensure};
use corvid_kernels::{
    Activation, Attention, Backend, Batch, DeltaNet, Epilogue, Experts, Geometry, Linear, Lookup,
    Norm, Prediction,
};

pub use self::load::ReadTensor;
pub use self::stages::{Hidden, StagedDecoder, Stages};
use crate::architecture::Architecture;

/// A loaded model with its KV cache and its recurrent states.
pub trait Forward: Send {
    /// Stores the keys and values of the batch's rows in their slots, keeps the states that it asks
    /// for, and answers its requests for logits in order.
    fn forward(&mut self, batch: &Batch) -> Result<Vec<Prediction>>;

    /// Reserves so many KV slots and recurrent states at once, where the backend gains by that.
    fn reserve(&mut self, _slots: usize, _states: usize) -> Result<()> {
        Ok(())
    }
}

/// A model that can also return its hidden states.
pub trait Network: Forward {
    /// Also returns the final hidden state of each query's row, which is the output layer's input.
    fn forward_with_states(&mut self, batch: &Batch) -> Result<(Vec<Prediction>, Vec<f32>)>;
}

pub struct Decoder<B: Backend> {
    /// The first device holds the embeddings, and the last the output layer.
    devices: Vec<Device<B>>,
    architecture: Architecture,
    embedding: Embedding<B>,
    layers: Vec<Layer<B>>,
    final_norm: Norm<B::Vector>,
    /// This is `None` where the output layer is the embedding.
    output: Option<B::Matrix>,
}

/// A backend, and what its layers remember of earlier tokens.
struct Device<B: Backend> {
    backend: B,
    caches: Vec<B::Cache>,
    states: Vec<B::States>,
}

impl<B: Backend> Device<B> {
    fn new(backend: B) -> Self {
        Self { backend, caches: Vec::new(), states: Vec::new() }
    }
}

struct Embedding<B: Backend> {
    tokens: B::Matrix,
    scale: f32,
    positions: Option<B::Matrix>,
    norm: Option<Norm<B::Vector>>,
    layer_inputs: Option<LayerInputs<B>>,
}

/// A second embedding, mixed with a projection of the first. Each layer takes a slice of it.
struct LayerInputs<B: Backend> {
    table: B::Matrix,
    scale: f32,
    projection: Linear<B>,
    norm: Norm<B::Vector>,
}

struct Layer<B: Backend> {
    /// The index of the device that holds the layer.
    device: usize,
    mixer_norm: Option<Norm<B::Vector>>,
    /// The projections that the mixer takes, such as queries, keys and values, in one matrix.
    mixer_input: Linear<B>,
    mixer: Mixer<B>,
    /// The mixer's heads are multiplied by this projection of the layer's input, once activated.
    mixer_gate: Option<(Linear<B>, Activation)>,
    mixer_output: Output<B>,
    mlp_norm: Option<Norm<B::Vector>>,
    mlp: Mlp<B>,
    layer_input: Option<LayerInput<B>>,
    output_scale: Option<f32>,
}

/// Each has the index of its cache or of its states on the layer's device.
enum Mixer<B: Backend> {
    Attention { attention: Attention<B::Vector>, cache: usize },
    Recurrent { delta_net: DeltaNet<B::Vector>, head_norm: Norm<B::Vector>, states: usize },
}

/// The projection that ends a branch, and the norm that may follow it.
struct Output<B: Backend> {
    linear: Linear<B>,
    norm: Option<Norm<B::Vector>>,
}

enum Mlp<B: Backend> {
    Dense(Dense<B>),
    Experts(Box<Mixture<B>>),
}

struct Dense<B: Backend> {
    /// The gate and up projections stacked, or the up projection alone in an MLP without a gate.
    gate_up: Linear<B>,
    activation: Activation,
    gated: bool,
    down: Output<B>,
}

struct Mixture<B: Backend> {
    router: Linear<B>,
    experts: Experts<B>,
    shared: Option<Shared<B>>,
    after_norm: Option<Norm<B::Vector>>,
}

/// A dense MLP beside the experts.
enum Shared<B: Backend> {
    Gated {
        mlp: Dense<B>,
        gate: Linear<B>,
    },
    /// The norms are the router's, the experts', and the one after the experts.
    Normed {
        mlp: Dense<B>,
        norms: [Norm<B::Vector>; 3],
    },
}

/// The branch by which a layer takes in its slice of the [`LayerInputs`].
struct LayerInput<B: Backend> {
    columns: Range<usize>,
    gate: Linear<B>,
    activation: Activation,
    output: Output<B>,
}

impl<B: Backend> Forward for Decoder<B> {
    fn forward(&mut self, batch: &Batch) -> Result<Vec<Prediction>> {
        B::scoped(|| self.predict(batch, None))
    }

    fn reserve(&mut self, slots: usize, count: usize) -> Result<()> {
        for Device { backend, caches, states } in &mut self.devices {
            caches.iter_mut().try_for_each(|cache| backend.reserve(cache, slots))?;
            states.iter_mut().try_for_each(|states| backend.reserve_states(states, count))?;
        }
        Ok(())
    }
}

impl<B: Backend> Network for Decoder<B> {
    fn forward_with_states(&mut self, batch: &Batch) -> Result<(Vec<Prediction>, Vec<f32>)> {
        let mut states = Vec::new();
        Ok((B::scoped(|| self.predict(batch, Some(&mut states)))?, states))
    }
}

impl<B: Backend> Decoder<B> {
    /// Runs one batch. `states` receives the final hidden state of each query's row.
    fn predict(&mut self, batch: &Batch, states: Option<&mut Vec<f32>>) -> Result<Vec<Prediction>> {
        let Self { devices, architecture, layers, .. } = self;
        let Architecture { vocabulary, context, logit_soft_cap, .. } = *architecture;
        ensure!(
            batch
                .rows
                .iter()
                .all(|row| (row.token as usize) < vocabulary && (row.position as usize) < context),
            "a batch holds a token or a position that the model lacks"
        );
        let heads = &architecture.head_shapes();
        let geometry = Geometry { heads, rotaries: architecture.rotaries(), vocabulary };

        // The plan holds what all layers on a device need of the batch, such as what each row sees.
        let (mut current, mut plan) = (0, devices[0].backend.plan(batch, &geometry)?);
        let (mut hidden, mut layer_inputs) = self.embedding.look_up(&devices[0].backend, &plan)?;

        for (index, layer) in layers.iter().enumerate() {
            if layer.device != current {
                // The rows reach the next device through the host's memory.
                let [from, to] = [current, layer.device].map(|device| &devices[device].backend);
                let moved = |rows: B::Rows| {
                    let values = from.download(&rows)?;
                    to.upload(&values, values.len() / batch.rows.len())
                };
                (hidden, layer_inputs) = (moved(hidden)?, layer_inputs.map(moved).transpose()?);
                (current, plan) = (layer.device, to.plan(batch, &geometry)?);
            }
            let mut mixed = layer.mix(&mut devices[current], &hidden, &plan)?;
            let backend = &devices[current].backend;
            if index + 1 == layers.len() {
                // All that later tokens need is stored now, so only the rows that need logits go on.
                if batch.logits_requests.is_empty() {
                    // Nothing is read back, so the device must be asked whether its work failed.
                    return backend.check_errors().map(|()| Vec::new());
                }
                let select = |rows: B::Rows| backend.select(&rows, &plan);
                (hidden, mixed) = (select(hidden)?, select(mixed)?);
                layer_inputs = layer_inputs.map(select).transpose()?;
            }
            hidden = layer.finish(backend, hidden, mixed, layer_inputs.as_ref())?;
        }

        let backend = &devices[current].backend;
        let hidden = backend.norm(&hidden, &self.final_norm)?;
        if let Some(states) = states {
            *states = backend.download(&hidden)?;
        }
        let output = self.output.as_ref().unwrap_or(&self.embedding.tokens);
        backend.head(&hidden, output, logit_soft_cap, batch.logits_requests, &plan)
    }
}

impl<B: Backend> Embedding<B> {
    /// Returns the hidden states that enter the first layer, and the inputs of all layers.
    fn look_up(&self, backend: &B, plan: &B::Plan) -> Result<(B::Rows, Option<B::Rows>)> {
        let mut hidden = backend.embed(&self.tokens, Lookup::Token, self.scale, plan)?;
        if let Some(table) = &self.positions {
            hidden = backend.add(hidden, &backend.embed(table, Lookup::Position, 1.0, plan)?)?;
        }
        if let Some(norm) = &self.norm {
            hidden = backend.norm(&hidden, norm)?;
        }
        let Some(inputs) = &self.layer_inputs else { return Ok((hidden, None)) };
        let own = backend.embed(&inputs.table, Lookup::Token, inputs.scale, plan)?;
        let projected = backend.linear(&hidden, &inputs.projection)?;
        Ok((hidden, Some(backend.add_normed(own, &projected, &inputs.norm)?)))
    }
}

impl<B: Backend> Layer<B> {
    /// Returns the outputs of the mixer's heads. This is the one step in which rows meet.
    fn mix(&self, device: &mut Device<B>, hidden: &B::Rows, plan: &B::Plan) -> Result<B::Rows> {
        let (backend, norm) = (&device.backend, self.mixer_norm.as_ref());
        let input = backend.project(hidden, norm, &self.mixer_input, Epilogue::Nothing)?;
        match &self.mixer {
            Mixer::Attention { attention, cache } => {
                backend.attention(input, attention, &mut device.caches[*cache], plan)
            }
            Mixer::Recurrent { delta_net, head_norm, states } => {
                let heads =
                    backend.recurrence(input, delta_net, &mut device.states[*states], plan)?;
                backend.norm(&heads, head_norm)
            }
        }
    }

    /// Adds the mixer's output to the hidden states, and then the MLP's. Each row is computed alone
    /// here, so rows that nobody needs may be dropped before.
    fn finish(
        &self,
        backend: &B,
        mut hidden: B::Rows,
        mut mixed: B::Rows,
        layer_inputs: Option<&B::Rows>,
    ) -> Result<B::Rows> {
        if let Some((linear, activation)) = &self.mixer_gate {
            let gates =
                backend.project(&hidden, self.mixer_norm.as_ref(), linear, Epilogue::Nothing)?;
            mixed = backend.gate(mixed, &gates, *activation)?;
        }
        hidden = self.mixer_output.add_to(backend, hidden, &mixed)?;
        hidden = match &self.mlp {
            Mlp::Dense(dense) => {
                let activated = dense.activate(backend, &hidden, self.mlp_norm.as_ref())?;
                dense.down.add_to(backend, hidden, &activated)?
            }
            Mlp::Experts(mixture) => {
                let output = mixture.apply(backend, &hidden, self.mlp_norm.as_ref())?;
                match &mixture.after_norm {
                    Some(norm) => backend.add_normed(hidden, &output, norm)?,
                    None => backend.add(hidden, &output)?,
                }
            }
        };
        if let Some((branch, inputs)) = self.layer_input.as_ref().zip(layer_inputs) {
            let own = backend.columns(inputs, branch.columns.clone())?;
            let gated =
                backend.gate(own, &backend.linear(&hidden, &branch.gate)?, branch.activation)?;
            hidden = branch.output.add_to(backend, hidden, &gated)?;
        }
        match self.output_scale {
            Some(scale) => backend.scale(hidden, scale),
            None => Ok(hidden),
        }
    }
}

impl<B: Backend> Output<B> {
    fn add_to(&self, backend: &B, residual: B::Rows, x: &B::Rows) -> Result<B::Rows> {
        match &self.norm {
            Some(norm) => backend.add_normed(residual, &backend.linear(x, &self.linear)?, norm),
            None => backend.project(x, None, &self.linear, Epilogue::AddTo(residual)),
        }
    }
}

impl<B: Backend> Dense<B> {
    /// Returns the MLP's hidden layer.
    fn activate(
        &self,
        backend: &B,
        x: &B::Rows,
        norm: Option<&Norm<B::Vector>>,
    ) -> Result<B::Rows> {
        let Self { activation, gated, .. } = *self;
        backend.project(x, norm, &self.gate_up, Epilogue::Activate { activation, gated })
    }
}

impl<B: Backend> Mixture<B> {
    fn apply(
        &self,
        backend: &B,
        hidden: &B::Rows,
        norm: Option<&Norm<B::Vector>>,
    ) -> Result<B::Rows> {
        let routed = |router_input: &B::Rows, input: &B::Rows| {
            backend.experts(input, &backend.linear(router_input, &self.router)?, &self.experts)
        };
        let normed = norm.map(|norm| backend.norm(hidden, norm)).transpose()?;
        let x = normed.as_ref().unwrap_or(hidden);
        match &self.shared {
            None => routed(x, x),
            Some(Shared::Gated { mlp, gate }) => {
                let shared = backend.linear(&mlp.activate(backend, x, None)?, &mlp.down.linear)?;
                let shared =
                    backend.gate(shared, &backend.linear(x, gate)?, Activation::Sigmoid)?;
                backend.add(routed(x, x)?, &shared)
            }
            Some(Shared::Normed { mlp, norms: [router, before, after] }) => {
                let routed =
                    routed(&backend.norm(hidden, router)?, &backend.norm(hidden, before)?)?;
                mlp.down.add_to(
                    backend,
                    backend.norm(&routed, after)?,
                    &mlp.activate(backend, x, None)?,
                )
            }
        }
    }
}
