//! The inner loop of products in integers.
//!
//! A step's dot product is exact. It is scaled and added to an f32 sum, step after step.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::activations::{Input, QUADS};
use super::driver::RowTile;
use super::interleaved::{Coding, Tuned};
use super::prefetch::{Prefetcher, WeightStream};
use crate::cpu::simd::dot::IntegerDot;
use crate::cpu::simd::{Features, INPUTS_AHEAD, Line, Simd, lanes, prefetch_all, unrolled};
use crate::cpu::tile::{PANELS, Registers, Sums, Tile, add_tile};

/// This many unpacked steps fit in L1.
pub const STEPS_AT_ONCE: usize = 8;

/// One step of one panel.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Unpacked {
    pub quads: [Line<u32>; QUADS],
    pub scales: [Line; 2],
    pub offsets: [Line; 2],
}

/// Adds the products over `steps` to each tile's sums. `strip` holds just those steps of each panel.
#[inline(always)]
pub fn add_unpacked<D: IntegerDot, C: Coding>(
    dot: D,
    strip: &[[Unpacked; STEPS_AT_ONCE]],
    steps: Range<usize>,
    stream: WeightStream,
    tiles: &mut [RowTile<Input>],
) {
    let strip = std::array::from_fn(|panel| &strip[panel][..steps.len()]);
    add::<D, C, &[Unpacked]>(dot, strip, steps, stream, tiles);
}

#[inline(always)]
pub fn add<D: IntegerDot, C: Coding, P: Panel<D>>(
    dot: D,
    strip: [P; PANELS],
    steps: Range<usize>,
    stream: WeightStream,
    tiles: &mut [RowTile<Input>],
) {
    for (index, tile) in tiles.iter_mut().enumerate() {
        // After a short pass over this tile comes the same pass over the next.
        let inputs_ahead = if steps.len() > STEPS_AT_ONCE { INPUTS_AHEAD } else { tile.bytes() };
        let ((inputs, sums), prefetcher) =
            (tile.over(steps.clone()), stream.prefetcher(&steps, index));
        add_tile(
            &Operands { dot, coding: PhantomData::<C>, strip, inputs, inputs_ahead, prefetcher },
            sums,
        );
    }
}

/// The weights of 16 outputs, step by step.
pub trait Panel<D: IntegerDot>: Copy {
    fn levels(self, dot: D, step: usize, quad: usize) -> D::Vector;
    fn scale(self, dot: D, step: usize, half: usize) -> Line;
    fn offset(self, dot: D, step: usize, half: usize) -> Line;
}

#[derive(Clone, Copy)]
pub struct PackedPanel<'a, T: Tuned>(pub &'a [T::Block]);

impl<D: IntegerDot, T: Tuned> Panel<D> for PackedPanel<'_, T> {
    #[inline(always)]
    fn levels(self, dot: D, step: usize, quad: usize) -> D::Vector {
        let levels = T::levels(&self.0[step / T::STEPS], dot.simd(), step % T::STEPS, quad);
        dot.load_levels(&D::levels(levels))
    }

    #[inline(always)]
    fn scale(self, dot: D, step: usize, half: usize) -> Line {
        T::scale(&self.0[step / T::STEPS], dot.simd(), step % T::STEPS, half)
    }

    #[inline(always)]
    fn offset(self, dot: D, step: usize, half: usize) -> Line {
        T::offset(&self.0[step / T::STEPS], dot.simd(), step % T::STEPS, half)
    }
}

impl<D: IntegerDot> Panel<D> for &[Unpacked] {
    #[inline(always)]
    fn levels(self, dot: D, step: usize, quad: usize) -> D::Vector {
        dot.load_levels(&self[step].quads[quad])
    }

    #[inline(always)]
    fn scale(self, _: D, step: usize, half: usize) -> Line {
        self[step].scales[half]
    }

    #[inline(always)]
    fn offset(self, _: D, step: usize, half: usize) -> Line {
        self[step].offsets[half]
    }
}

/// The operands of one tile over some steps of depth.
struct Operands<'a, D, C, P> {
    dot: D,
    coding: PhantomData<C>,
    strip: [P; PANELS],
    inputs: &'a [Input],
    inputs_ahead: usize,
    prefetcher: Prefetcher,
}

impl<D: IntegerDot, C: Coding, P: Panel<D>> Tile for Operands<'_, D, C, P> {
    const ACCUMULATORS: usize = D::TOTALS;

    fn features(&self) -> impl Features {
        self.dot
    }

    #[inline(always)]
    fn add<const ROWS: usize, const WIDTH: usize>(&self, first: usize, sums: &mut [Sums; ROWS]) {
        let (dot, simd) = (self.dot, self.dot.simd());
        let panels: [P; WIDTH] = std::array::from_fn(|panel| self.strip[first + panel]);
        let mut registers = Registers::<_, ROWS, WIDTH>::load(simd, sums, first);
        for (step, inputs) in self.inputs.as_chunks::<ROWS>().0.iter().enumerate() {
            if first == 0 {
                prefetch_all(inputs, self.inputs_ahead);
            }
            self.prefetcher.at::<WIDTH>(step, first).all();
            add_step::<D, C, P, ROWS, WIDTH>(dot, panels, step, inputs, &mut registers);
        }
        registers.store(simd, sums, first);
    }
}

#[inline(always)]
pub fn add_step<D: IntegerDot, C: Coding, P: Panel<D>, const ROWS: usize, const WIDTH: usize>(
    dot: D,
    panels: [P; WIDTH],
    step: usize,
    inputs: &[Input; ROWS],
    registers: &mut Registers<D::Simd, ROWS, WIDTH>,
) {
    let simd = dot.simd();
    for half in 0..C::SCALES {
        let mut totals = [[dot.broadcast(0); WIDTH]; ROWS];
        for row in 0..ROWS {
            totals[row] = [dot.broadcast(inputs[row].terms[half]); WIDTH];
        }
        // Two quads that share their bytes come together, which frees their register.
        unrolled!(quad in [0, 4, 1, 5, 2, 6, 3, 7] {
            if quad * C::SCALES / QUADS == half {
                let is_first = quad == 0 && D::starts_at_zero(C::ZERO);
                // The first row takes the weights as they come, so alone it holds only one panel's.
                let mut weights = [dot.broadcast(0); WIDTH];
                let input = dot.broadcast(inputs[0].quads[quad]);
                for panel in 0..WIDTH {
                    weights[panel] = panels[panel].levels(dot, step, quad);
                    add_quad::<D, C>(dot, &mut totals[0][panel], weights[panel], input, is_first);
                }
                for row in 1..ROWS {
                    let input = dot.broadcast(inputs[row].quads[quad]);
                    for (total, &weights) in totals[row].iter_mut().zip(&weights) {
                        add_quad::<D, C>(dot, total, weights, input, is_first);
                    }
                }
            }
        });
        for panel in 0..WIDTH {
            let scales = panels[panel].scale(dot, step, half);
            for row in 0..ROWS {
                let scale = simd.load(&lanes!(lane => scales[lane] * inputs[row].scale));
                let (total, sum) = (totals[row][panel], &mut registers.0[row][panel]);
                *sum = simd.mul_add(dot.to_f32(total, C::BITS), scale, *sum);
            }
        }
    }
    for half in 0..C::OFFSETS {
        for panel in 0..WIDTH {
            let offsets = simd.load(&panels[panel].offset(dot, step, half));
            for row in 0..ROWS {
                let input = simd.splat(f32::from_bits(inputs[row].terms[C::SCALES + half]));
                let sum = &mut registers.0[row][panel];
                *sum = simd.mul_add(offsets, input, *sum);
            }
        }
    }
}

#[inline(always)]
fn add_quad<D: IntegerDot, C: Coding>(
    dot: D,
    total: &mut D::Vector,
    levels: D::Vector,
    input: D::Vector,
    is_first: bool,
) {
    *total = match is_first {
        true => dot.multiply(levels, input, C::BITS),
        false => dot.add(*total, levels, input, C::BITS),
    };
}
