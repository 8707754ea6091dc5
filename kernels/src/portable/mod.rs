//! The backend made of candle's operations. It is the reference for the others, and Metal's path.
//!
//! Products run in the weights' type, and everything between them in f32. Its last bits depend on
//! the batch.

mod attention;
mod cache;
mod checked;
mod delta_net;
mod device_batch;
mod experts;
mod head;
mod matrix;
mod plan;
mod tables;
mod tiles;

use std::cell::RefCell;
use std::ops::Range;

use anyhow::Result;
use candle_core::Tensor;

use self::cache::Cache;
use self::checked::{Checked, Reduction};
use self::delta_net::States;
use self::matrix::Matrix;
pub(crate) use self::matrix::candle_type;
use self::plan::Plan;
use self::tables::Tables;
use crate::{
    Activation, Attention, Backend, Batch, DeltaHeads, DeltaNet, Device, ExpertWeights, Experts,
    Geometry, Heads, KvType, Linear, LogitsRequest, Lookup, Norm, NormKind, Prediction, Weights,
};

pub struct Portable {
    device: Device,
    tables: RefCell<Tables>,
}

impl Portable {
    pub fn new(device: Device) -> Self {
        Self { device, tables: RefCell::default() }
    }
}

impl Backend for Portable {
    type Rows = Tensor;
    type Matrix = Matrix;
    type ExpertLinear = Vec<Linear<Self>>;
    type Vector = Tensor;
    type Cache = Cache;
    type States = States;
    type Plan = Plan;

    fn name(&self) -> String {
        "portable".into()
    }

    /// Each Metal operation leaves objects that only an autorelease pool frees.
    #[cfg(feature = "metal")]
    fn scoped<T>(work: impl FnOnce() -> T) -> T {
        objc2::rc::autoreleasepool(|_| work())
    }

    fn matrix(&self, parts: Vec<Weights>) -> Result<Matrix> {
        Matrix::new(&parts, &self.device.candle)
    }

    fn expert_linear(&self, weights: ExpertWeights) -> Result<Vec<Linear<Self>>> {
        weights.separately(self)
    }

    fn vector(&self, values: Vec<f32>) -> Result<Tensor> {
        Ok(Tensor::new(values, &self.device.candle)?)
    }

    fn cache(&self, heads: Heads, kv: KvType) -> Cache {
        Cache::new(heads, kv)
    }

    fn reserve(&self, cache: &mut Cache, slots: usize) -> Result<()> {
        cache.grow(slots, &self.device.candle)
    }

    fn states(&self, _: DeltaHeads) -> States {
        States::default()
    }

    fn plan(&self, batch: &Batch, geometry: &Geometry) -> Result<Plan> {
        Plan::new(self, batch, geometry)
    }

    fn embed(&self, table: &Matrix, by: Lookup, scale: f32, plan: &Plan) -> Result<Tensor> {
        let ids = match by {
            Lookup::Token => &plan.batch.tokens,
            Lookup::Position => &plan.batch.positions,
        };
        Ok((table.rows(&plan.batch.get(ids)?)? * f64::from(scale))?)
    }

    fn norm(&self, x: &Tensor, norm: &Norm<Tensor>) -> Result<Tensor> {
        normalize(x, norm)
    }

    fn linear(&self, x: &Tensor, linear: &Linear<Self>) -> Result<Tensor> {
        add_bias(linear.matrix.multiply(x)?, linear.bias.as_ref())
    }

    fn add(&self, x: Tensor, y: &Tensor) -> Result<Tensor> {
        Ok((x + y)?)
    }

    fn scale(&self, x: Tensor, factor: f32) -> Result<Tensor> {
        Ok((x * f64::from(factor))?)
    }

    fn gate(&self, x: Tensor, gates: &Tensor, activation: Activation) -> Result<Tensor> {
        Ok(x.broadcast_mul(&self.activate(gates, activation, false)?)?)
    }

    fn columns(&self, x: &Tensor, columns: Range<usize>) -> Result<Tensor> {
        Ok(x.narrow(1, columns.start, columns.len())?.force_contiguous()?)
    }

    fn activate(&self, x: &Tensor, activation: Activation, gated: bool) -> Result<Tensor> {
        let halves = x.chunk(if gated { 2 } else { 1 }, 1)?;
        let activated = match activation {
            Activation::Silu => halves[0].silu()?,
            Activation::GeluTanh => halves[0].gelu()?,
            Activation::Sigmoid => sigmoid(&halves[0])?,
            Activation::ClampedSwiglu { alpha, limit } => {
                let alpha = f64::from(alpha);
                ((halves[0].minimum(limit)? * alpha)?.silu()? / alpha)?
            }
        };
        Ok(match (halves.get(1), activation) {
            (None, _) => activated,
            (Some(up), Activation::ClampedSwiglu { limit, .. }) => {
                (activated * (up.clamp(-limit, limit)? + 1.0)?)?
            }
            (Some(up), _) => (activated * up)?,
        })
    }

    fn attention(
        &self,
        qkv: Tensor,
        attention: &Attention<Tensor>,
        cache: &mut Cache,
        plan: &Plan,
    ) -> Result<Tensor> {
        attention::attend(self, &qkv, attention, cache, plan)
    }

    fn recurrence(
        &self,
        x: Tensor,
        delta_net: &DeltaNet<Tensor>,
        states: &mut States,
        plan: &Plan,
    ) -> Result<Tensor> {
        delta_net::recur(&x, delta_net, states, plan)
    }

    fn experts(&self, x: &Tensor, logits: &Tensor, experts: &Experts<Self>) -> Result<Tensor> {
        experts::mix(self, x, logits, experts)
    }

    fn select(&self, x: &Tensor, plan: &Plan) -> Result<Tensor> {
        x.take_rows(&plan.batch.get(&plan.logits_rows)?)
    }

    fn head(
        &self,
        x: &Tensor,
        matrix: &Matrix,
        soft_cap: Option<f32>,
        requests: &[LogitsRequest],
        plan: &Plan,
    ) -> Result<Vec<Prediction>> {
        self.predict(x, matrix, soft_cap, requests, &plan.chunks, &plan.batch)
    }

    /// Metal fails one command buffer of a few dozen operations, and goes on with the next.
    /// candle's download checks only the last buffer, while `synchronize` checks them all.
    fn check_errors(&self) -> Result<()> {
        let device = &self.device.candle;
        if device.is_metal()
            && let Err(failure) = device.synchronize()
        {
            // Only a wait that succeeds frees the idle buffers, whose memory a smaller batch needs.
            device.synchronize()?;
            return Err(failure.into());
        }
        Ok(())
    }

    fn upload(&self, values: &[f32], width: usize) -> Result<Tensor> {
        Ok(Tensor::from_slice(values, (values.len() / width, width), &self.device.candle)?)
    }

    fn download(&self, x: &Tensor) -> Result<Vec<f32>> {
        let values = x.flatten_all()?.to_vec1::<f32>();
        // The check runs even after a failed download, or the next batch would get this one's
        // error.
        self.check_errors()?;
        Ok(values?)
    }
}

fn normalize(x: &Tensor, norm: &Norm<Tensor>) -> Result<Tensor> {
    let length = norm.weight.elem_count();
    let mut runs = x.contiguous()?.reshape(((), length))?;
    if norm.kind == NormKind::Layer {
        runs = runs.broadcast_sub(&(runs.reduce(Reduction::Sum)? / length as f64)?)?;
    }
    let normed = add_bias(runs.rms_norm(&norm.weight, norm.epsilon)?, norm.bias.as_ref())?;
    Ok(normed.reshape(x.shape())?)
}

fn sigmoid(x: &Tensor) -> Result<Tensor> {
    Ok(candle_nn::ops::sigmoid(&x.contiguous()?)?)
}

fn add_bias(x: Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    Ok(match bias {
        Some(bias) => x.broadcast_add(bias)?,
        None => x,
    })
}

fn soft_cap(x: Tensor, cap: Option<f32>) -> Result<Tensor> {
    Ok(match cap.map(f64::from) {
        Some(cap) => ((x / cap)?.tanh()? * cap)?,
        None => x,
    })
}
