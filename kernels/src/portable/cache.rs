//! One layer's keys and values. Each slot is a row that holds its key heads and then its value heads.

use anyhow::Result;
use candle_core::{DType, Device, Tensor};
use half::f16;

use super::checked::{Checked, check_size};
use super::plan::Plan;
use crate::kv::KV_BLOCK;
use crate::{Heads, KvType};

const PAGE_SLOTS: usize = 256;

pub struct Cache {
    pub(super) kv: KvType,
    width: usize,
    /// Floats are one table. Quantized blocks are two: their scales, and the bytes of their levels.
    tables: Vec<Tensor>,
}

impl Cache {
    pub(super) fn new(heads: Heads, kv: KvType) -> Self {
        Self { kv, width: 2 * heads.kv_width(), tables: Vec::new() }
    }

    /// Grows to hold `slots` and some more, unless it holds them.
    pub(super) fn hold(&mut self, slots: usize, device: &Device) -> Result<()> {
        match self.tables.first() {
            Some(table) if table.dim(0)? >= slots => Ok(()),
            _ => self.grow((slots * 5 / 4).next_multiple_of(PAGE_SLOTS), device),
        }
    }

    /// Reallocates the tables for `slots`. If this fails, they stay as they were.
    pub(super) fn grow(&mut self, slots: usize, device: &Device) -> Result<()> {
        let Self { kv, width, .. } = *self;
        let columns = match kv {
            KvType::F32 => vec![(DType::F32, width)],
            KvType::F16 => vec![(DType::F16, width)],
            _ => vec![(DType::F16, width / KV_BLOCK), (DType::U8, width * kv.bits() / 8)],
        };
        let mut grown = Vec::new();
        for (dtype, width) in columns {
            check_size(&[slots, width])?;
            grown.push(Tensor::zeros((slots, width), dtype, device)?);
        }
        for (new, old) in grown.iter().zip(&self.tables) {
            new.slice_set(old, 0, 0)?;
        }
        self.tables = grown;
        Ok(())
    }

    /// Writes one row of `entries` to the slot of each of the batch's rows.
    pub(super) fn write(&self, entries: &Tensor, plan: &Plan) -> Result<()> {
        let (slots, device) = (plan.batch.get(&plan.batch.slots)?, entries.device());
        let [scales, levels] = &self.tables[..] else {
            return self.tables[0].put_rows(&slots, &entries.cast(self.tables[0].dtype())?);
        };
        // candle has no operations on bits, so the blocks are made on the host.
        let mut block = vec![0; self.kv.bytes(KV_BLOCK)];
        let (mut new_scales, mut new_levels) = (Vec::new(), Vec::new());
        for values in entries.flatten_all()?.to_vec1::<f32>()?.chunks_exact(KV_BLOCK) {
            self.kv.quantize(values, &mut block);
            new_scales.push(f16::from_le_bytes([block[0], block[1]]));
            // A signed level is kept 128 higher, since candle has no signed bytes.
            let flip = if self.kv == KvType::Q8_0 { 0x80 } else { 0 };
            new_levels.extend(block[2..].iter().map(|level| level ^ flip));
        }
        let rows = plan.batch.rows;
        scales.put_rows(&slots, &Tensor::from_vec(new_scales, (rows, ()), device)?)?;
        // Metal cannot scatter bytes, so each run of neighbouring slots is one copy.
        let (new_levels, mut done) = (Tensor::from_vec(new_levels, (rows, ()), device)?, 0);
        for run in plan.slots.chunk_by(|a, b| a.0 + 1 == b.0) {
            levels.slice_set(&new_levels.narrow(0, done, run.len())?, 0, run[0].index())?;
            done += run.len();
        }
        Ok(())
    }

    /// Returns the entries of the `slots` in turn, as floats of some type.
    pub(super) fn read(&self, slots: &Tensor) -> Result<Tensor> {
        let [scales, levels] = &self.tables[..] else { return self.tables[0].take_rows(slots) };
        let scales = scales.take_rows(slots)?.cast(DType::F32)?.reshape(((), 1))?;
        let bytes = levels.take_rows(slots)?.cast(DType::F32)?.reshape((scales.dim(0)?, ()))?;
        let levels = if self.kv == KvType::Q8_0 {
            (bytes - 128.0)?
        } else {
            let high = (&bytes / 16.0)?.floor()?;
            (Tensor::cat(&[(bytes - (&high * 16.0)?)?, high], 1)? - 8.0)?
        };
        Ok(levels.broadcast_mul(&scales)?)
    }
}
