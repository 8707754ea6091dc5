//! A layer's keys and values, and the two steps of its attention.

use anyhow::{Context, Result};
use candle_core::{DType, Device, Tensor};

use super::checked::{Checked, check_size};
use super::plan::{Keys, Plan};
use super::{Portable, normalize};
use crate::cuda::Kernel;
use crate::{Attention, Heads, KvType, NormKind};

const PAGE_SLOTS: usize = 256;

/// One layer's KV cache. Each slot is a row that holds its key heads and then its value heads.
pub struct Cache {
    dtype: DType,
    width: usize,
    entries: Option<Tensor>,
}

impl Cache {
    pub(super) fn new(heads: Heads, kv: KvType) -> Self {
        Self { dtype: kv.dtype(), width: 2 * heads.kv_width(), entries: None }
    }

    /// Returns all entries, after growing them to hold `slots` and some more if they did not.
    pub(super) fn with_slots(&mut self, slots: usize, device: &Device) -> Result<Tensor> {
        match &self.entries {
            Some(entries) if entries.dim(0)? >= slots => Ok(entries.clone()),
            _ => self.grow((slots * 5 / 4).next_multiple_of(PAGE_SLOTS), device),
        }
    }

    /// Reallocates the entries for `slots`. If this fails, they stay as they were.
    pub(super) fn grow(&mut self, slots: usize, device: &Device) -> Result<Tensor> {
        check_size(&[slots, self.width])?;
        let grown = Tensor::zeros((slots, self.width), self.dtype, device)?;
        if let Some(entries) = &self.entries {
            grown.slice_set(entries, 0, 0)?;
        }
        Ok(self.entries.insert(grown).clone())
    }
}

impl Portable {
    /// Writes the rows' keys and values to their slots in `entries`, and returns their queries.
    pub(super) fn rotate_and_store(
        &self,
        qkv: &Tensor,
        params: &Attention<Tensor>,
        entries: &Tensor,
        plan: &Plan,
    ) -> Result<Tensor> {
        let mut norms = params.qk_norm.iter().flatten();
        if let Some(cuda) = self.cuda_if_enabled(Kernel::Rotary)
            && norms.all(|norm| norm.kind == NormKind::Rms && norm.bias.is_none())
        {
            return cuda.rotary(qkv, params, entries, &plan.batch);
        }
        let heads = params.heads;
        let qkv = qkv.reshape((plan.batch.rows, heads.query + 2 * heads.kv, heads.size))?;
        let positioned = |which: usize, first: usize, count: usize| {
            let mut x = qkv.narrow(1, first, count)?;
            if let Some(norms) = &params.qk_norm {
                x = normalize(&x, &norms[which])?;
            }
            match params.rotary {
                Some(table) => rotate(&x, &plan.batch.angles[table]),
                None => Ok(x),
            }
        };
        let keys = positioned(1, heads.query, heads.kv)?;
        let values = qkv.narrow(1, heads.query + heads.kv, heads.kv)?;
        let fresh = Tensor::cat(&[keys, values], 1)?.flatten_from(1)?.cast(entries.dtype())?;
        entries.put_rows(&plan.batch.get(&plan.batch.slots)?, &fresh)?;
        Ok(positioned(0, 0, heads.query)?.flatten_from(1)?)
    }

    pub(super) fn attend(
        &self,
        queries: &Tensor,
        params: &Attention<Tensor>,
        entries: &Tensor,
        plan: &Plan,
    ) -> Result<Tensor> {
        match &plan.keys {
            Keys::Tiles(tiles) => tiles.attend(queries, params, entries, &plan.batch),
            Keys::Jobs(jobs) => (self.cuda_if_enabled(Kernel::Attention))
                .context("the plan was made by another backend")?
                .attend(jobs, queries, params, entries, &plan.batch),
        }
    }
}

fn rotate(x: &Tensor, angles: &Tensor) -> Result<Tensor> {
    let (pairs, size) = (angles.dim(1)? / 2, x.dim(2)?);
    let halves = |x: &Tensor| anyhow::Ok((x.narrow(2, 0, pairs)?, x.narrow(2, pairs, pairs)?));
    let ((low, high), (cos, sin)) = (halves(x)?, halves(&angles.unsqueeze(1)?)?);
    let mut parts = vec![
        (low.broadcast_mul(&cos)? - high.broadcast_mul(&sin)?)?,
        (high.broadcast_mul(&cos)? + low.broadcast_mul(&sin)?)?,
    ];
    if size > 2 * pairs {
        parts.push(x.narrow(2, 2 * pairs, size - 2 * pairs)?);
    }
    Ok(Tensor::cat(&parts, 2)?)
}
