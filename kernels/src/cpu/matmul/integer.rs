//! Products with quantized weights, in integers.
//!
//! Activations are quantized to 8 bits, with one scale for each 32. A few steps of a strip are
//! unpacked at a time, and every tile of the job then uses them. A step's dot product is exact; it
//! is scaled and added to an f32 sum, step after step. So all instruction sets give the same bits.

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};

use super::driver::{Kernel, RowTile, STEP, even_part};
use super::quantized::Format;
use crate::cpu::memory::Buffer;
use crate::cpu::simd::dot::{IntegerDot, sum};
use crate::cpu::simd::{Line, Simd, lanes, prefetch};
use crate::cpu::tile::{PANELS, Sums, Tile, add_tile};

const QUADS: usize = STEP / 4;

/// Unpacked weights stay in L1, and a lone tile starts early enough to overlap their loading.
const STEPS_AT_ONCE: usize = 6;
const STEPS_AT_ONCE_FOR_ONE_TILE: usize = 1;

/// One step of one row of activations.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Input<Q> {
    quads: [Q; QUADS],
    /// What each dot product starts from, which takes the levels' zero away.
    starts: [u32; 2],
    scale: f32,
    sum: f32,
}

/// One step of one panel.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Unpacked<L> {
    quads: [L; QUADS],
    scales: [Line; 2],
    offset: Line,
}

pub struct Integers<D, F>(D, PhantomData<F>);

impl<D, F> Integers<D, F> {
    pub fn new(dot: D) -> Self {
        Self(dot, PhantomData)
    }
}

impl<D: IntegerDot, F: Format> Kernel for Integers<D, F> {
    type Features = D::Features;
    type Block = F;
    type Input = Input<D::Quad>;

    fn features(&self) -> D::Features {
        self.0.features()
    }

    #[inline(always)]
    fn input(&self, values: &[f32; STEP]) -> Self::Input {
        // Adding 1.5 · 2²³ rounds to an integer, and leaves it in the low bits.
        const ROUNDER: f32 = 12_582_912.0;
        // As integers, magnitudes order as they do as floats, and NaN is largest, so it is not lost.
        let mut largest = 0;
        for value in values {
            largest = value.abs().to_bits().max(largest);
        }
        let scale = f32::from_bits(largest) / 127.0;
        let gain = if scale >= f32::MIN_POSITIVE { scale.recip() } else { 0.0 };
        let mut levels = [0; STEP];
        for (level, value) in levels.iter_mut().zip(values) {
            *level = value.mul_add(gain, ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()) as i32;
        }
        let mut starts = [0; 2];
        for (start, levels) in starts.iter_mut().zip(levels.chunks_exact(STEP / F::SCALES)) {
            *start = D::start(levels, F::ZERO);
        }
        let sum = if F::HAS_OFFSET { scale * sum(&levels) as f32 } else { 0.0 };
        Input { quads: D::quads(&levels), starts, scale, sum }
    }

    #[inline(always)]
    fn accumulate(&self, strip: [&[F]; PANELS], tiles: &mut [RowTile<Self::Input>]) {
        let step_count = strip[0].len() * F::STEPS;
        let at_once = if tiles.len() == 1 { STEPS_AT_ONCE_FOR_ONE_TILE } else { STEPS_AT_ONCE };
        let passes = step_count.div_ceil(at_once);
        let mut unpacked = Buffer::<[Unpacked<D::Levels>; PANELS]>::stale(at_once);
        for pass in 0..passes {
            let steps = even_part(step_count, passes, pass);
            let unpacked = &mut unpacked[..steps.len()];
            for (step, panels) in steps.clone().zip(&mut *unpacked) {
                for (panel, out) in strip.iter().zip(panels) {
                    self.unpack(&panel[step / F::STEPS], step % F::STEPS, out);
                }
            }
            for tile in &mut *tiles {
                let inputs = tile.inputs(steps.clone());
                add_tile(&Operands { kernel: self, unpacked, inputs }, tile.sums);
            }
        }
    }
}

impl<D: IntegerDot, F: Format> Integers<D, F> {
    #[inline(always)]
    fn unpack(&self, block: &F, step: usize, out: &mut Unpacked<D::Levels>) {
        let (simd, step_bytes) = (self.0.simd(), size_of::<F>() / F::STEPS);
        for offset in (0..step_bytes).step_by(64) {
            prefetch(block, step * step_bytes + offset);
        }
        for quad in 0..QUADS {
            out.quads[quad] = D::levels(block.levels(step, quad));
        }
        for half in 0..F::SCALES {
            out.scales[half] = block.scale(simd, step, half);
        }
        if F::HAS_OFFSET {
            out.offset = block.offset(simd, step);
        }
    }
}

struct Operands<'a, D: IntegerDot, F> {
    kernel: &'a Integers<D, F>,
    unpacked: &'a [[Unpacked<D::Levels>; PANELS]],
    inputs: &'a [Input<D::Quad>],
}

impl<D: IntegerDot, F: Format> Tile for Operands<'_, D, F> {
    const ACCUMULATORS: usize = D::Simd::ACCUMULATORS;

    /// The integer sums fill the registers, so the f32 sums stay in memory.
    #[inline(always)]
    fn add<const ROWS: usize, const WIDTH: usize>(&self, first: usize, sums: &mut [Sums; ROWS]) {
        const { assert!(F::BITS <= D::MAX_BITS) };
        let (dot, simd) = (self.kernel.0, self.kernel.0.simd());
        for (panels, inputs) in self.unpacked.iter().zip(self.inputs.as_chunks::<ROWS>().0) {
            let panels = &panels[first..first + WIDTH];
            for half in 0..F::SCALES {
                let mut totals = [[dot.splat(0); WIDTH]; ROWS];
                for row in 0..ROWS {
                    totals[row] = [dot.splat(inputs[row].starts[half]); WIDTH];
                }
                for quad in half * QUADS / F::SCALES..(half + 1) * QUADS / F::SCALES {
                    for part in 0..D::PARTS {
                        let mut weights = [dot.splat(0); WIDTH];
                        for panel in 0..WIDTH {
                            weights[panel] = dot.load(panels[panel].quads[quad], part);
                        }
                        for row in 0..ROWS {
                            let input = dot.splat(D::word(inputs[row].quads[quad], part));
                            for (total, &weights) in totals[row].iter_mut().zip(&weights) {
                                *total = dot.add(*total, weights, input);
                            }
                        }
                    }
                }
                for row in 0..ROWS {
                    for panel in 0..WIDTH {
                        let (line, scales) =
                            (&mut sums[row][first + panel], panels[panel].scales[half]);
                        let scale = simd.load(&lanes!(lane => scales[lane] * inputs[row].scale));
                        let mut sum =
                            simd.mul_add(dot.to_f32(totals[row][panel]), scale, simd.load(line));
                        if F::HAS_OFFSET {
                            let offset = simd.load(&{ panels[panel].offset });
                            sum = simd.mul_add(offset, simd.splat(inputs[row].sum), sum);
                        }
                        *line = simd.store(sum);
                    }
                }
            }
        }
    }
}
