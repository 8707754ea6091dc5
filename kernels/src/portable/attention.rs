//! A layer's keys and values, and the two steps of its attention.

use anyhow::{Context, Result};
use candle_core::{DType, Device, Tensor};

use super::checked::{Checked, check_size};
use super::plan::Keys;
use super::{Plan, Portable, normalize};
use crate::cuda::Kernel;
use crate::{Attention, Heads, KvType, NormKind};

const PAGE_SLOTS: usize = 256;

pub fn stored_type(kv: KvType) -> DType {
    match kv {
        KvType::F32 => DType::F32,
        KvType::F16 => DType::F16,
    }
}

/// One row a slot: its key heads, then its value heads.
pub struct Cache {
    dtype: DType,
    width: usize,
    entries: Option<Tensor>,
}

impl Cache {
    pub(super) fn new(heads: Heads, kv: KvType) -> Self {
        Self { dtype: stored_type(kv), width: 2 * heads.kv_width(), entries: None }
    }

    /// All entries, with room to spare if they had to grow to hold `slots`.
    pub(super) fn holding(&mut self, slots: usize, device: &Device) -> Result<Tensor> {
        match &self.entries {
            Some(entries) if entries.dim(0)? >= slots => Ok(entries.clone()),
            _ => self.grow((slots * 5 / 4).next_multiple_of(PAGE_SLOTS), device),
        }
    }

    /// If this fails, the entries are as they were.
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
    pub(crate) fn rotate_and_store(
        &self,
        qkv: &Tensor,
        spec: &Attention<Tensor>,
        entries: &Tensor,
        plan: &Plan,
    ) -> Result<Tensor> {
        let mut norms = spec.head_norms.iter().flatten();
        if let Some(tuned) = self.tuned(Kernel::Rotary)
            && norms.all(|norm| norm.kind == NormKind::Rms && norm.bias.is_none())
        {
            return tuned.rotary(qkv, spec, entries, plan);
        }
        let heads = spec.heads;
        let qkv = qkv.reshape((plan.rows, heads.query + 2 * heads.kv, heads.size))?;
        let positioned = |which: usize, first: usize, count: usize| {
            let mut x = qkv.narrow(1, first, count)?;
            if let Some(norms) = &spec.head_norms {
                x = normalize(&x, &norms[which])?;
            }
            match spec.rotary {
                Some(table) => rotate(&x, &plan.angles[table]),
                None => Ok(x),
            }
        };
        let keys = positioned(1, heads.query, heads.kv)?;
        let values = qkv.narrow(1, heads.query + heads.kv, heads.kv)?;
        let fresh = Tensor::cat(&[keys, values], 1)?.flatten_from(1)?.cast(entries.dtype())?;
        entries.put_rows(&plan.get(&plan.slots)?, &fresh)?;
        Ok(positioned(0, 0, heads.query)?.flatten_from(1)?)
    }

    pub(crate) fn attend(
        &self,
        queries: &Tensor,
        spec: &Attention<Tensor>,
        entries: &Tensor,
        plan: &Plan,
    ) -> Result<Tensor> {
        match &plan.keys {
            Keys::Tiles(tiles) => tiles.attend(queries, spec, entries, plan),
            Keys::Jobs(jobs) => (self.tuned(Kernel::Attention))
                .context("the plan is another backend's")?
                .attend(jobs, queries, spec, entries, plan),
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
