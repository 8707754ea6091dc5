//! Products with quantized weights, in integers.
//!
//! Activations are quantized to 8 bits, with one scale for each 32. A few steps of a strip are
//! unpacked at a time, and every tile of the job then uses them. A step's dot product is exact; it
//! is scaled and added to an f32 sum, step after step.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::driver::{Kernel, RowTile, STEP, passes};
use super::interleaved::{Coding, Tuned};
use super::prefetch::{Prefetcher, WeightStream};
use crate::cpu::math::ROUNDER;
use crate::cpu::memory::Buffer;
use crate::cpu::simd::dot::{IntegerDot, sum};
use crate::cpu::simd::{Features, LANES, Line, Simd, lanes, prefetch_all};
use crate::cpu::thread_pool::even_part;
use crate::cpu::tile::{PANELS, Registers, Sums, Tile, add_tile};

/// A quad is four neighbouring bytes of depth, which one dot-product instruction sums.
pub const QUADS: usize = STEP / 4;

/// This many unpacked steps fit in L1.
pub const STEPS_AT_ONCE: usize = 8;

/// With more tiles than this, it pays to unpack the weights once for all of them.
const TILES_WITHOUT_UNPACKING: usize = 2;

/// A loop that is certain to be unrolled.
macro_rules! unrolled {
    ($name:ident in [$($value:literal),+] $body:block) => {$(
        let $name: usize = $value;
        $body
    )+};
}

/// One step of one row of activations.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Input {
    quads: [u32; QUADS],
    scale: f32,
    /// The initial value of the dot product under each of the weights' scales, and then the bits of
    /// the activations' sum under each of their offsets.
    terms: [u32; 3],
}

/// One step of one panel.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Unpacked {
    pub quads: [Line<u32>; QUADS],
    pub scales: [Line; 2],
    offsets: [Line; 2],
}

/// Quantizes one step of activations.
#[inline(always)]
pub fn round_input<D: IntegerDot, C: Coding>(dot: D, values: &[f32; STEP]) -> Input {
    // As integers, magnitudes order as they do as floats, and NaN is largest, so it is not lost.
    let magnitude = |value: f32| value.abs().to_bits();
    let mut largest = 0;
    for pair in 0..LANES {
        let (a, b) = (values[2 * pair], values[2 * pair + 1]);
        let both = if D::limits_pairs(C::BITS, C::ZERO) { magnitude(a + b) } else { 0 };
        largest = largest.max(magnitude(a)).max(magnitude(b)).max(both);
    }
    let scale = f32::from_bits(largest) / 127.0;
    let gain = if scale >= f32::MIN_POSITIVE { scale.recip() } else { 0.0 };
    let (simd, mut lines) = (dot.simd(), [[0; LANES]; STEP / LANES]);
    for (line, values) in lines.iter_mut().zip(values.as_chunks().0) {
        let scaled = simd.mul_add(simd.load(values), simd.splat(gain), simd.splat(ROUNDER));
        *line = simd.low_bytes(scaled);
    }
    let bytes: [i8; STEP] = bytemuck::cast(lines);
    let (mut terms, share) = ([0; 3], |index, count| &bytes[even_part(STEP, count, index)]);
    for half in 0..C::SCALES {
        terms[half] = D::start(share(half, C::SCALES), C::ZERO, C::BITS);
    }
    for half in 0..C::OFFSETS {
        terms[C::SCALES + half] = (scale * sum(share(half, C::OFFSETS)) as f32).to_bits();
    }
    Input { quads: bytemuck::cast(bytes), scale, terms }
}

pub struct IntegerKernel<D, T>(D, PhantomData<fn(T)>);

impl<D: IntegerDot, T: Tuned> Kernel for IntegerKernel<D, T> {
    type Features = D;
    type Block = T::Block;
    type Input = Input;

    fn features(&self) -> D {
        self.0
    }

    #[inline(always)]
    fn input(&self, values: &[f32; STEP]) -> Input {
        round_input::<D, T::Coding>(self.0, values)
    }

    #[inline(always)]
    fn accumulate(
        &self,
        strip: [&[T::Block]; PANELS],
        stream: WeightStream,
        tiles: &mut [RowTile<Input>],
    ) {
        if const { T::UNPACKS_CHEAPLY && D::UNPACKS_FOR_FREE }
            || tiles.len() <= TILES_WITHOUT_UNPACKING
        {
            for blocks in passes(strip[0]) {
                let steps = blocks.start * T::STEPS..blocks.end * T::STEPS;
                let strip = strip.map(|panel| PackedPanel::<T>(&panel[blocks.clone()]));
                add::<D, T::Coding, _>(self.0, strip, steps, stream, tiles);
            }
            return;
        }
        let step_count = strip[0].len() * T::STEPS;
        let passes = step_count.div_ceil(STEPS_AT_ONCE);
        let mut unpacked = Buffer::<[Unpacked; STEPS_AT_ONCE]>::for_overwrite(PANELS);
        for pass in 0..passes {
            let steps = even_part(step_count, passes, pass);
            for (panel, out) in strip.iter().zip(unpacked.iter_mut()) {
                for (step, out) in steps.clone().zip(out) {
                    self.unpack(PackedPanel(panel), step, out);
                }
            }
            add_unpacked::<D, T::Coding>(self.0, &unpacked, steps, stream, tiles);
        }
    }
}

impl<D: IntegerDot, T: Tuned> IntegerKernel<D, T> {
    pub fn new(dot: D) -> Self {
        Self(dot, PhantomData)
    }

    #[inline(always)]
    fn unpack(&self, panel: PackedPanel<T>, step: usize, out: &mut Unpacked) {
        let dot = self.0;
        unrolled!(quad in [0, 1, 2, 3, 4, 5, 6, 7] {
            out.quads[quad] = bytemuck::cast(panel.levels(dot, step, quad));
        });
        for half in 0..T::Coding::SCALES {
            out.scales[half] = panel.scale(dot, step, half);
        }
        for half in 0..T::Coding::OFFSETS {
            out.offsets[half] = panel.offset(dot, step, half);
        }
    }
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
fn add<D: IntegerDot, C: Coding, P: Panel<D>>(
    dot: D,
    strip: [P; PANELS],
    steps: Range<usize>,
    stream: WeightStream,
    tiles: &mut [RowTile<Input>],
) {
    for (index, tile) in tiles.iter_mut().enumerate() {
        let ((inputs, sums), prefetcher) =
            (tile.over(steps.clone()), stream.prefetcher(&steps, index));
        add_tile(&Operands { dot, coding: PhantomData::<C>, strip, inputs, prefetcher }, sums);
    }
}

/// The weights of 16 outputs, step by step.
trait Panel<D: IntegerDot>: Copy {
    fn levels(self, dot: D, step: usize, quad: usize) -> D::Vector;
    fn scale(self, dot: D, step: usize, half: usize) -> Line;
    fn offset(self, dot: D, step: usize, half: usize) -> Line;
}

#[derive(Clone, Copy)]
struct PackedPanel<'a, T: Tuned>(&'a [T::Block]);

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
            prefetch_all(inputs);
            self.prefetcher.at::<WIDTH>(step, first).all();
            for half in 0..C::SCALES {
                let mut totals = [[dot.broadcast(0); WIDTH]; ROWS];
                for row in 0..ROWS {
                    totals[row] = [dot.broadcast(inputs[row].terms[half]); WIDTH];
                }
                // Two quads that share their bytes come together, which frees their register.
                unrolled!(quad in [0, 4, 1, 5, 2, 6, 3, 7] {
                    if quad * C::SCALES / QUADS == half {
                        let mut weights = [dot.broadcast(0); WIDTH];
                        for panel in 0..WIDTH {
                            weights[panel] = panels[panel].levels(dot, step, quad);
                        }
                        for row in 0..ROWS {
                            let input = dot.broadcast(inputs[row].quads[quad]);
                            for (total, &weights) in totals[row].iter_mut().zip(&weights) {
                                *total = dot.add(*total, weights, input, C::BITS);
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
        registers.store(simd, sums, first);
    }
}
