//! Products with quantized weights, in integers.
//!
//! Activations are quantized to 8 bits, with one scale for each 32. A few steps of a strip are
//! unpacked at a time, and every tile of the job then uses them. A step's dot product is exact; it
//! is scaled and added to an f32 sum, step after step.

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};

use super::driver::{Kernel, RowTile, STEP, even_part};
use super::quantized::Format;
use crate::cpu::math::ROUNDER;
use crate::cpu::memory::Buffer;
use crate::cpu::simd::dot::{IntegerDot, sum};
use crate::cpu::simd::{LANES, Line, Simd, lanes, prefetch};
use crate::cpu::tile::{PANELS, Sums, Tile, add_tile};

const QUADS: usize = STEP / 4;

/// Long enough that a tile's sums are rarely fetched, and short enough for L2.
const STEPS_AT_ONCE: usize = 18;

/// One step of one row of activations.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Input {
    quads: [u32; QUADS],
    /// What the dot product under each of the weights' scales starts from.
    starts: [u32; 2],
    scale: f32,
    sum: f32,
}

/// One step of one panel.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Unpacked {
    quads: [Line<u32>; QUADS],
    scales: [Line; 2],
    offset: Line,
}

pub struct Integers<D, F>(D, PhantomData<F>);

impl<D: IntegerDot, F: Format> Kernel for Integers<D, F> {
    type Features = D;
    type Block = F;
    type Input = Input;

    fn features(&self) -> D {
        self.0
    }

    #[inline(always)]
    fn input(&self, values: &[f32; STEP]) -> Input {
        // As integers, magnitudes order as they do as floats, and NaN is largest, so it is not lost.
        let magnitude = |value: f32| value.abs().to_bits();
        let mut largest = 0;
        for pair in 0..LANES {
            let (a, b) = (values[2 * pair], values[2 * pair + 1]);
            let both = if D::limits_pairs(F::BITS) { magnitude(a + b) } else { 0 };
            largest = largest.max(magnitude(a)).max(magnitude(b)).max(both);
        }
        let scale = f32::from_bits(largest) / 127.0;
        let gain = if scale >= f32::MIN_POSITIVE { scale.recip() } else { 0.0 };
        let (mut levels, mut bytes) = ([0; STEP], [0; STEP]);
        for index in 0..STEP {
            let rounded = values[index].mul_add(gain, ROUNDER).to_bits();
            levels[index] = rounded.wrapping_sub(ROUNDER.to_bits()) as i32;
            bytes[index] = levels[index] as i8;
        }
        let mut starts = [0; 2];
        for (start, levels) in starts.iter_mut().zip(levels.chunks_exact(STEP / F::SCALES)) {
            *start = D::start(levels, F::ZERO, F::BITS);
        }
        let sum = if F::HAS_OFFSET { scale * sum(&levels) as f32 } else { 0.0 };
        Input { quads: bytemuck::cast(bytes), starts, scale, sum }
    }

    #[inline(always)]
    fn accumulate(&self, strip: [&[F]; PANELS], tiles: &mut [RowTile<Input>]) {
        let step_count = strip[0].len() * F::STEPS;
        // A lone tile waits for memory, so its work and the loading must overlap closely.
        let at_once = if tiles.len() == 1 { 1 } else { STEPS_AT_ONCE };
        let passes = step_count.div_ceil(at_once);
        let mut unpacked = Buffer::<[Unpacked; PANELS]>::stale(at_once);
        for pass in 0..passes {
            let steps = even_part(step_count, passes, pass);
            let unpacked = &mut unpacked[..steps.len()];
            for (step, panels) in steps.clone().zip(&mut *unpacked) {
                for (panel, out) in strip.iter().zip(panels) {
                    self.unpack(&panel[step / F::STEPS], step % F::STEPS, out);
                }
            }
            for tile in &mut *tiles {
                for (step, unpacked) in steps.clone().zip(&*unpacked) {
                    let inputs = tile.inputs(step..step + 1);
                    add_tile(&Operands { kernel: self, unpacked, inputs }, tile.sums);
                }
            }
        }
    }
}

impl<D: IntegerDot, F: Format> Integers<D, F> {
    pub fn new(dot: D) -> Self {
        Self(dot, PhantomData)
    }

    #[inline(always)]
    fn unpack(&self, block: &F, step: usize, out: &mut Unpacked) {
        let (simd, step_bytes) = (self.0.simd(), size_of::<F>() / F::STEPS);
        for line in 0..step_bytes.div_ceil(64) {
            prefetch(block, step * step_bytes + 64 * line);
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

/// One step of a tile.
struct Operands<'a, D, F> {
    kernel: &'a Integers<D, F>,
    unpacked: &'a [Unpacked; PANELS],
    inputs: &'a [Input],
}

impl<D: IntegerDot, F: Format> Tile for Operands<'_, D, F> {
    const ACCUMULATORS: usize = D::Simd::ACCUMULATORS;

    /// The integer sums fill the registers, so the f32 sums stay in memory.
    #[inline(always)]
    fn add<const ROWS: usize, const WIDTH: usize>(&self, first: usize, sums: &mut [Sums; ROWS]) {
        let (dot, simd) = (self.kernel.0, self.kernel.0.simd());
        let (panels, inputs) = (&self.unpacked[first..first + WIDTH], &self.inputs[..ROWS]);
        for half in 0..F::SCALES {
            let mut totals = [[dot.broadcast(0); WIDTH]; ROWS];
            for row in 0..ROWS {
                totals[row] = [dot.broadcast(inputs[row].starts[half]); WIDTH];
            }
            for quad in half * QUADS / F::SCALES..(half + 1) * QUADS / F::SCALES {
                let mut weights = [dot.broadcast(0); WIDTH];
                for panel in 0..WIDTH {
                    weights[panel] = dot.load_levels(&panels[panel].quads[quad]);
                }
                for row in 0..ROWS {
                    let input = dot.broadcast(inputs[row].quads[quad]);
                    for (total, &weights) in totals[row].iter_mut().zip(&weights) {
                        *total = dot.add(*total, weights, input, F::BITS);
                    }
                }
            }
            for row in 0..ROWS {
                for panel in 0..WIDTH {
                    let (line, Unpacked { scales, offset, .. }) =
                        (&mut sums[row][first + panel], &panels[panel]);
                    let scale = simd.load(&lanes!(lane => scales[half][lane] * inputs[row].scale));
                    let mut sum = simd.mul_add(
                        dot.to_f32(totals[row][panel], F::BITS),
                        scale,
                        simd.load(line),
                    );
                    if F::HAS_OFFSET {
                        sum = simd.mul_add(simd.load(offset), simd.splat(inputs[row].sum), sum);
                    }
                    *line = simd.store(sum);
                }
            }
        }
    }
}
