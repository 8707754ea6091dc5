//! Products with the [`Tuned`] types, in integers.
//!
//! For many rows, a few steps of a strip are unpacked at a time, and every tile of the job then uses
//! them. For a few, the weights are unpacked in registers. The sums are the same to the bit.

use std::marker::PhantomData;

use bytemuck::cast;

use super::activations::{self, Input};
use super::driver::{Kernel, RowTile, STEP, passes};
use super::interleaved::{Coding, Tuned};
use super::prefetch::{FEW_TILES, WeightStream};
use super::steps::{PackedPanel, Panel, STEPS_AT_ONCE, Unpacked, add, add_step, add_unpacked};
use crate::cpu::memory::Buffer;
use crate::cpu::simd::dot::IntegerDot;
use crate::cpu::simd::{Simd, unrolled};
use crate::cpu::thread_pool::even_part;
use crate::cpu::tile::{PANELS, Registers};

pub struct IntegerKernel<D, T>(D, PhantomData<fn(T)>);

impl<D: IntegerDot, T: Tuned> Kernel for IntegerKernel<D, T> {
    type Features = D;
    type Block = T::Block;
    type Input = Input;

    const UNPACKS: bool = !(T::UNPACKS_CHEAPLY && D::UNPACKS_FOR_FREE);

    fn features(&self) -> D {
        self.0
    }

    #[inline(always)]
    fn pack(&self, row: &[[f32; STEP]], out: &mut [Input], stride: usize) {
        activations::round::<D, T::Coding>(self.0, row, out, stride);
    }

    #[inline(always)]
    fn accumulate(
        &self,
        strip: [&[T::Block]; PANELS],
        stream: WeightStream,
        tiles: &mut [RowTile<Input>],
    ) {
        let rows = tiles.iter().map(RowTile::rows).sum::<usize>();
        if const { T::STEPS > 1 } && rows == 1 {
            self.add_one_row(strip, stream, &mut tiles[0]);
        } else if const { !Self::UNPACKS }
            || const { Self::UNPACKS_IN_REGISTERS } && tiles.len() <= FEW_TILES
        {
            for blocks in passes(strip[0]) {
                let steps = blocks.start * T::STEPS..blocks.end * T::STEPS;
                let strip = strip.map(|panel| PackedPanel::<T>(&panel[blocks.clone()]));
                add::<D, T::Coding, _>(self.0, strip, steps, stream, tiles);
            }
        } else {
            let passes = (strip[0].len() * T::STEPS).div_ceil(STEPS_AT_ONCE);
            let mut unpacked = Buffer::<[Unpacked; STEPS_AT_ONCE]>::for_overwrite(PANELS);
            for pass in 0..passes {
                let blocks = even_part(strip[0].len(), passes, pass);
                for (panel, out) in strip.iter().zip(unpacked.iter_mut()) {
                    let blocks = &panel[blocks.clone()];
                    for (block, out) in blocks.iter().zip(out.chunks_exact_mut(T::STEPS)) {
                        self.unpack(block, out);
                    }
                }
                let steps = blocks.start * T::STEPS..blocks.end * T::STEPS;
                add_unpacked::<D, T::Coding>(self.0, &unpacked, steps, stream, tiles);
            }
        }
    }
}

impl<D: IntegerDot, T: Tuned> IntegerKernel<D, T> {
    /// Whether a few tiles had better each unpack for themselves. Long blocks take more instructions.
    const UNPACKS_IN_REGISTERS: bool = T::STEPS == 1 || D::UNPACKS_FOR_FREE;

    pub fn new(dot: D) -> Self {
        Self(dot, PhantomData)
    }

    #[inline(always)]
    fn unpack(&self, block: &T::Block, out: &mut [Unpacked]) {
        let (dot, panel) = (self.0, PackedPanel::<T>(std::slice::from_ref(block)));
        unrolled!(step in ..T::STEPS => {
            let out = &mut out[step];
            unrolled!(quad in [0, 1, 2, 3, 4, 5, 6, 7] {
                out.quads[quad] = dot.simd().in_registers(cast(panel.levels(dot, step, quad)));
            });
            for half in 0..T::Coding::SCALES {
                out.scales[half] = dot.simd().in_registers(panel.scale(dot, step, half));
            }
            for half in 0..T::Coding::OFFSETS {
                out.offsets[half] = dot.simd().in_registers(panel.offset(dot, step, half));
            }
        });
    }

    /// With one row, unpacking is most of the work. So this takes a whole block at a time.
    #[inline(always)]
    fn add_one_row(
        &self,
        strip: [&[T::Block]; PANELS],
        stream: WeightStream,
        tile: &mut RowTile<Input>,
    ) {
        let (dot, simd, steps) = (self.0, self.0.simd(), 0..strip[0].len() * T::STEPS);
        let (prefetcher, (inputs, sums)) = (stream.prefetcher(&steps, 0), tile.over(steps));
        // Each step prefetches a share of all four panels, since memory serves four streams fastest.
        let share = size_of::<T::Block>().div_ceil(PANELS * T::STEPS);
        for (index, inputs) in inputs.chunks_exact(T::STEPS).enumerate() {
            for (panel, sum) in sums[0].iter_mut().enumerate() {
                let ahead =
                    prefetcher.at::<PANELS>((index * PANELS + panel) * T::STEPS / PANELS, 0);
                let block = [PackedPanel::<T>(std::slice::from_ref(&strip[panel][index]))];
                let mut registers = Registers([[simd.load(sum)]]);
                unrolled!(step in ..T::STEPS => {
                    ahead.share(step, share);
                    let input = std::array::from_ref(&inputs[step]);
                    add_step::<D, T::Coding, _, 1, 1>(dot, block, step, input, &mut registers);
                });
                *sum = simd.store(registers.0[0][0]);
            }
        }
    }
}
