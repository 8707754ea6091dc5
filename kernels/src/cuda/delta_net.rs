//! Gated DeltaNet in two launches: all that needs no scan, and then the scans.

use std::cmp::Reverse;

use anyhow::{Context, Result, ensure};
use cudarc::driver::CudaFunction;

use super::Cuda;
use super::compile::Program;
use super::gpu::{Gpu, NONE, WARP, arguments};
use super::plan::Plan;
use super::rows::{Float, Rows, Vector};
use super::store::Store;
use crate::upload::{Section, Upload};
use crate::{Batch, DeltaHeads, DeltaNet, Previous, StateLink, StateSlot};

/// Larger keys would not fit the shared memory.
const MAX_KEY_SIZE: usize = 256;

/// So many scans run at a time, each on hundreds of warps, which fills a large GPU.
const MOST_WORKERS: usize = 16;

/// Fewer run where their stacks of states would take more than this.
const STACK_BYTES: usize = 128 << 20;

/// These are `SCAN_WARPS` and `BLOCK_COLUMNS` in the source.
const WARPS: usize = 4;
const BLOCK_COLUMNS: usize = 16;

/// The kernels for one size of keys.
pub struct DeltaKernels {
    key_size: usize,
    convolve: CudaFunction,
    scan: CudaFunction,
}

impl DeltaKernels {
    pub fn new(gpu: &Gpu, key_size: usize) -> Result<Self> {
        ensure!(
            key_size <= MAX_KEY_SIZE,
            "a recurrent layer's key size of {key_size} does not run on CUDA, which takes at most {MAX_KEY_SIZE}; pass --device cpu"
        );
        let kernel = |name| gpu.kernel(Program::DeltaNet { key_size }, name);
        Ok(Self { key_size, convolve: kernel("convolve")?, scan: kernel("scan")? })
    }
}

/// Returns an empty store, in which each state starts where it can be read 16 bytes at a time.
pub fn states(heads: DeltaHeads) -> Store {
    Store::new(heads.state_bytes().next_multiple_of(16), 1)
}

/// A batch's `Link`s, `Scan`s and `Step`s, as `delta_net.cu` has them.
pub struct Scans {
    links: Section,
    scans: Section,
    steps: Section,
    count: usize,
    /// The most states that a scan keeps beneath the one that it advances.
    levels: usize,
    /// One more than the highest slot that is read, and that is written.
    slots_read: usize,
    slots_written: usize,
}

impl Scans {
    pub(super) fn new(batch: &Batch, upload: &mut Upload) -> Result<Self> {
        let mut scans = batch.scans()?;
        // The workers take the scans in turn, so this evens out their work.
        scans.sort_by_key(|scan| Reverse(scan.steps.len()));
        let word = |slot: Option<StateSlot>| slot.map_or(NONE, |slot| slot.0);
        let end_of = |slot: Option<StateSlot>| slot.map_or(0, |slot| slot.index() + 1);
        let link = |&StateLink { previous, keep }: &StateLink| match previous {
            Previous::Start => [NONE, NONE, word(keep)],
            Previous::Row(parent) => [parent as u32, NONE, word(keep)],
            Previous::Kept(slot) => [NONE, slot.0, word(keep)],
        };
        let spans = scans.iter().scan(0, |end, scan| {
            let begin = std::mem::replace(end, *end + scan.steps.len() as u32);
            Some([word(scan.start), begin, *end])
        });
        let steps = scans.iter().flat_map(|scan| &scan.steps);
        let steps =
            steps.map(|own| [own.row as u32, own.level as u32, own.forks.into(), word(own.keep)]);
        Ok(Self {
            links: upload.add(batch.states.iter().flat_map(link)),
            scans: upload.add(spans.flatten()),
            steps: upload.add(steps.flatten()),
            count: scans.len(),
            levels: scans.iter().map(|scan| scan.levels - 1).max().unwrap_or(0),
            slots_read: scans.iter().map(|scan| end_of(scan.start)).max().unwrap_or(0),
            slots_written: batch.states.iter().map(|link| end_of(link.keep)).max().unwrap_or(0),
        })
    }
}

impl Cuda {
    pub(super) fn recur(
        &self,
        x: &Rows,
        params: &DeltaNet<Vector>,
        store: &mut Store,
        plan: &Plan,
    ) -> Result<Rows> {
        let (heads, scans) = (params.heads, &plan.scans);
        let kernels = self.delta_nets.iter().find(|own| own.key_size == heads.key_size);
        let kernels = kernels.context("the recurrence was not prepared")?;
        ensure!(scans.count > 0, "a recurrent layer needs each row's state");
        ensure!(scans.slots_read <= store.slots, "a batch starts from a state that was never kept");
        ensure!(
            (x.count, x.width) == (plan.rows, heads.input_width())
                && store.slot_bytes == states(heads).slot_bytes
        );
        let (kept, state_size) =
            (store.holding(scans.slots_written, &self.gpu)?, store.slot_bytes / size_of::<f32>());
        let shape = [heads.key, heads.value, heads.value_size, heads.taps].map(|size| size as u32);

        let (x, mixed) =
            (self.cast(x, Float::F32)?, self.alloc_rows([x.count, x.width], Float::F32)?);
        let arguments = arguments![
            x.address,
            shape,
            Vector::of_length(Some(&params.convolution), heads.taps * heads.channels())?,
            Vector::of_length(Some(&params.decay_rates), heads.value)?,
            Vector::of_length(Some(&params.time_biases), heads.value)?,
            DeltaHeads::EPSILON,
            plan.at(scans.links),
            kept,
            state_size,
            mixed.address,
        ];
        let blocks = [plan.rows, (2 * heads.key + heads.value).div_ceil(WARPS)];
        // SAFETY: the plan checked the links, and the store has each slot that they name.
        unsafe { self.gpu.launch(&kernels.convolve, blocks, WARPS * WARP, arguments) }?;

        let stack_bytes = scans.levels * heads.key_size * heads.value_width() * size_of::<f32>();
        let workers = (STACK_BYTES / stack_bytes.max(1)).clamp(1, scans.count.min(MOST_WORKERS));
        let stacks = self.gpu.alloc(workers * stack_bytes)?;
        let out = self.alloc_rows([plan.rows, heads.value_width()], Float::F32)?;
        let arguments = arguments![
            mixed.address,
            shape,
            params.cycles_key_heads,
            plan.at(scans.scans),
            scans.count,
            plan.at(scans.steps),
            kept,
            state_size,
            stacks.address,
            scans.levels,
            out.address,
        ];
        let blocks = [heads.value * heads.value_size.div_ceil(BLOCK_COLUMNS), workers];
        // SAFETY: the scans visit each row once, and each worker has a stack of its own.
        unsafe { self.gpu.launch(&kernels.scan, blocks, WARPS * WARP, arguments) }?;
        Ok(out)
    }
}
