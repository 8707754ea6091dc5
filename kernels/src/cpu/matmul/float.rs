//! Products with f32, f16 and bf16 weights.
//!
//! A block is 16 outputs by 32 deep. For f32 and f16 it is 32 lines of one weight an output. For
//! bf16 it is 16 lines of two, neighbours in depth, which is the form that `vdpbf16ps` takes.
//! Weights widen in registers, and each output is one chain of fused multiply-adds: in order
//! of depth, except that a bf16 block gives its even depths first, which needs fewer registers.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};

use super::Block;
use super::driver::{Kernel, RowTile, STEP, passes};
use super::prefetch::{Prefetcher, WeightStream};
use crate::cpu::simd::{Features, INPUTS_AHEAD, LANES, Line, Simd, prefetch_all};
use crate::cpu::tile::{PANELS, Registers, Sums, Tile, add_tile};

pub trait FloatBlock: Block {
    /// The number of one output's weights that lie together in a line.
    const PER_LINE: usize;

    /// Returns the 16 weights at depth `PER_LINE * line + place`, in f32.
    fn widen<S: Simd>(&self, simd: S, line: usize, place: usize) -> S::F32;
}

/// A block of `LINES` lines of `T`, which holds one or two weights of an output.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct Lines<T, const LINES: usize>(pub [Line<T>; LINES]);

// SAFETY: any bits are floats, and whole lines of them leave no padding at this alignment.
unsafe impl Zeroable for F32Block {}
// SAFETY: as above.
unsafe impl Pod for F32Block {}

pub type F32Block = Lines<f32, STEP>;
pub type F16Block = Lines<f16, STEP>;
pub type Bf16Block = Lines<[bf16; 2], { STEP / 2 }>;

/// What a line holds for one output. It goes into a lane and out again unchanged.
pub trait LaneValue: Pod + Send + Sync {
    #[inline(always)]
    fn to_lanes<S: Simd>(simd: S, line: &Line<Self>) -> S::F32 {
        simd.load(&bytemuck::cast(*line))
    }

    #[inline(always)]
    fn from_lanes<S: Simd>(simd: S, vector: S::F32) -> Line<Self> {
        bytemuck::cast(simd.store(vector))
    }
}

impl LaneValue for f32 {}
impl LaneValue for [bf16; 2] {}

impl LaneValue for f16 {
    #[inline(always)]
    fn to_lanes<S: Simd>(simd: S, line: &Line<f16>) -> S::F32 {
        simd.load_f16(line)
    }

    #[inline(always)]
    fn from_lanes<S: Simd>(simd: S, vector: S::F32) -> Line<f16> {
        simd.store_f16(vector)
    }
}

impl<T: LaneValue, const LINES: usize> Block for Lines<T, LINES> {
    const SOURCE_BYTES: usize = LINES * size_of::<T>();

    #[inline(always)]
    fn pack<S: Simd>(simd: S, rows: [&[u8]; LANES]) -> Self {
        let mut lines = [[T::zeroed(); LANES]; LINES];
        for (index, lines) in lines.as_chunks_mut::<LANES>().0.iter_mut().enumerate() {
            let (mut square, size) = ([simd.splat(0.0); LANES], size_of::<Line<T>>());
            for lane in 0..LANES {
                let rest = rows[lane].get(index * size..).unwrap_or_default();
                let mut line = [T::zeroed(); LANES];
                // The first arm's size is a constant, which makes it one move.
                match rest.get(..size) {
                    Some(whole) => line = bytemuck::pod_read_unaligned(whole),
                    None => bytemuck::bytes_of_mut(&mut line)[..rest.len()].copy_from_slice(rest),
                }
                square[lane] = T::to_lanes(simd, &line);
            }
            for (line, vector) in lines.iter_mut().zip(simd.transpose(square)) {
                *line = T::from_lanes(simd, vector);
            }
        }
        Self(lines)
    }

    fn unpack(&self, lane: usize, bytes: &mut Vec<u8>) {
        for line in &self.0 {
            bytes.extend(bytemuck::bytes_of(&line[lane]));
        }
    }
}

impl FloatBlock for F32Block {
    const PER_LINE: usize = 1;

    #[inline(always)]
    fn widen<S: Simd>(&self, simd: S, line: usize, _: usize) -> S::F32 {
        simd.load(&self.0[line])
    }
}

impl FloatBlock for F16Block {
    const PER_LINE: usize = 1;

    #[inline(always)]
    fn widen<S: Simd>(&self, simd: S, line: usize, _: usize) -> S::F32 {
        simd.load_f16(&self.0[line])
    }
}

impl FloatBlock for Bf16Block {
    const PER_LINE: usize = 2;

    #[inline(always)]
    fn widen<S: Simd>(&self, simd: S, line: usize, place: usize) -> S::F32 {
        simd.load_bf16(&self.0[line], place)
    }
}

/// The operands of one tile over some steps of depth.
pub struct Operands<'a, K: Kernel> {
    pub kernel: &'a K,
    strip: [&'a [K::Block]; PANELS],
    inputs: &'a [K::Input],
    pub prefetcher: Prefetcher,
}

impl<'a, K: Kernel> Operands<'a, K> {
    /// Returns each step's inputs, and `WIDTH` panels with one block for each step.
    #[inline(always)]
    #[allow(clippy::type_complexity)]
    pub fn shaped<const ROWS: usize, const WIDTH: usize>(
        &self,
        first: usize,
    ) -> (&'a [[K::Input; ROWS]], [&'a [K::Block]; WIDTH]) {
        let (steps, _) = self.inputs.as_chunks();
        let mut panels = [&self.strip[0][..0]; WIDTH];
        for panel in 0..WIDTH {
            panels[panel] = &self.strip[first + panel][..steps.len()];
        }
        (steps, panels)
    }
}

/// Implements [`Kernel::accumulate`] for a kernel whose blocks are one step deep.
#[inline(always)]
pub fn accumulate<K: Kernel>(
    kernel: &K,
    strip: [&[K::Block]; PANELS],
    stream: WeightStream,
    tiles: &mut [RowTile<K::Input>],
) where
    for<'a> Operands<'a, K>: Tile,
{
    for steps in passes(strip[0]) {
        add_pass(kernel, strip.map(|panel| &panel[steps.clone()]), steps, stream, tiles);
    }
}

/// Adds the products over `steps` to each tile's sums. `strip` holds the blocks of just those steps.
#[inline(always)]
pub fn add_pass<K: Kernel>(
    kernel: &K,
    strip: [&[K::Block]; PANELS],
    steps: Range<usize>,
    stream: WeightStream,
    tiles: &mut [RowTile<K::Input>],
) where
    for<'a> Operands<'a, K>: Tile,
{
    for (index, tile) in tiles.iter_mut().enumerate() {
        let ((inputs, sums), prefetcher) =
            (tile.over(steps.clone()), stream.prefetcher(&steps, index));
        add_tile(&Operands { kernel, strip, inputs, prefetcher }, sums);
    }
}

/// The kernel that multiplies f32 activations by weights that it widens to f32.
pub struct FloatKernel<S, B>(S, PhantomData<B>);

impl<S, B> FloatKernel<S, B> {
    pub fn new(simd: S) -> Self {
        Self(simd, PhantomData)
    }
}

impl<S: Simd, B: FloatBlock> Kernel for FloatKernel<S, B> {
    type Features = S;
    type Block = B;
    type Input = [f32; STEP];

    fn features(&self) -> S {
        self.0
    }

    #[inline(always)]
    fn pack(&self, row: &[[f32; STEP]], out: &mut [Self::Input], stride: usize) {
        for (step, values) in row.iter().enumerate() {
            out[step * stride] = *values;
        }
    }

    #[inline(always)]
    fn accumulate(
        &self,
        strip: [&[B]; PANELS],
        stream: WeightStream,
        tiles: &mut [RowTile<Self::Input>],
    ) {
        accumulate(self, strip, stream, tiles);
    }
}

impl<S: Simd, B: FloatBlock> Tile for Operands<'_, FloatKernel<S, B>> {
    const ACCUMULATORS: usize = S::ACCUMULATORS;

    fn features(&self) -> impl Features {
        self.kernel.0
    }

    #[inline(always)]
    fn add<const ROWS: usize, const WIDTH: usize>(&self, first: usize, sums: &mut [Sums; ROWS]) {
        let simd = self.kernel.0;
        let (steps, panels) = self.shaped::<ROWS, WIDTH>(first);
        let mut registers = Registers::<S, ROWS, WIDTH>::load(simd, sums, first);
        for (step, inputs) in steps.iter().enumerate() {
            prefetch_all(inputs, INPUTS_AHEAD);
            let fetch = self.prefetcher.at::<WIDTH>(step, first);
            for place in 0..B::PER_LINE {
                for line in 0..STEP / B::PER_LINE {
                    if place == 0 {
                        fetch.part(line, STEP / B::PER_LINE);
                    }
                    let mut weights = [simd.splat(0.0); WIDTH];
                    for panel in 0..WIDTH {
                        weights[panel] = panels[panel][step].widen(simd, line, place);
                    }
                    for row in 0..ROWS {
                        registers.add(simd, row, inputs[row][B::PER_LINE * line + place], &weights);
                    }
                }
            }
        }
        registers.store(simd, sums, first);
    }
}
