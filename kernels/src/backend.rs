//! The layer-sized operations that a decoder is made of.

use std::ops::Range;

use anyhow::Result;

use crate::{
    Activation, Attention, Batch, DeltaHeads, DeltaNet, Epilogue, ExpertWeights, Experts, Geometry,
    Heads, KvType, LogitsRequest, Lookup, Norm, Weights,
};

/// What the LM head keeps of one row's logits: the answer to a [`LogitsRequest`].
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Prediction {
    /// The most likely token. The lowest id wins a tie.
    pub best: u32,
    /// The log-probability of each of the request's targets.
    pub logprobs: Vec<f32>,
    /// The token that each of the request's draws gave.
    pub drawn: Vec<u32>,
    /// Whether the logits were finite. If not, the other fields are meaningless.
    pub finite: bool,
}

/// A linear layer, which computes `x · matrixᵀ + bias`.
pub struct Linear<B: Backend + ?Sized> {
    pub matrix: B::Matrix,
    pub bias: Option<B::Vector>,
}

/// One implementation of the arithmetic. The caller checks the shapes.
///
/// A forward pass calls [`plan`](Self::plan) and [`embed`](Self::embed) once, then
/// [`project`](Self::project) and [`attention`](Self::attention) or
/// [`recurrence`](Self::recurrence) in each layer, and ends with [`select`](Self::select) and
/// [`head`](Self::head).
pub trait Backend: Send + 'static {
    /// Activations, with one row for each token.
    type Rows;
    /// A weight matrix, with one row for each output.
    type Matrix: Send;
    /// One projection of every expert, with its biases.
    type ExpertLinear: Send;
    /// Norm weights or a bias.
    type Vector: Send;
    /// One layer's keys and values, addressed by slot.
    type Cache: Send;
    /// One recurrent layer's kept states, addressed by state slot.
    type States: Send;
    /// What is worked out once for a batch and used by every layer.
    type Plan;

    /// Returns the kernels' name, for the run's manifest.
    fn name(&self) -> String;

    /// Runs a forward pass, or the loading of a layer, and then frees what the system kept for it.
    fn scoped<T>(work: impl FnOnce() -> T) -> T {
        work()
    }

    /// Stacks `parts` into one matrix. They are equally wide, but may differ in type.
    fn matrix(&self, parts: Vec<Weights>) -> Result<Self::Matrix>;

    fn expert_linear(&self, weights: ExpertWeights) -> Result<Self::ExpertLinear>;

    fn vector(&self, values: Vec<f32>) -> Result<Self::Vector>;

    /// Returns an empty KV cache, which grows to the highest slot written.
    fn cache(&self, heads: Heads, kv: KvType) -> Self::Cache;

    /// Allocates `slots` now, on a backend where growing later would need memory for a copy.
    fn reserve(&self, _cache: &mut Self::Cache, _slots: usize) -> Result<()> {
        Ok(())
    }

    /// Returns an empty store of states, which grows to the highest slot written.
    fn states(&self, heads: DeltaHeads) -> Self::States;

    /// Does for `count` states what [`Self::reserve`] does for keys and values.
    fn reserve_states(&self, _states: &mut Self::States, _count: usize) -> Result<()> {
        Ok(())
    }

    fn plan(&self, batch: &Batch, geometry: &Geometry) -> Result<Self::Plan>;

    /// Looks up each row of the batch in `table`, which has one part, and multiplies by `scale`.
    fn embed(
        &self,
        table: &Self::Matrix,
        by: Lookup,
        scale: f32,
        plan: &Self::Plan,
    ) -> Result<Self::Rows>;

    fn norm(&self, x: &Self::Rows, norm: &Norm<Self::Vector>) -> Result<Self::Rows>;

    fn linear(&self, x: &Self::Rows, linear: &Linear<Self>) -> Result<Self::Rows>;

    fn add(&self, x: Self::Rows, y: &Self::Rows) -> Result<Self::Rows>;

    fn scale(&self, x: Self::Rows, factor: f32) -> Result<Self::Rows>;

    /// Multiplies `x` by the activated `gates`, which are as wide as it or one value a row.
    fn gate(&self, x: Self::Rows, gates: &Self::Rows, activation: Activation)
    -> Result<Self::Rows>;

    fn columns(&self, x: &Self::Rows, columns: Range<usize>) -> Result<Self::Rows>;

    /// Adds the norm of `x` to the `residual`. A backend may fuse the two.
    fn add_normed(
        &self,
        residual: Self::Rows,
        x: &Self::Rows,
        norm: &Norm<Self::Vector>,
    ) -> Result<Self::Rows> {
        self.add(residual, &self.norm(x, norm)?)
    }

    /// Applies `activation`. If `gated`, it activates each row's first half (the gate), and
    /// multiplies that by the second half (the up projection).
    fn activate(&self, x: &Self::Rows, activation: Activation, gated: bool) -> Result<Self::Rows>;

    /// Applies `norm`, `linear` and `epilogue` in turn. A backend may fuse them.
    fn project(
        &self,
        x: &Self::Rows,
        norm: Option<&Norm<Self::Vector>>,
        linear: &Linear<Self>,
        epilogue: Epilogue<Self::Rows>,
    ) -> Result<Self::Rows> {
        let normed = norm.map(|norm| self.norm(x, norm)).transpose()?;
        let product = self.linear(normed.as_ref().unwrap_or(x), linear)?;
        match epilogue {
            Epilogue::Nothing => Ok(product),
            Epilogue::AddTo(rows) => self.add(rows, &product),
            Epilogue::Activate { activation, gated } => self.activate(&product, activation, gated),
        }
    }

    /// Takes rows of queries, keys and values side by side, writes the keys and values to their
    /// slots, and lets each row attend to itself and its ancestors.
    fn attention(
        &self,
        qkv: Self::Rows,
        attention: &Attention<Self::Vector>,
        cache: &mut Self::Cache,
        plan: &Self::Plan,
    ) -> Result<Self::Rows>;

    /// Takes rows of [`DeltaHeads::input_width`], advances the state along each path of the batch,
    /// keeps the states that the batch asks for, and returns the value heads' outputs.
    fn recurrence(
        &self,
        x: Self::Rows,
        delta_net: &DeltaNet<Self::Vector>,
        states: &mut Self::States,
        plan: &Self::Plan,
    ) -> Result<Self::Rows>;

    /// Returns for each row the weighted sum of the experts that its router `logits` choose.
    fn experts(
        &self,
        x: &Self::Rows,
        logits: &Self::Rows,
        experts: &Experts<Self>,
    ) -> Result<Self::Rows>;

    /// Keeps only the row of each logits request.
    fn select(&self, x: &Self::Rows, plan: &Self::Plan) -> Result<Self::Rows>;

    /// Answers request `i` from row `i`. The logits are reduced one piece at a time.
    fn head(
        &self,
        x: &Self::Rows,
        matrix: &Self::Matrix,
        soft_cap: Option<f32>,
        requests: &[LogitsRequest],
        plan: &Self::Plan,
    ) -> Result<Vec<Prediction>>;

    /// Fails if any work so far has failed, for a device that would not report that itself.
    /// [`Self::head`] and [`Self::download`] include this check, and a batch that ends in neither
    /// must call it.
    fn check_errors(&self) -> Result<()> {
        Ok(())
    }

    /// Copies rows of `width` values to the device.
    fn upload(&self, values: &[f32], width: usize) -> Result<Self::Rows>;

    /// Copies the values back to the host, row by row.
    fn download(&self, x: &Self::Rows) -> Result<Vec<f32>>;
}
