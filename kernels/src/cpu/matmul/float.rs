//! Products with f32, f16 and bf16 weights.
//!
//! A block is 16 outputs by 32 deep. For f32 and f16 it is 32 lines of one weight an output. For
//! bf16 it is 16 lines of two, neighbours in depth, which is the form that `vdpbf16ps` takes.
//! Weights widen in registers, and each output is one chain of fused multiply-adds: in order
//! of depth, except that a bf16 block gives its even depths first, which needs fewer registers.

use std::array::from_fn;
use std::marker::PhantomData;

use bytemuck::Pod;
use half::{bf16, f16};

use super::Block;
use super::driver::{Kernel, RowTile, STEP, even_part};
use crate::cpu::simd::{Features, LANES, Line, Simd, prefetch, prefetch_all};
use crate::cpu::tile::{PANELS, Registers, Sums, Tile, add_tile};

/// Keeps a tile's activations in L1, and the strip that they meet in L2.
const MAX_STEPS_AT_ONCE: usize = 24;

pub trait FloatBlock: Block {
    /// How many weights of an output lie together in a line.
    const PER_LINE: usize;

    /// The 16 weights at depth `PER_LINE * line + place`.
    fn widen<S: Simd>(&self, simd: S, line: usize, place: usize) -> S::F32;
}

/// `LINES` lines of `T`, which holds one or two weights of an output.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct Lines<T, const LINES: usize>(pub [Line<T>; LINES]);

pub type F32Block = Lines<f32, STEP>;
pub type F16Block = Lines<f16, STEP>;
pub type Bf16Block = Lines<[bf16; 2], { STEP / 2 }>;

impl<T: Pod + Send + Sync, const LINES: usize> Block for Lines<T, LINES> {
    const SOURCE_BYTES: usize = LINES * size_of::<T>();

    fn pack(rows: [&[u8]; LANES]) -> Self {
        let mut padded = [[T::zeroed(); LINES]; LANES];
        for (padded, row) in padded.iter_mut().zip(rows) {
            // The first arm's size is a constant, which makes it a few moves.
            match bytemuck::try_pod_read_unaligned(row) {
                Ok(whole) => *padded = whole,
                Err(_) => bytemuck::bytes_of_mut(padded)[..row.len()].copy_from_slice(row),
            }
        }
        Self(from_fn(|line| from_fn(|lane| padded[lane][line])))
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
}

impl<'a, K: Kernel> Operands<'a, K> {
    /// Each step's inputs, and `WIDTH` panels of as many blocks.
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

/// [`Kernel::accumulate`] for a kernel whose blocks are one step deep.
#[inline(always)]
pub fn accumulate<K: Kernel>(
    kernel: &K,
    strip: [&[K::Block]; PANELS],
    tiles: &mut [RowTile<K::Input>],
) where
    for<'a> Operands<'a, K>: Tile,
{
    let passes = strip[0].len().div_ceil(MAX_STEPS_AT_ONCE);
    for pass in 0..passes {
        let steps = even_part(strip[0].len(), passes, pass);
        let strip = strip.map(|panel| &panel[steps.clone()]);
        for tile in &mut *tiles {
            let inputs = tile.inputs(steps.clone());
            add_tile(&Operands { kernel, strip, inputs }, tile.sums);
        }
    }
}

/// f32 activations times widened weights.
pub struct Widening<S, B>(S, PhantomData<B>);

impl<S, B> Widening<S, B> {
    pub fn new(simd: S) -> Self {
        Self(simd, PhantomData)
    }
}

impl<S: Simd, B: FloatBlock> Kernel for Widening<S, B> {
    type Features = S;
    type Block = B;
    type Input = [f32; STEP];

    fn features(&self) -> S {
        self.0
    }

    #[inline(always)]
    fn input(&self, values: &[f32; STEP]) -> [f32; STEP] {
        *values
    }

    #[inline(always)]
    fn accumulate(&self, strip: [&[B]; PANELS], tiles: &mut [RowTile<Self::Input>]) {
        accumulate(self, strip, tiles);
    }
}

impl<S: Simd, B: FloatBlock> Tile for Operands<'_, Widening<S, B>> {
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
            prefetch_all(inputs);
            for place in 0..B::PER_LINE {
                for line in 0..STEP / B::PER_LINE {
                    let mut weights = [simd.splat(0.0); WIDTH];
                    for panel in 0..WIDTH {
                        weights[panel] = panels[panel][step].widen(simd, line, place);
                        if place == 0 {
                            prefetch(
                                &panels[panel][step],
                                line * size_of::<B>() * B::PER_LINE / STEP,
                            );
                        }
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
