//! The threaded loop around every format's inner product.
//!
//! Weights lie in *panels* of 16 outputs, each a run of blocks in order of depth. Four panels are a
//! *strip*; memory serves those four streams twice as fast as one. Activations are first rewritten as
//! *tiles* of up to 6 rows, each a run of 32-deep *steps* with the rows side by side. A job is some
//! strips times a run of tiles; depth is never split between threads.

use std::ops::Range;

use bytemuck::Pod;

use super::ahead::Stream;
use crate::cpu::memory::{Buffer, Disjoint};
use crate::cpu::pool::{Pool, even_part};
use crate::cpu::simd::Features;
use crate::cpu::tile::{PANELS, STRIP, Sums, TILE_ROWS};

pub const STEP: usize = 32;

/// Bounds the activations that a job streams past each strip, and the sums that it keeps.
const MAX_TILES_PER_JOB: usize = 32;
const JOBS_PER_THREAD: usize = 8;

/// One format's arithmetic on one instruction set.
pub trait Kernel: Sync {
    type Features: Features;
    type Block: Sync;
    /// One step of one row of activations.
    type Input: Pod + Send + Sync;

    fn features(&self) -> Self::Features;

    fn input(&self, values: &[f32; STEP]) -> Self::Input;

    /// Leaves the product of the tiles and the strip in their sums.
    fn accumulate(
        &self,
        strip: [&[Self::Block]; PANELS],
        stream: Stream,
        tiles: &mut [RowTile<Self::Input>],
    );
}

/// A few rows of activations and their sums for one strip.
pub struct RowTile<'a, I> {
    inputs: &'a [I],
    sums: &'a mut [Sums],
}

impl<'a, I> RowTile<'a, I> {
    /// The inputs for some steps, and the sums of those before. Zeroing these only now keeps them in L1.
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
    /// Which strip of the matrix this is.
    pub strip: usize,
    pub rows: Range<usize>,
    pub outputs: Range<usize>,
    /// One entry a row, of which the first `outputs.len()` count.
    pub sums: &'a mut [[f32; STRIP]],
}

pub type Sink<'a> = &'a (dyn Fn(Patch) + Sync);

/// Where one strip's results belong.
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

/// The left side of a product. A row is made when it is needed, and so stays in L1.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub count: usize,
    pub width: usize,
    pub write_row: &'a (dyn Fn(usize, &mut [f32]) + Sync),
    /// The matrix has two equal parts. Each patch of the first must be done before that of the second.
    pub gated: bool,
}

pub fn multiply<K: Kernel>(
    kernel: K,
    blocks: &[K::Block],
    strips: &[Strip],
    pool: &Pool,
    x: Source,
    sink: Sink,
) {
    let (steps, tile_count) = (x.width.div_ceil(STEP), x.count.div_ceil(TILE_ROWS));
    let inputs = &*tile_inputs(&kernel, pool, x);

    let (length, wanted_jobs) =
        (blocks.len() / (strips.len() * PANELS), JOBS_PER_THREAD * pool.threads());
    // A gate's strip and its gains' go to one job.
    let firsts = if x.gated { strips.len() / 2 } else { strips.len() };
    let runs =
        wanted_jobs.div_ceil(firsts).min(tile_count).max(tile_count.div_ceil(MAX_TILES_PER_JOB));
    // Few rows wait for memory, which is quickest in long stretches.
    let stretches = if runs > 1 { firsts } else { firsts.min(wanted_jobs) };

    pool.run(stretches * runs, |job| {
        let run = even_part(tile_count, runs, job / stretches);
        let first_row = |tile| even_part(x.count, tile_count, tile).start;
        let rows = first_row(run.start)..first_row(run.end);
        let stretch = even_part(firsts, stretches, job % stretches);
        let mut sums = Buffer::<Sums>::stale(rows.len());
        for strip in stretch.flat_map(|first| (first..strips.len()).step_by(firsts)) {
            let mut unassigned = &mut sums[..];
            let mut tiles = Vec::from_iter(run.clone().map(|tile| {
                let rows = even_part(x.count, tile_count, tile);
                RowTile {
                    inputs: &inputs[rows.start * steps..rows.end * steps],
                    sums: unassigned.split_off_mut(..rows.len()).expect("tiles cover the rows"),
                }
            }));
            let panels =
                std::array::from_fn(|panel| &blocks[(strip * PANELS + panel) * length..][..length]);
            let next =
                if strip + firsts < strips.len() { strip + firsts } else { strip % firsts + 1 };
            let stream = Stream::new(panels[0], steps, next as isize - strip as isize, tiles.len());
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

fn tile_inputs<K: Kernel>(kernel: &K, pool: &Pool, x: Source) -> Buffer<K::Input> {
    let (steps, tile_count) = (x.width.div_ceil(STEP), x.count.div_ceil(TILE_ROWS));
    let mut inputs = Buffer::stale(x.count * steps);
    let parts = Disjoint::new(&mut inputs);
    pool.run(tile_count, |tile| {
        let rows = even_part(x.count, tile_count, tile);
        // SAFETY: tiles do not share rows.
        let tile = unsafe { parts.part(rows.start * steps..rows.end * steps) };
        let mut values = Buffer::<[f32; STEP]>::stale(steps);
        values[steps - 1] = [0.0; STEP];
        for (offset, row) in rows.clone().enumerate() {
            (x.write_row)(row, &mut values.as_flattened_mut()[..x.width]);
            kernel.features().enable(
                #[inline(always)]
                || {
                    for (step, values) in values.iter().enumerate() {
                        tile[step * rows.len() + offset] = kernel.input(values);
                    }
                },
            );
        }
    });
    inputs
}
