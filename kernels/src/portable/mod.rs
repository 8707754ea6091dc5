//! The backend made of plain candle operations, for any device. It is the reference for the tuned
//! kernels. Products run in the weights' type, and everything between them in f32. Its last bits
//! depend on the batch.

mod attention;
mod matrix;
mod sample;

use anyhow::Result;
use candle_core::{D, Device, Tensor};

use self::attention::{Cache, Plan};
pub use self::matrix::Matrix;
use crate::{
    Activation, Attention, Backend, Batch, Heads, KvType, Linear, Norm, NormKind, Prediction,
    Query, Rotary, Weights,
};

/// Bounds the logits that exist at one time.
const MAX_LOGITS: usize = 1 << 24;

pub struct Portable {
    device: Device,
}

impl Portable {
    pub fn new(device: Device) -> Self {
        Self { device }
    }

    fn indices(&self, indices: impl Iterator<Item = usize>) -> Result<Tensor> {
        Ok(Tensor::from_iter(indices.map(|index| index as u32), &self.device)?)
    }

    fn predict(&self, logits: &Tensor, queries: &[Query]) -> Result<Vec<Prediction>> {
        let vocabulary = logits.dim(1)?;
        let shifted = logits.broadcast_sub(&logits.max_keepdim(1)?)?;
        let log_mass = shifted.exp()?.sum(1)?.log()?.to_vec1::<f32>()?;
        let best = logits.argmax(1)?.to_vec1::<u32>()?;
        let targets = self.indices(queries.iter().enumerate().flat_map(|(row, query)| {
            (query.targets.iter()).map(move |&target| row * vocabulary + target as usize)
        }))?;
        let mut wanted = match targets.elem_count() {
            0 => Vec::new(),
            _ => shifted.flatten_all()?.index_select(&targets, 0)?.to_vec1::<f32>()?,
        }
        .into_iter();
        let draws = Vec::from_iter(queries.iter().flat_map(|query| query.draws.clone()));
        let mut drawn = Vec::new().into_iter();
        if !draws.is_empty() {
            let rows = queries.iter().enumerate();
            let rows = self.indices(rows.flat_map(|(row, query)| vec![row; query.draws.len()]))?;
            let tokens = sample::sample(&logits.index_select(&rows, 0)?, &draws)?;
            drawn = tokens.to_vec1::<f32>()?.into_iter();
        }
        let rows = queries.iter().zip(best).zip(log_mass);
        Ok(Vec::from_iter(rows.map(|((query, best), log_mass)| {
            let logits = wanted.by_ref().take(query.targets.len());
            let logprobs = Vec::from_iter(logits.map(|logit| logit - log_mass));
            Prediction {
                best,
                drawn: (drawn.by_ref().take(query.draws.len()))
                    .map(|token| (token as u32).min(vocabulary as u32 - 1))
                    .collect(),
                finite: log_mass.is_finite() && logprobs.iter().all(|p| p.is_finite()),
                logprobs,
            }
        })))
    }
}

impl Backend for Portable {
    type Rows = Tensor;
    type Matrix = Matrix;
    type Vector = Tensor;
    type Cache = Cache;
    type Plan = Plan;

    fn name(&self) -> String {
        "portable".into()
    }

    fn matrix(&self, parts: Vec<Weights>) -> Result<Matrix> {
        Matrix::new(&parts, &self.device)
    }

    fn vector(&self, values: Vec<f32>) -> Result<Tensor> {
        Ok(Tensor::new(values, &self.device)?)
    }

    fn cache(&self, _: Heads, kv: KvType) -> Cache {
        Cache::new(kv)
    }

    fn plan(&self, batch: &Batch, rotaries: &[Rotary]) -> Result<Plan> {
        Plan::new(batch, rotaries, &self.device)
    }

    fn embed(&self, table: &Matrix, ids: &[u32], scale: f32) -> Result<Tensor> {
        Ok((table.rows(&Tensor::new(ids, &self.device)?)? * f64::from(scale))?)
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

    fn activate(&self, x: &Tensor, activation: Activation, gated: bool) -> Result<Tensor> {
        let halves = x.chunk(if gated { 2 } else { 1 }, 1)?;
        let activated = match activation {
            Activation::Silu => halves[0].silu()?,
            Activation::GeluTanh => halves[0].gelu()?,
        };
        Ok(match halves.get(1) {
            Some(gains) => (activated * gains)?,
            None => activated,
        })
    }

    fn attention(
        &self,
        qkv: Tensor,
        attention: &Attention<Tensor>,
        cache: &mut Cache,
        plan: &Plan,
    ) -> Result<Tensor> {
        attention::attend(&qkv, attention, cache, plan)
    }

    fn select(&self, x: &Tensor, queries: &[Query]) -> Result<Tensor> {
        Ok(x.index_select(&self.indices(queries.iter().map(|query| query.row))?, 0)?)
    }

    fn head(
        &self,
        x: &Tensor,
        matrix: &Matrix,
        cap: Option<f32>,
        queries: &[Query],
    ) -> Result<Vec<Prediction>> {
        let rows_at_once = MAX_LOGITS.div_ceil(matrix.outputs());
        let mut predictions = Vec::with_capacity(queries.len());
        for queries in queries.chunks(rows_at_once) {
            let logits = matrix.multiply(&x.narrow(0, predictions.len(), queries.len())?)?;
            predictions.extend(self.predict(&soft_cap(logits, cap)?, queries)?);
        }
        Ok(predictions)
    }

    fn download(&self, x: &Tensor) -> Result<Vec<f32>> {
        Ok(x.flatten_all()?.to_vec1()?)
    }
}

fn normalize(x: &Tensor, norm: &Norm<Tensor>) -> Result<Tensor> {
    let centred = match norm.kind {
        NormKind::Rms => x.contiguous()?,
        NormKind::Layer => x.broadcast_sub(&x.mean_keepdim(D::Minus1)?)?,
    };
    let scaled = candle_nn::ops::rms_norm(&centred, &norm.weight, norm.epsilon)?;
    add_bias(scaled, norm.bias.as_ref())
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
