//! The tuned CPU backend. Given the same instruction set, a row's result is the same to the bit
//! whatever else is in its batch and however many threads share the work.
//!
//! A matrix product starts in `fused.rs`, or in `head.rs` for the LM head. `matmul/mod.rs` picks
//! the kernel for the weight type and the instruction set, `matmul/driver.rs` shares the work among
//! the threads, and `tile.rs` runs the kernel's inner loop on a few rows at a time. `attention/`
//! builds its two products from the same tiles.

// Indices into small arrays unroll into registers more reliably than zipped iterators do.
#![allow(clippy::needless_range_loop)]

mod arena;
mod attention;
mod cache;
mod delta_net;
mod divergence;
mod experts;
mod fused;
mod head;
mod isa;
mod math;
mod matmul;
mod memory;
mod peak;
mod plan;
mod rows;
mod simd;
mod thread_pool;
mod tile;

use std::ops::Range;

use anyhow::{Context, Result};

use self::arena::Arena;
use self::attention::attend;
use self::cache::Cache;
use self::delta_net::States;
pub use self::divergence::divergence;
pub use self::isa::Isa;
use self::isa::vectorized;
use self::matmul::Matrix;
pub(crate) use self::matmul::{Interleaved, Levels, Tuned};
use self::memory::Buffer;
use self::plan::Plan;
use self::rows::Rows;
pub(crate) use self::simd::{LANES, Line, Simd, lanes};
use self::thread_pool::ThreadPool;
use crate::{
    Activation, Attention, Backend, Batch, DeltaHeads, DeltaNet, Epilogue, ExpertWeights, Experts,
    Geometry, Heads, KvType, Linear, LogitsRequest, Lookup, Norm, Prediction, Weights,
};

/// The backend of tuned kernels for one instruction set, with its threads and weight memory.
pub struct Cpu {
    isa: Isa,
    pool: ThreadPool,
    arena: Arena,
}

impl Cpu {
    pub fn new(isa: Isa, threads: usize) -> Result<Self> {
        let pool = ThreadPool::new(threads)
            .with_context(|| format!("cannot start {threads} threads; pass a smaller --threads"))?;
        Ok(Self { isa, pool, arena: Arena::default() })
    }
}

impl Backend for Cpu {
    type Rows = Rows;
    type Matrix = Matrix;
    type ExpertLinear = Vec<Linear<Self>>;
    type Vector = Vec<f32>;
    type Cache = Cache;
    type States = States;
    type Plan = Plan;

    fn name(&self) -> String {
        self.isa.name().into()
    }

    fn matrix(&self, parts: Vec<Weights>) -> Result<Matrix> {
        Matrix::new(&parts, self)
    }

    fn expert_linear(&self, weights: ExpertWeights) -> Result<Vec<Linear<Self>>> {
        weights.separately(self)
    }

    fn vector(&self, values: Vec<f32>) -> Result<Vec<f32>> {
        Ok(values)
    }

    fn cache(&self, heads: Heads, kv: KvType) -> Cache {
        Cache::new(heads, kv)
    }

    fn states(&self, _: DeltaHeads) -> States {
        States::default()
    }

    fn plan(&self, batch: &Batch, geometry: &Geometry) -> Result<Plan> {
        Plan::new(&self.pool, batch, geometry.rotaries)
    }

    fn embed(&self, table: &Matrix, by: Lookup, scale: f32, plan: &Plan) -> Result<Rows> {
        Ok(Rows::for_overwrite(plan.rows.len(), table.depth()).update(&self.pool, |row, out| {
            let id = match by {
                Lookup::Token => plan.rows[row].token,
                Lookup::Position => plan.rows[row].position,
            };
            out.iter_mut()
                .zip(table.row(id as usize))
                .for_each(|(out, value)| *out = value * scale);
        }))
    }

    fn norm(&self, x: &Rows, norm: &Norm<Vec<f32>>) -> Result<Rows> {
        Ok(Rows::for_overwrite(x.count(), x.width()).update(&self.pool, |row, out| {
            out.copy_from_slice(x.row(row));
            vectorized!(self.isa, math::normalize(out, norm));
        }))
    }

    fn linear(&self, x: &Rows, linear: &Linear<Self>) -> Result<Rows> {
        self.project(x, None, linear, Epilogue::Nothing)
    }

    fn add(&self, x: Rows, y: &Rows) -> Result<Rows> {
        Ok(x.update(&self.pool, |row, x| vectorized!(self.isa, math::add(x, y.row(row)))))
    }

    fn scale(&self, x: Rows, factor: f32) -> Result<Rows> {
        Ok(x.update(&self.pool, |_, x| vectorized!(self.isa, math::scale(x, factor))))
    }

    fn gate(&self, x: Rows, gates: &Rows, activation: Activation) -> Result<Rows> {
        Ok(x.update(&self.pool, |row, x| {
            let mut factors = Buffer::for_overwrite(gates.width());
            vectorized!(self.isa, {
                math::activate(activation, gates.row(row), &mut factors);
                match *factors {
                    [factor] => math::scale(x, factor),
                    _ => math::multiply(x, &factors),
                }
            });
        }))
    }

    fn columns(&self, x: &Rows, columns: Range<usize>) -> Result<Rows> {
        Ok(Rows::for_overwrite(x.count(), columns.len())
            .update(&self.pool, |row, out| out.copy_from_slice(&x.row(row)[columns.clone()])))
    }

    fn activate(&self, x: &Rows, activation: Activation, gated: bool) -> Result<Rows> {
        let width = if gated { x.width() / 2 } else { x.width() };
        Ok(Rows::for_overwrite(x.count(), width).update(&self.pool, |row, out| {
            let (inputs, up) = x.row(row).split_at(width);
            vectorized!(self.isa, {
                math::activate(activation, inputs, out);
                math::multiply_by_up(activation, out, up);
            });
        }))
    }

    fn project(
        &self,
        x: &Rows,
        norm: Option<&Norm<Vec<f32>>>,
        linear: &Linear<Self>,
        epilogue: Epilogue<Rows>,
    ) -> Result<Rows> {
        Ok(fused::project(self, x, norm, linear, epilogue))
    }

    fn attention(
        &self,
        qkv: Rows,
        attention: &Attention<Vec<f32>>,
        cache: &mut Cache,
        plan: &Plan,
    ) -> Result<Rows> {
        Ok(attend(self, qkv, attention, cache, plan))
    }

    fn recurrence(
        &self,
        x: Rows,
        delta_net: &DeltaNet<Vec<f32>>,
        states: &mut States,
        plan: &Plan,
    ) -> Result<Rows> {
        delta_net::recur(self, &x, delta_net, states, plan)
    }

    fn experts(&self, x: &Rows, logits: &Rows, experts: &Experts<Self>) -> Result<Rows> {
        Ok(experts::mix(self, x, logits, experts))
    }

    fn select(&self, x: &Rows, plan: &Plan) -> Result<Rows> {
        Ok(Rows::for_overwrite(plan.logits_rows.len(), x.width())
            .update(&self.pool, |row, out| out.copy_from_slice(x.row(plan.logits_rows[row]))))
    }

    fn head(
        &self,
        x: &Rows,
        matrix: &Matrix,
        soft_cap: Option<f32>,
        requests: &[LogitsRequest],
        _: &Plan,
    ) -> Result<Vec<Prediction>> {
        Ok(head::predict(self, x, matrix, soft_cap, requests))
    }

    fn upload(&self, values: &[f32], width: usize) -> Result<Rows> {
        let mut rows = Rows::for_overwrite(values.len() / width, width);
        rows.values_mut().copy_from_slice(values);
        Ok(rows)
    }

    fn download(&self, x: &Rows) -> Result<Vec<f32>> {
        Ok(x.values().to_vec())
    }
}
