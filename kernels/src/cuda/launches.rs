//! Each kernel's arguments and launch shape. The files in `source/` say what the kernels do.

use anyhow::{Result, ensure};
use candle_core::Tensor;

use super::Argument::{self, Float, Integer, Null, Read, Write};
use super::{CudaKernels, Kernel, Launch};
use crate::batch::RowGroup;
use crate::device_batch::{DeviceBatch, Section, Upload};
use crate::{Activation, Attention, Heads};

const WARP: usize = 32;

fn optional(tensor: Option<&Tensor>) -> Argument<'_> {
    tensor.map_or(Null, Read)
}

impl CudaKernels {
    /// Stores the keys and values, and returns the queries. A QK norm must be an RMSNorm without a
    /// bias.
    pub fn rotary(
        &self,
        qkv: &Tensor,
        params: &Attention<Tensor>,
        entries: &Tensor,
        batch: &DeviceBatch,
    ) -> Result<Tensor> {
        const WARPS: usize = 4;
        self.check(params, entries, batch)?;
        let heads = params.heads.query + 2 * params.heads.kv;
        let angles = params.rotary.map(|table| &batch.angles[table]);
        let pairs = angles.map_or(0, |angles| angles.elem_count() / batch.rows / 2);
        ensure!(
            qkv.dims2()? == (batch.rows, heads * params.heads.size)
                && 2 * pairs <= params.heads.size
        );
        let norms = [0, 1].map(|which| params.qk_norm.as_ref().map(|norms| &norms[which]));
        ensure!(norms.iter().flatten().all(|norm| norm.weight.dims() == [params.heads.size]));
        let [query_norm, key_norm] = norms.map(|norm| optional(norm.map(|norm| &norm.weight)));
        let [query_epsilon, key_epsilon] =
            norms.map(|norm| Float(norm.map_or(0.0, |norm| norm.epsilon)));
        let queries = self.launcher.alloc_output([batch.rows, params.heads.query_width()])?;
        let launch = Launch {
            kernel: Kernel::Rotary,
            blocks: [batch.rows, heads.div_ceil(WARPS)],
            threads: WARPS * WARP,
            arguments: &[
                Read(qkv),
                Read(&batch.get(&batch.slots)?),
                optional(angles),
                Integer(pairs as u32),
                query_norm,
                query_epsilon,
                key_norm,
                key_epsilon,
                Write(&queries),
                Write(entries),
            ],
        };
        // SAFETY: each array's size was checked above against the batch, whose slots all differ.
        unsafe { self.launcher.launch(&launch) }?;
        Ok(queries)
    }

    pub fn attend(
        &self,
        jobs: &Jobs,
        queries: &Tensor,
        params: &Attention<Tensor>,
        entries: &Tensor,
        batch: &DeviceBatch,
    ) -> Result<Tensor> {
        /// With fewer blocks a large GPU has idle cores, so more warps share each block's keys.
        const MANY_BLOCKS: usize = 2048;
        self.check(params, entries, batch)?;
        ensure!(
            jobs.heads == params.heads
                && queries.dims2()? == (batch.rows, params.heads.query_width())
        );
        ensure!(params.slopes.iter().all(|slopes| slopes.dims() == [params.heads.query]));
        let most_warps =
            if jobs.count * params.heads.kv < MANY_BLOCKS { Jobs::MAX_WARPS } else { 2 };
        let outputs = self.launcher.alloc_output([batch.rows, params.heads.query_width()])?;
        let launch = Launch {
            kernel: Kernel::Attention,
            blocks: [jobs.count, params.heads.kv],
            threads: jobs.most_keys.div_ceil(WARP).min(most_warps) * WARP,
            arguments: &[
                Read(queries),
                Read(entries),
                Read(&batch.get(&jobs.jobs)?),
                Read(&batch.get(&jobs.keys)?),
                Read(&batch.get(&batch.positions)?),
                optional(params.slopes.as_ref()),
                Float(params.scale),
                Float(params.soft_cap.unwrap_or(0.0)),
                Integer(params.window.unwrap_or(u32::MAX)),
                Write(&outputs),
            ],
        };
        // SAFETY: the jobs name only the batch's rows and slots, which the arrays were found to
        // hold.
        unsafe { self.launcher.launch(&launch) }?;
        Ok(outputs)
    }

    /// Returns `[rows, 2]`: each row's best token and its log-sum-exp.
    pub fn summarize(&self, logits: &Tensor) -> Result<Tensor> {
        let (rows, vocabulary) = logits.dims2()?;
        let summaries = self.launcher.alloc_output([rows, 2])?;
        let launch = Launch {
            kernel: Kernel::LogProbs,
            blocks: [rows, 1],
            threads: 32 * WARP,
            arguments: &[Read(logits), Integer(vocabulary as u32), Write(&summaries)],
        };
        // SAFETY: a block reaches only its own row of each.
        unsafe { self.launcher.launch(&launch) }?;
        Ok(summaries)
    }

    pub fn gate(&self, x: &Tensor, activation: Activation) -> Result<Tensor> {
        const THREADS: usize = 8 * WARP;
        const PER_THREAD: usize = 4;
        let (rows, width) = (x.dim(0)?, x.dim(1)? / 2);
        let outputs = self.launcher.alloc_output([rows, width])?;
        let silu = Integer((activation == Activation::Silu).into());
        let launch = Launch {
            kernel: Kernel::Gate,
            blocks: [rows, width.div_ceil(THREADS * PER_THREAD)],
            threads: THREADS,
            arguments: &[Read(x), Integer(width as u32), silu, Write(&outputs)],
        };
        // SAFETY: a block reaches only its own row of each, up to the width given.
        unsafe { self.launcher.launch(&launch) }?;
        Ok(outputs)
    }

    fn check(
        &self,
        params: &Attention<Tensor>,
        entries: &Tensor,
        batch: &DeviceBatch,
    ) -> Result<()> {
        let (slots, width) = entries.dims2()?;
        ensure!(params.heads == self.heads && entries.dtype() == self.kv.dtype());
        ensure!(slots >= batch.slots_needed && width == 2 * self.heads.kv_width());
        Ok(())
    }
}

/// The `Job`s and `Key`s of `attention.cu`.
pub struct Jobs {
    heads: Heads,
    jobs: Section,
    keys: Section,
    count: usize,
    most_keys: usize,
}

impl Jobs {
    const QUERIES: usize = 8;
    const MAX_WARPS: usize = 8;

    pub(crate) fn new(groups: &[RowGroup], heads: Heads, upload: &mut Upload) -> Self {
        let (mut jobs, mut first_key) = (Vec::new(), 0);
        for group in groups {
            let (queries, keys) = (group.rows.len() * heads.queries_per_kv(), group.slots.len());
            for first in (0..queries).step_by(Self::QUERIES) {
                let count = Self::QUERIES.min(queries - first);
                jobs.push(
                    [group.rows.start, first, count, first_key, keys].map(|word| word as u32),
                );
            }
            first_key += keys;
        }
        let keys = groups.iter().flat_map(|group| {
            (0..group.slots.len())
                .flat_map(|key| [group.slots[key].0, group.positions[key], group.seen_by[key]])
        });
        Self {
            heads,
            count: jobs.len(),
            most_keys: groups.iter().map(|group| group.slots.len()).max().unwrap_or(0),
            jobs: upload.add(jobs.into_flattened()),
            keys: upload.add(keys),
        }
    }
}
