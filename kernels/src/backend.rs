//! The layer-sized operations that a decoder is made of.

use anyhow::Result;

use crate::{
    Activation, After, Attention, Batch, Geometry, Heads, KvType, Linear, Lookup, Norm, Query,
    Weights,
};

/// What the head keeps of one row's logits.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Prediction {
    /// The most likely token; the lowest id wins a tie.
    pub best: u32,
    /// The log-probability of each of the query's targets.
    pub logprobs: Vec<f32>,
    /// The token that each of the query's draws gave.
    pub drawn: Vec<u32>,
    /// False if the logits overflowed or held a NaN, which makes the other fields meaningless.
    pub finite: bool,
}

/// One implementation of the arithmetic. Shapes are the caller's to check.
pub trait Backend: Send + 'static {
    /// Activations in f32, one row a token.
    type Rows;
    /// A weight matrix, one row an output.
    type Matrix: Send;
    /// Norm weights or a bias.
    type Vector: Send;
    /// One layer's keys and values, addressed by slot.
    type Cache: Send;
    /// What every layer needs to know about a batch.
    type Plan;

    /// The kernels' name, for the run record.
    fn name(&self) -> String;

    /// Stacks `parts`, which are equally wide but may differ in type.
    fn matrix(&self, parts: Vec<Weights>) -> Result<Self::Matrix>;

    fn vector(&self, values: Vec<f32>) -> Result<Self::Vector>;

    /// An empty cache, which grows to the highest slot written.
    fn cache(&self, heads: Heads, kv: KvType) -> Self::Cache;

    /// Takes the memory for `slots` at once, where growing later would need room for a copy.
    fn reserve(&self, _cache: &mut Self::Cache, _slots: usize) -> Result<()> {
        Ok(())
    }

    fn plan(&self, batch: &Batch, geometry: &Geometry) -> Result<Self::Plan>;

    /// For each row of the batch, one of a one-part matrix, times `scale`.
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

    /// Applies `activation`; if `gated`, to each row's first half, times its second half.
    fn activate(&self, x: &Self::Rows, activation: Activation, gated: bool) -> Result<Self::Rows>;

    /// A product with the steps around it, which a backend may fuse.
    fn project(
        &self,
        x: &Self::Rows,
        norm: Option<&Norm<Self::Vector>>,
        linear: &Linear<Self>,
        after: After<Self::Rows>,
    ) -> Result<Self::Rows> {
        let normed = norm.map(|norm| self.norm(x, norm)).transpose()?;
        let product = self.linear(normed.as_ref().unwrap_or(x), linear)?;
        match after {
            After::Nothing => Ok(product),
            After::AddTo(rows) => self.add(rows, &product),
            After::Activate { activation, gated } => self.activate(&product, activation, gated),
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

    /// The row of each query.
    fn select(&self, x: &Self::Rows, plan: &Self::Plan) -> Result<Self::Rows>;

    /// Answers query `i` from row `i`, without ever holding all the logits.
    fn head(
        &self,
        x: &Self::Rows,
        matrix: &Self::Matrix,
        soft_cap: Option<f32>,
        queries: &[Query],
        plan: &Self::Plan,
    ) -> Result<Vec<Prediction>>;

    /// Fails if any work so far has, where the device would not say so itself. [`Self::head`] and
    /// [`Self::download`] include this, and a batch that ends in neither must call it.
    fn confirm(&self) -> Result<()> {
        Ok(())
    }

    /// The reverse of [`Self::download`].
    fn upload(&self, values: &[f32], width: usize) -> Result<Self::Rows>;

    /// The values, row by row.
    fn download(&self, x: &Self::Rows) -> Result<Vec<f32>>;
}
