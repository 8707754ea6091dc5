//! Attention over the prefix tree in batched candle operations.
//!
//! Groups of like size are padded to a common one and form a bucket, which is two batched matrix
//! products. Rows of different groups never meet, so work and memory grow in line with the batch.

use std::collections::BTreeMap;

use anyhow::Result;
use candle_core::{DType, Device, Tensor};

use super::{normalize, soft_cap};
use crate::batch::Group;
use crate::{Attention, Batch, KvType, Rotary, Row};

const GROUP_ROWS: usize = 32;
const MIN_KEYS: usize = 32;
const PAGE_SLOTS: usize = 256;

/// One row a slot: its key heads, then its value heads.
pub struct Cache {
    dtype: DType,
    entries: Option<Tensor>,
}

impl Cache {
    pub(super) fn new(kv: KvType) -> Self {
        let dtype = match kv {
            KvType::F32 => DType::F32,
            KvType::F16 => DType::F16,
        };
        Self { dtype, entries: None }
    }

    /// Writes one row of `fresh` to each of the plan's slots, and returns all entries.
    fn write(&mut self, fresh: &Tensor, plan: &Plan) -> Result<&Tensor> {
        let entries = match self.entries.take() {
            Some(entries) if entries.dim(0)? >= plan.slots_needed => entries,
            outgrown => {
                let slots = (plan.slots_needed * 5 / 4).next_multiple_of(PAGE_SLOTS);
                let grown = Tensor::zeros((slots, fresh.dim(1)?), self.dtype, fresh.device())?;
                if let Some(entries) = outgrown {
                    grown.slice_set(&entries, 0, 0)?;
                }
                grown
            }
        };
        let slots = plan.slots.broadcast_as(fresh.shape())?.contiguous()?;
        entries.scatter_set(&slots, &fresh.to_dtype(self.dtype)?.contiguous()?, 0)?;
        Ok(self.entries.insert(entries))
    }
}

pub struct Plan {
    /// `[rows, 1]`.
    slots: Tensor,
    slots_needed: usize,
    /// The cosines and sines of each rotary scheme, `[rows, 1, frequencies]`.
    angles: Vec<[Tensor; 2]>,
    buckets: Vec<Bucket>,
    /// Where each row lies among the buckets' padded rows.
    places: Tensor,
}

struct Bucket {
    /// `[groups · rows]`; padding repeats a group's last row.
    rows: Tensor,
    /// `[groups · keys]`; padding repeats a group's last key.
    slots: Tensor,
    /// `[groups, 1, 1, rows, keys]`: how far back each key lies, or -1 if it is no ancestor.
    distances: Tensor,
}

impl Plan {
    pub(super) fn new(batch: &Batch, rotaries: &[Rotary], device: &Device) -> Result<Self> {
        let count = batch.rows.len();
        let mut by_size = BTreeMap::<_, Vec<Group>>::new();
        for group in batch.groups(GROUP_ROWS) {
            let keys = group.slots.len().max(MIN_KEYS).next_power_of_two();
            by_size.entry([group.rows.len().next_power_of_two(), keys]).or_default().push(group);
        }
        let (mut places, mut start) = (vec![0; count], 0);
        for ([rows, _], groups) in &by_size {
            for group in groups {
                for (row, place) in group.rows.clone().zip(start..) {
                    places[row] = place;
                }
                start += *rows as u32;
            }
        }
        let angles = |rotary: &Rotary| {
            let (cos, sin) = rotary.table(batch.rows.iter().map(|row| row.position));
            let upload =
                |values| Tensor::from_vec(values, (count, 1, rotary.frequencies.len()), device);
            Ok([upload(cos)?, upload(sin)?])
        };
        let buckets =
            by_size.iter().map(|(&size, groups)| Bucket::new(groups, size, batch.rows, device));
        Ok(Self {
            slots: Tensor::from_iter(batch.rows.iter().map(|row| row.slot.0), device)?
                .unsqueeze(1)?,
            slots_needed: batch.slots_needed(),
            angles: rotaries.iter().map(angles).collect::<Result<_>>()?,
            buckets: buckets.collect::<Result<_>>()?,
            places: Tensor::new(places, device)?,
        })
    }
}

impl Bucket {
    fn new(
        groups: &[Group],
        [height, keys]: [usize; 2],
        batch: &[Row],
        device: &Device,
    ) -> Result<Self> {
        let (mut rows, mut slots, mut distances) = (Vec::new(), Vec::new(), Vec::new());
        for group in groups {
            slots.extend((0..keys).map(|key| group.slots[key.min(group.slots.len() - 1)].0));
            for offset in (0..height).map(|offset| offset.min(group.rows.len() - 1)) {
                let row = group.rows.start + offset;
                rows.push(row as u32);
                distances.extend((0..keys).map(|key| match group.seen_by.get(key) {
                    Some(seen_by) if seen_by >> offset & 1 == 1 => {
                        (batch[row].position - group.positions[key]) as f32
                    }
                    _ => -1.0,
                }));
            }
        }
        Ok(Self {
            rows: Tensor::new(rows, device)?,
            slots: Tensor::new(slots, device)?,
            distances: Tensor::from_vec(distances, (groups.len(), 1, 1, height, keys), device)?,
        })
    }

    /// `[groups · rows, query heads · head size]`.
    fn attend(
        &self,
        queries: &Tensor,
        entries: &Tensor,
        spec: &Attention<Tensor>,
    ) -> Result<Tensor> {
        let (groups, _, _, rows, keys) = self.distances.dims5()?;
        let (kv, per_kv, size) = (spec.heads.kv, spec.heads.queries_per_kv(), spec.heads.size);
        let queries = (queries.index_select(&self.rows, 0)?)
            .reshape((groups, rows, kv, per_kv, size))?
            .permute((0, 2, 3, 1, 4))?
            .reshape((groups * kv, per_kv * rows, size))?;
        let entries = (entries.index_select(&self.slots, 0)?.to_dtype(DType::F32)?)
            .reshape((groups, keys, 2, kv, size))?
            .permute((2, 0, 3, 1, 4))?
            .reshape((2, groups * kv, keys, size))?;

        let scores = (queries.matmul(&entries.get(0)?.t()?)? * f64::from(spec.scale))?;
        let mut scores =
            soft_cap(scores, spec.soft_cap)?.reshape((groups, kv, per_kv, rows, keys))?;
        if let Some(slopes) = &spec.slopes {
            let slopes = slopes.reshape((1, kv, per_kv, 1, 1))?;
            scores = (scores - self.distances.broadcast_mul(&slopes)?)?;
        }
        let mut visible = self.distances.ge(0f32)?;
        if let Some(window) = spec.window {
            visible = (visible * self.distances.lt(window as f32)?)?;
        }
        // The logarithm turns 1 and 0 into the additive mask 0 and -∞.
        let scores = scores.broadcast_add(&visible.to_dtype(DType::F32)?.log()?)?;
        let weights = candle_nn::ops::softmax_last_dim(&scores)?;

        Ok((weights.reshape((groups * kv, per_kv * rows, keys))?)
            .matmul(&entries.get(1)?)?
            .reshape((groups, kv, per_kv, rows, size))?
            .permute((0, 3, 1, 2, 4))?
            .reshape((groups * rows, spec.heads.query_width()))?)
    }
}

pub fn attend(
    qkv: &Tensor,
    spec: &Attention<Tensor>,
    cache: &mut Cache,
    plan: &Plan,
) -> Result<Tensor> {
    let heads = spec.heads;
    let qkv = qkv.reshape((qkv.dim(0)?, heads.query + 2 * heads.kv, heads.size))?;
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
    let queries = positioned(0, 0, heads.query)?.contiguous()?;
    let keys = positioned(1, heads.query, heads.kv)?;
    let values = qkv.narrow(1, heads.query + heads.kv, heads.kv)?;
    let entries = cache.write(&Tensor::cat(&[keys, values], 1)?.flatten_from(1)?, plan)?;

    let outputs = plan.buckets.iter().map(|bucket| bucket.attend(&queries, entries, spec));
    Ok(Tensor::cat(&outputs.collect::<Result<Vec<_>>>()?, 0)?.index_select(&plan.places, 0)?)
}

fn rotate(x: &Tensor, [cos, sin]: &[Tensor; 2]) -> Result<Tensor> {
    let (pairs, size) = (cos.dim(2)?, x.dim(2)?);
    let (low, high) = (x.narrow(2, 0, pairs)?, x.narrow(2, pairs, pairs)?);
    let mut parts = vec![
        (low.broadcast_mul(cos)? - high.broadcast_mul(sin)?)?,
        (high.broadcast_mul(cos)? + low.broadcast_mul(sin)?)?,
    ];
    if size > 2 * pairs {
        parts.push(x.narrow(2, 2 * pairs, size - 2 * pairs)?);
    }
    Ok(Tensor::cat(&parts, 2)?)
}
