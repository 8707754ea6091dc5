//! The threaded loop around every format's inner product.
//!
//! *Depth* is the dimension that a product sums over. Weights lie in *panels* of 16 outputs, each a
//! sequence of blocks in order of depth. Four panels are a *strip*; memory serves those four
//! streams twice as fast as one. Activations are first packed into *tiles* of up to 6 rows, each a
//! sequence of 32-deep *steps* with the rows side by side. A job multiplies a range of strips by a
//! range of tiles, and hands out one *patch* of results for each strip. Depth is never split
//! between threads.

use std::ops::Range;
use std::sync::OnceLock;

use bytemuck::{Pod, bytes_of, pod_read_unaligned};

use super::prefetch::WeightStream;
use crate::cpu::memory::{Buffer, Disjoint};
use crate::cpu::simd::Features;
use crate::cpu::thread_pool::{ThreadPool, even_part};
use crate::cpu::tile::{PANELS, STRIP, Sums, TILE_ROWS};

pub const STEP: usize = 32;

/// This bounds the activations that a job streams past each strip, and the sums that it keeps.
const MAX_TILES_PER_JOB: usize = 32;
const JOBS_PER_THREAD: usize = 8;

/// One format's arithmetic on one instruction set.
pub trait Kernel: Sync {
    type Features: Features;
    type Block: Sync;
    /// One step of one row of activations.
    type Input: Pod + Send + Sync;

    /// Whether each job unpacks its weights before it multiplies, which makes larger jobs pay.
    const UNPACKS: bool = false;

    fn features(&self) -> Self::Features;

    /// Packs one row into the form that the kernel reads, and writes its steps `stride` apart.
    fn pack(&self, row: &[[f32; STEP]], out: &mut [Self::Input], stride: usize);

    /// Leaves the product of the tiles and the strip in their sums.
    fn accumulate(
        &self,
        strip: [&[Self::Block]; PANELS],
        stream: WeightStream,
        tiles: &mut [RowTile<Self::Input>],
    );
}

/// A few rows of activations and their sums for one strip.
pub struct RowTile<'a, I> {
    inputs: &'a [I],
    sums: &'a mut [Sums],
}

impl<'a, I> RowTile<'a, I> {
    pub fn rows(&self) -> usize {
        self.sums.len()
    }

    /// Returns the size of the inputs, over all steps.
    pub fn bytes(&self) -> usize {
        size_of_val(self.inputs)
    }

    /// Returns the inputs for `steps`, and the sums of the earlier steps. The sums are zeroed only
    /// now, which keeps them in L1.
    #[inline(always)]
    pub fn over(&mut self, steps: Range<usize>) -> (&'a [I], &mut [Sums]) {
        if steps.start == 0 {
            bytemuck::fill_zeroes(self.sums);
        }
        (&self.inputs[steps.start * self.sums.len()..steps.end * self.sums.len()], self.sums)
    }
}

/// A finished part of a product. No two patches overlap.
pub struct Patch<'a> {
    /// The index of the strip in the matrix.
    pub strip: usize,
    pub rows: Range<usize>,
    pub outputs: Range<usize>,
    /// The results of each row, of which the first `outputs.len()` are valid.
    pub sums: &'a mut [[f32; STRIP]],
}

/// The callback that takes each finished patch, on the thread that computed it.
pub type Sink<'a> = &'a (dyn Fn(Patch) + Sync);

/// The place of one strip among the matrix's outputs.
#[derive(Debug, Clone)]
pub struct Strip {
    pub index: usize,
    pub outputs: Range<usize>,
}

/// Cuts a panel's blocks into passes, such that one pass of the strip and the next stay in L2.
#[inline(always)]
pub fn passes<B>(panel: &[B]) -> impl Iterator<Item = Range<usize>> {
    const PASS_BYTES: usize = 192 << 10;
    let (blocks, count) = (panel.len(), (PANELS * size_of_val(panel)).div_ceil(PASS_BYTES));
    (0..count).map(move |pass| even_part(blocks, count, pass))
}

type WriteRow<'a> = &'a (dyn Fn(usize, &mut [f32]) + Sync);

/// The activations of a product. A row is written when it is needed, and so stays in L1.
#[derive(Clone, Copy)]
pub struct InputRows<'a> {
    pub count: usize,
    pub width: usize,
    pub write_row: WriteRow<'a>,
    /// Whether the matrix is a gate and an up projection. If so, each patch of the gate must be
    /// done before the matching patch of the up projection.
    pub gated: bool,
    /// There is one for each row, or none.
    pub shared: &'a [&'a SharedRow],
}

impl<'a> InputRows<'a> {
    pub fn new(count: usize, width: usize, write_row: WriteRow<'a>) -> Self {
        Self { count, width, write_row, gated: false, shared: &[] }
    }
}

/// A row that goes into several matrices of one weight type. The first to pack it leaves it here.
#[derive(Default)]
pub struct SharedRow(OnceLock<Vec<u8>>);

impl SharedRow {
    fn steps<I: Pod>(&self) -> Option<impl Iterator<Item = I>> {
        Some(self.0.get()?.chunks_exact(size_of::<I>()).map(pod_read_unaligned))
    }

    fn keep<'a, I: Pod>(&self, steps: impl ExactSizeIterator<Item = &'a I>) {
        let mut bytes = Vec::with_capacity(steps.len() * size_of::<I>());
        steps.for_each(|step| bytes.extend_from_slice(bytes_of(step)));
        // A thread that came first left the same bytes. Waiting for it would cost more than packing.
        let _ = self.0.set(bytes);
    }
}

/// Packs `x` into tiles, multiplies them by every strip, and hands each patch to `sink`.
pub fn multiply<K: Kernel>(
    kernel: K,
    blocks: &[K::Block],
    strips: &[Strip],
    pool: &ThreadPool,
    x: InputRows,
    sink: Sink,
) {
    let (steps, tile_count) = (x.width.div_ceil(STEP), x.count.div_ceil(TILE_ROWS));
    let inputs = &*tile_inputs(&kernel, pool, x);

    let (panel_length, wanted_jobs) =
        (blocks.len() / (strips.len() * PANELS), JOBS_PER_THREAD * pool.threads());
    // A strip of the gate and the matching strip of the up projection go to one job.
    let leading_strips = if x.gated { strips.len() / 2 } else { strips.len() };
    let tile_ranges = wanted_jobs
        .div_ceil(leading_strips)
        .min(tile_count)
        .max(tile_count.div_ceil(MAX_TILES_PER_JOB * if K::UNPACKS { 2 } else { 1 }));
    // With few rows the product waits for memory, which is fastest over long ranges.
    let strip_ranges =
        if tile_ranges > 1 { leading_strips } else { leading_strips.min(wanted_jobs) };

    pool.run(strip_ranges * tile_ranges, |job| {
        let tile_range = even_part(tile_count, tile_ranges, job / strip_ranges);
        let first_row = |tile| even_part(x.count, tile_count, tile).start;
        let rows = first_row(tile_range.start)..first_row(tile_range.end);
        let strip_range = even_part(leading_strips, strip_ranges, job % strip_ranges);
        let mut sums = Buffer::<Sums>::for_overwrite(rows.len());
        for strip in strip_range.flat_map(|first| (first..strips.len()).step_by(leading_strips)) {
            let mut unassigned = &mut sums[..];
            let mut tiles = Vec::from_iter(tile_range.clone().map(|tile| {
                let rows = even_part(x.count, tile_count, tile);
                RowTile {
                    inputs: &inputs[rows.start * steps..rows.end * steps],
                    sums: unassigned.split_off_mut(..rows.len()).expect("tiles cover the rows"),
                }
            }));
            let panels = std::array::from_fn(|panel| {
                &blocks[(strip * PANELS + panel) * panel_length..][..panel_length]
            });
            let next = if strip + leading_strips < strips.len() {
                strip + leading_strips
            } else {
                strip % leading_strips + 1
            };
            let stream =
                WeightStream::new(panels[0], steps, next as isize - strip as isize, tiles.len());
            kernel.features().enable(
                #[inline(always)]
                || kernel.accumulate(panels, stream, &mut tiles),
            );
            let Strip { index, outputs } = strips[strip].clone();
            sink(Patch {
                strip: index,
                rows: rows.clone(),
                outputs,
                sums: bytemuck::cast_slice_mut(&mut sums),
            });
        }
    });
}

fn tile_inputs<K: Kernel>(kernel: &K, pool: &ThreadPool, x: InputRows) -> Buffer<K::Input> {
    let (steps, tile_count) = (x.width.div_ceil(STEP), x.count.div_ceil(TILE_ROWS));
    let mut inputs = Buffer::for_overwrite(x.count * steps);
    let parts = Disjoint::new(&mut inputs);
    pool.run(tile_count, |tile| {
        let rows = even_part(x.count, tile_count, tile);
        // SAFETY: tiles do not share rows.
        let tile = unsafe { parts.part(rows.start * steps..rows.end * steps) };
        let mut values = Buffer::<[f32; STEP]>::for_overwrite(steps);
        values[steps - 1] = [0.0; STEP];
        for (offset, row) in rows.clone().enumerate() {
            let (out, stride, shared) = (&mut tile[offset..], rows.len(), x.shared.get(row));
            if let Some(steps) = shared.and_then(|shared| shared.steps()) {
                out.iter_mut().step_by(stride).zip(steps).for_each(|(out, step)| *out = step);
                continue;
            }
            (x.write_row)(row, &mut values.as_flattened_mut()[..x.width]);
            kernel.features().enable(
                #[inline(always)]
                || kernel.pack(&values, out, stride),
            );
            if let Some(shared) = shared {
                shared.keep(out.iter().step_by(stride));
            }
        }
    });
    inputs
}
