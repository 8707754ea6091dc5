//! The KV cache, and the launches of RoPE and of the two attention kernels.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use cudarc::driver::CudaFunction;

use super::compile::Program;
use super::gpu::{Address, Buffer, Gpu, WARP, arguments};
use super::plan::{Plan, Section, Upload};
use super::rows::{Float, Rows, Vector};
use super::{Cuda, keys};
use crate::{Attention, Batch, Heads, KvType, NormKind, Rotary};

const PAGE_SLOTS: usize = 256;

/// Both kernels take at most this many warps a block.
const MAX_WARPS: usize = 8;
const PLAIN_QUERIES: usize = 8;
const QUERIES_PER_WARP: usize = 16;

/// The kernels for one shape of attention.
#[derive(Clone)]
pub struct AttentionKernels {
    heads: Heads,
    kv: KvType,
    rotary: CudaFunction,
    plain: CudaFunction,
    pub tensor: Option<CudaFunction>,
}

impl AttentionKernels {
    /// Compiles all but the kernel for tensor cores.
    pub fn new(gpu: &Gpu, heads: Heads, kv: KvType) -> Result<Self> {
        // Larger heads would not fit the registers.
        ensure!(
            heads.size.is_multiple_of(2) && heads.size <= 256,
            "a head size of {} does not run on CUDA, which needs an even one of at most 256",
            heads.size
        );
        let kernel = |name| gpu.kernel(Program::Attention(heads, kv), name);
        Ok(Self {
            heads,
            kv,
            rotary: kernel("rotary")?,
            plain: kernel("plain_attention")?,
            tensor: None,
        })
    }

    pub fn suits_tensor_cores(&self, gpu: &Gpu) -> bool {
        gpu.is_ampere_or_later() && self.kv == KvType::F16 && self.heads.size.is_multiple_of(16)
    }
}

/// One layer's KV cache. Each slot is a row that holds its key heads and then its value heads.
pub struct Cache {
    slot_bytes: usize,
    slots: usize,
    entries: Option<Buffer>,
}

impl Cache {
    pub(super) fn new(heads: Heads, kv: KvType) -> Self {
        Self { slot_bytes: 2 * heads.kv_width() * kv.bytes(), slots: 0, entries: None }
    }

    /// Makes room for `slots`. If this fails, the entries stay as they were.
    pub(super) fn grow(&mut self, slots: usize, gpu: &Arc<Gpu>) -> Result<Address> {
        match &self.entries {
            Some(entries) if self.slots >= slots => Ok(entries.address),
            old => {
                let mut grown = gpu.alloc(slots * self.slot_bytes)?;
                old.iter().try_for_each(|old| grown.copy_from(old))?;
                self.slots = slots;
                Ok(self.entries.insert(grown).address)
            }
        }
    }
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
        batch: &Batch,
        upload: &mut Upload,
    ) -> Self {
        let (heads, groups) = (kernels.heads, keys::groups(batch, &mut upload.0));
        let (jobs, partials, warps) = if kernels.tensor.is_some() {
            let jobs = keys::jobs(&groups, heads, MAX_WARPS * QUERIES_PER_WARP);
            let fits_half =
                jobs.iter().all(|job| job.queries as usize <= MAX_WARPS / 2 * QUERIES_PER_WARP);
            // Two blocks for each multiprocessor keep enough copies under way to use the bandwidth.
            let (jobs, partials) = keys::split(&jobs, (2 * gpu.multiprocessors).div_ceil(heads.kv));
            (jobs, partials, if fits_half { MAX_WARPS / 2 } else { MAX_WARPS })
        } else {
            let jobs = keys::jobs(&groups, heads, PLAIN_QUERIES);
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
        cache: &mut Cache,
        plan: &Plan,
    ) -> Result<Rows> {
        let (kernels, jobs) = self
            .attention
            .as_ref()
            .zip(plan.jobs.as_ref())
            .context("attention was not prepared")?;
        let heads = kernels.heads;
        ensure!(
            params.heads == heads && cache.slot_bytes == Cache::new(heads, kernels.kv).slot_bytes
        );
        let slots = match plan.slots_needed {
            needed if needed <= cache.slots => needed,
            needed => (needed * 5 / 4).next_multiple_of(PAGE_SLOTS),
        };
        let entries = cache.grow(slots, &self.gpu)?;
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
        Ok(out)
    }

    /// Writes the rows' keys and values to their slots, and returns their queries in the same type.
    fn rotate_and_store(
        &self,
        kernels: &AttentionKernels,
        qkv: &Rows,
        params: &Attention<Vector>,
        entries: Address,
        plan: &Plan,
    ) -> Result<Buffer> {
        const WARPS: usize = 8;
        let (heads, size) = (params.heads.query + 2 * params.heads.kv, params.heads.size);
        let angles = params.rotary.map(|table| &plan.angles[table]);
        let pairs = angles.map_or(0, |(_, pairs)| *pairs);
        ensure!(
            (qkv.dtype, qkv.count, qkv.width) == (Float::F32, plan.rows, heads * size)
                && 2 * pairs <= size
        );
        let [query_norm, key_norm] =
            [0, 1].map(|which| params.qk_norm.as_ref().map(|norms| &norms[which]));
        ensure!(
            params
                .qk_norm
                .iter()
                .flatten()
                .all(|norm| norm.kind == NormKind::Rms && norm.bias.is_none()),
            "on CUDA, a norm of queries or keys must be an RMSNorm without a bias"
        );
        let queries =
            self.gpu.alloc(plan.rows * params.heads.query_width() * kernels.kv.bytes())?;
        let arguments = arguments![
            qkv.address,
            Vector::of_length(qkv.bias.as_ref(), qkv.width)?,
            plan.at(plan.slots),
            plan.at(plan.positions),
            angles.map(|(table, _)| table.address),
            pairs,
            Vector::of_length(query_norm.map(|norm| &norm.weight), size)?,
            query_norm.map_or(0.0, |norm| norm.epsilon),
            Vector::of_length(key_norm.map(|norm| &norm.weight), size)?,
            key_norm.map_or(0.0, |norm| norm.epsilon),
            queries.address,
            entries,
        ];
        // SAFETY: each array's size was checked against the batch, whose slots all differ.
        unsafe {
            self.gpu.launch(
                &kernels.rotary,
                [plan.rows, heads.div_ceil(WARPS)],
                WARPS * WARP,
                arguments,
            )
        }?;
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
