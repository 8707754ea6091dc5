//! The KV cache, and the launches of RoPE and of the two attention kernels.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use cudarc::driver::CudaFunction;

use super::Cuda;
use super::compile::Program;
use super::gpu::{Address, Argument, Buffer, Gpu, WARP, arguments};
use super::keys::{self, Group};
use super::plan::Plan;
use super::rows::{Float, Rows, Vector};
use super::store::Store;
use crate::upload::{Section, Upload};
use crate::{Attention, Heads, KvType, Norm, NormKind, Rotary};

const PAGE_SLOTS: usize = 256;

/// Larger heads would not fit the registers.
const MAX_HEAD_SIZE: usize = 512;
const MAX_TENSOR_HEAD_SIZE: usize = 256;

/// Both kernels take at most this many warps a block.
const MAX_WARPS: usize = 8;
const PLAIN_QUERIES: usize = 8;
const QUERIES_PER_WARP: usize = 16;

/// The kernels for one shape of attention.
pub struct AttentionKernels {
    heads: Heads,
    kv: KvType,
    rotary: CudaFunction,
    plain: CudaFunction,
    /// Only a cache that holds Hadamard transforms needs this.
    restore_outputs: Option<CudaFunction>,
    pub tensor: Option<CudaFunction>,
}

impl AttentionKernels {
    /// Compiles all but the kernel for tensor cores.
    pub fn new(gpu: &Gpu, heads: Heads, kv: KvType) -> Result<Self> {
        ensure!(
            heads.size.is_multiple_of(2) && heads.size <= MAX_HEAD_SIZE,
            "a head size of {} does not run on CUDA, which needs an even one of at most {MAX_HEAD_SIZE}; pass --device cpu",
            heads.size
        );
        let kernel = |name| gpu.kernel(Program::Attention(heads, kv), name);
        Ok(Self {
            heads,
            kv,
            rotary: kernel("rotary")?,
            plain: kernel("plain_attention")?,
            restore_outputs: kv
                .hadamard(heads.size)
                .map(|_| kernel("restore_outputs"))
                .transpose()?,
            tensor: None,
        })
    }

    pub fn suits_tensor_cores(&self) -> bool {
        let size = self.heads.size;
        self.kv != KvType::F32 && size.is_multiple_of(16) && size <= MAX_TENSOR_HEAD_SIZE
    }
}

/// Returns one layer's empty KV cache. Each slot holds its key heads and then its value heads.
pub fn cache(heads: Heads, kv: KvType) -> Store {
    Store::new(kv.bytes(2 * heads.kv_width()), PAGE_SLOTS)
}

/// A batch's jobs, for whichever kernel is in use.
pub struct Jobs {
    jobs: Section,
    count: usize,
    threads: usize,
    /// A zero for each block, and the number of sums that split jobs keep for each KV head.
    counters: Section,
    partials: usize,
}

impl Jobs {
    pub(super) fn new(
        kernels: &AttentionKernels,
        gpu: &Gpu,
        groups: &[Group],
        upload: &mut Upload,
    ) -> Self {
        let heads = kernels.heads;
        let (jobs, partials, warps) = if kernels.tensor.is_some() {
            let jobs = keys::jobs(groups, heads, MAX_WARPS * QUERIES_PER_WARP);
            let fits_half =
                jobs.iter().all(|job| job.queries as usize <= MAX_WARPS / 2 * QUERIES_PER_WARP);
            // Two blocks for each multiprocessor keep enough copies under way to use the bandwidth.
            let (jobs, partials) = keys::split(&jobs, (2 * gpu.multiprocessors).div_ceil(heads.kv));
            (jobs, partials, if fits_half { MAX_WARPS / 2 } else { MAX_WARPS })
        } else {
            let jobs = keys::jobs(groups, heads, PLAIN_QUERIES);
            let most_keys = jobs.iter().map(|job| job.end as usize).max().unwrap_or(1);
            // With few blocks a large GPU has idle cores, so more warps share each block's keys.
            let is_full = jobs.len() * heads.kv >= 16 * gpu.multiprocessors;
            (jobs, 0, most_keys.div_ceil(WARP).min(if is_full { 2 } else { MAX_WARPS }))
        };
        let counters = if partials > 0 { jobs.len() * heads.kv } else { 0 };
        Self {
            jobs: upload.add(bytemuck::cast_slice(&jobs).iter().copied()),
            count: jobs.len(),
            threads: warps * WARP,
            counters: upload.add(std::iter::repeat_n(0, counters)),
            partials,
        }
    }
}

impl Cuda {
    pub(super) fn attend(
        &self,
        qkv: &Rows,
        params: &Attention<Vector>,
        store: &mut Store,
        plan: &Plan,
    ) -> Result<Rows> {
        let (heads, mut prepared) = (params.heads, self.attention.iter().zip(&plan.jobs));
        let (kernels, jobs) =
            prepared.find(|(own, _)| own.heads == heads).context("attention was not prepared")?;
        ensure!(store.slot_bytes == cache(heads, kernels.kv).slot_bytes);
        let entries = store.holding(plan.slots_needed, &self.gpu)?;
        let queries = self.rotate_and_store(kernels, qkv, params, entries, plan)?;

        let out = self.alloc_rows([plan.rows, heads.query_width()], qkv.product_input)?;
        // A `Partial` is a head's sums and two numbers, padded to 16 bytes.
        let partial_bytes = jobs.partials * heads.kv * (heads.size + 4) * size_of::<f32>();
        let partials = (partial_bytes > 0).then(|| self.gpu.alloc(partial_bytes)).transpose()?;
        let arguments = arguments![
            queries.address,
            entries,
            plan.at(jobs.jobs),
            plan.at(Section::default()),
            plan.at(plan.positions),
            Vector::of_length(params.slopes.as_ref(), heads.query)?,
            Vector::of_length(params.sinks.as_ref(), heads.query)?,
            params.scale,
            params.soft_cap.unwrap_or(0.0),
            params.window.unwrap_or(u32::MAX) as usize,
            out.typed(),
            partials.as_ref().map(|own| own.address),
            partials.as_ref().map(|_| plan.at(jobs.counters)),
        ];
        let (kernel, arguments) = match &kernels.tensor {
            Some(kernel) => (kernel, &arguments[..]),
            None => (&kernels.plain, &arguments[..arguments.len() - 2]),
        };
        // SAFETY: the jobs name only the batch's rows, and slots that this or an earlier batch wrote.
        unsafe { self.gpu.launch(kernel, [jobs.count, heads.kv], jobs.threads, arguments) }?;
        if let Some(kernel) = &kernels.restore_outputs {
            let arguments = arguments![out.typed()];
            // SAFETY: `out` has a row for each block, as wide as the kernel was compiled for.
            unsafe { self.gpu.launch(kernel, [plan.rows, 1], MAX_WARPS * WARP, arguments) }?;
        }
        Ok(out)
    }

    /// Writes the rows' keys and values to their slots, and returns their queries. Those are in f16,
    /// unless the cache is in f32.
    fn rotate_and_store(
        &self,
        kernels: &AttentionKernels,
        qkv: &Rows,
        params: &Attention<Vector>,
        entries: Address,
        plan: &Plan,
    ) -> Result<Buffer> {
        const WARPS: usize = 8;
        let Heads { query, kv, size } = params.heads;
        let stored = if params.reuses_kv { 0 } else { kv };
        let (heads, angles) = (query + 2 * stored, params.rotary.map(|table| &plan.angles[table]));
        let pairs = angles.map_or(0, |(_, pairs)| *pairs);
        ensure!(
            (qkv.dtype, qkv.count, qkv.width) == (Float::F32, plan.rows, heads * size)
                && 2 * pairs.max(params.interleaved_pairs) <= size
        );
        let norms =
            [(&params.query_norm, query), (&params.key_norm, stored), (&params.value_norm, stored)];
        let [query_norm, key_norm, value_norm] =
            norms.map(|(norm, count)| head_norm(norm.as_ref().filter(|_| count > 0), count, size));
        // Each block of a row would sum a norm of all heads again, so then there is only one.
        let spans_all = norms.iter().flat_map(|own| own.0).any(|norm| norm.weight.length > size);
        let blocks = [plan.rows, if spans_all { 1 } else { heads.div_ceil(WARPS) }];
        let query_type = if kernels.kv == KvType::F32 { KvType::F32 } else { KvType::F16 };
        let queries = self.gpu.alloc(query_type.bytes(plan.rows * query * size))?;
        let arguments = arguments![
            qkv.address,
            Vector::of_length(qkv.bias.as_ref(), qkv.width)?,
            heads,
            plan.at(plan.slots),
            plan.at(plan.positions),
            angles.map(|(table, _)| table.address),
            pairs,
            query_norm?,
            key_norm?,
            value_norm?,
            params.query_scaling.map_or(0.0, |own| own.beta),
            params.query_scaling.map_or(1, |own| own.period as usize),
            params.interleaved_pairs,
            queries.address,
            entries,
        ];
        // SAFETY: each array's size was checked against the batch, whose slots all differ.
        unsafe { self.gpu.launch(&kernels.rotary, blocks, WARPS * WARP, arguments) }?;
        Ok(queries)
    }

    /// Returns a table of the cosines and sines of every position up to at least `last`.
    pub(super) fn angles(&self, rotary: &Rotary, last: u32) -> Result<Arc<Buffer>> {
        let mut tables = self.angles.borrow_mut();
        tables.retain(|(known, positions, _)| known != rotary || *positions > last);
        if let Some((.., table)) = tables.iter().find(|(known, ..)| known == rotary) {
            return Ok(table.clone());
        }
        let (positions, values) = rotary.table_past(last);
        let table = Arc::new(self.gpu.upload(&values)?);
        tables.push((rotary.clone(), positions, table.clone()));
        Ok(table)
    }
}

/// Returns the `HeadNorm` of `rotary.cu`, for `count` heads of this `size`.
fn head_norm(norm: Option<&Norm<Vector>>, count: usize, size: usize) -> Result<Argument> {
    let Some(Norm { kind, epsilon, weight, bias }) = norm else { return Ok((None, [0; 2]).into()) };
    ensure!(
        *kind == NormKind::Rms && bias.is_none(),
        "on CUDA, a norm of attention's heads must be an RMSNorm without a bias"
    );
    let length = if weight.length == size { size } else { count * size };
    Ok((Vector::of_length(Some(weight), length)?, [length as u32, epsilon.to_bits()]).into())
}
