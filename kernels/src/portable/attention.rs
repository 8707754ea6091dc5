//! A layer's keys and values, and how they are written.

use anyhow::Result;
use candle_core::{DType, Device, Tensor};

use super::checked::{Checked, check_size};
use super::normalize;
use super::plan::Plan;
use crate::{Attention, Heads, KvType};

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

/// Writes the rows' keys and values to their slots in `entries`, and returns their queries.
pub(super) fn rotate_and_store(
    qkv: &Tensor,
    params: &Attention<Tensor>,
    entries: &Tensor,
    plan: &Plan,
) -> Result<Tensor> {
    let heads = params.heads;
    let qkv = qkv.reshape((plan.batch.rows, (), heads.size))?;
    let part = |first: usize, count: usize, norm: &Option<_>, rotary: Option<usize>| {
        let mut x = qkv.narrow(1, first, count)?;
        if let Some(norm) = norm {
            x = normalize(&x, norm)?;
        }
        match rotary {
            Some(table) => rotate(&x, &plan.batch.angles[table]),
            None => Ok(x),
        }
    };
    if !params.reuses_kv {
        let keys = part(heads.query, heads.kv, &params.key_norm, params.rotary)?;
        let values = part(heads.query + heads.kv, heads.kv, &params.value_norm, None)?;
        let fresh = Tensor::cat(&[keys, values], 1)?.flatten_from(1)?.cast(entries.dtype())?;
        entries.put_rows(&plan.batch.get(&plan.batch.slots)?, &fresh)?;
    }
    let queries = part(0, heads.query, &params.query_norm, params.rotary)?.flatten_from(1)?;
    let Some(scaling) = params.query_scaling else { return Ok(queries.contiguous()?) };
    let factors = plan.positions.iter().map(|&position| scaling.factor(position));
    Ok(queries.broadcast_mul(&Tensor::from_iter(factors, qkv.device())?.unsqueeze(1)?)?)
}

fn rotate(x: &Tensor, angles: &[Tensor; 2]) -> Result<Tensor> {
    let (rotated, size) = (2 * angles[0].dim(1)?, x.dim(2)?);
    let mut parts = vec![x.narrow(2, 0, rotated)?.contiguous()?.rope(angles)?];
    if size > rotated {
        parts.push(x.narrow(2, rotated, size - rotated)?);
    }
    Ok(Tensor::cat(&parts, 2)?)
}
