//! Products with quantized weights, in integers.
//!
//! Activations are quantized to 8 bits, with one scale for each 32. A few steps of a strip are
//! unpacked at a time, and every tile of the job then uses them. A step's dot product is exact; it
//! is scaled and added to an f32 sum, step after step.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::driver::{Kernel, RowTile, STEP, passes};
use super::prefetch::{Prefetcher, WeightStream};
use super::quantized::Format;
use crate::cpu::math::ROUNDER;
use crate::cpu::memory::Buffer;
use crate::cpu::simd::dot::{IntegerDot, sum};
use crate::cpu::simd::{Features, LANES, Line, Simd, lanes, prefetch_all};
use crate::cpu::thread_pool::even_part;
use crate::cpu::tile::{PANELS, Registers, Sums, Tile, add_tile};

/// A quad is four neighbouring bytes of depth, which one dot-product instruction sums.
const QUADS: usize = STEP / 4;

/// This many unpacked steps fit in L1.
const STEPS_AT_ONCE: usize = 8;

/// With more tiles than this, it pays to unpack the weights once for all of them.
const TILES_WITHOUT_UNPACKING: usize = 2;

/// One step of one row of activations.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Input {
    quads: [u32; QUADS],
    /// The initial value of the dot product under each of the weights' scales.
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

pub struct IntegerKernel<D, F>(D, PhantomData<F>);

impl<D: IntegerDot, F: Format> Kernel for IntegerKernel<D, F> {
    type Features = D;
    type Block = F;
    type Input = Input;

    fn features(&self) -> D {
        self.0
    }

    #[inline(always)]
    fn input(&self, values: &[f32; STEP]) -> Input {
        // As integers, magnitudes order as they do as floats, and NaN is largest, so it is not
        // lost.
        let magnitude = |value: f32| value.abs().to_bits();
        let mut largest = 0;
        for pair in 0..LANES {
            let (a, b) = (values[2 * pair], values[2 * pair + 1]);
            let both = if D::limits_pairs(F::BITS) { magnitude(a + b) } else { 0 };
            largest = largest.max(magnitude(a)).max(magnitude(b)).max(both);
        }
        let scale = f32::from_bits(largest) / 127.0;
        let gain = if scale >= f32::MIN_POSITIVE { scale.recip() } else { 0.0 };
        let (simd, mut lines) = (self.0.simd(), [[0; LANES]; STEP / LANES]);
        for (line, values) in lines.iter_mut().zip(values.as_chunks().0) {
            *line = simd.low_bytes(simd.mul_add(
                simd.load(values),
                simd.splat(gain),
                simd.splat(ROUNDER),
            ));
        }
        let bytes: [i8; STEP] = bytemuck::cast(lines);
        let mut starts = [0; 2];
        for (start, bytes) in starts.iter_mut().zip(bytes.chunks_exact(STEP / F::SCALES)) {
            *start = D::start(bytes, F::ZERO, F::BITS);
        }
        let sum = if F::HAS_OFFSET { scale * sum(&bytes) as f32 } else { 0.0 };
        Input { quads: bytemuck::cast(bytes), starts, scale, sum }
    }

    #[inline(always)]
    fn accumulate(
        &self,
        strip: [&[F]; PANELS],
        stream: WeightStream,
        tiles: &mut [RowTile<Input>],
    ) {
        if const { F::UNPACKS_CHEAPLY && D::UNPACKS_FOR_FREE }
            || tiles.len() <= TILES_WITHOUT_UNPACKING
        {
            for blocks in passes(strip[0]) {
                let steps = blocks.start * F::STEPS..blocks.end * F::STEPS;
                self.add(strip.map(|panel| &panel[blocks.clone()]), steps, stream, tiles);
            }
            return;
        }
        let step_count = strip[0].len() * F::STEPS;
        let passes = step_count.div_ceil(STEPS_AT_ONCE);
        let mut unpacked = Buffer::<Unpacked>::for_overwrite(PANELS * STEPS_AT_ONCE);
        for pass in 0..passes {
            let steps = even_part(step_count, passes, pass);
            for (panel, out) in strip.iter().zip(unpacked.chunks_mut(STEPS_AT_ONCE)) {
                for (step, out) in steps.clone().zip(out) {
                    self.unpack(panel, step, out);
                }
            }
            let panel = |index| &unpacked[index * STEPS_AT_ONCE..][..steps.len()];
            self.add(
                [
                    UnpackedPanel(panel(0)),
                    UnpackedPanel(panel(1)),
                    UnpackedPanel(panel(2)),
                    UnpackedPanel(panel(3)),
                ],
                steps,
                stream,
                tiles,
            );
        }
    }
}

impl<D: IntegerDot, F: Format> IntegerKernel<D, F> {
    pub fn new(dot: D) -> Self {
        Self(dot, PhantomData)
    }

    #[inline(always)]
    fn unpack(&self, panel: &[F], step: usize, out: &mut Unpacked) {
        let dot = self.0;
        for quad in 0..QUADS {
            out.quads[quad] = bytemuck::cast(panel.levels(dot, step, quad));
        }
        for half in 0..F::SCALES {
            out.scales[half] = panel.scale(dot, step, half);
        }
        if F::HAS_OFFSET {
            out.offset = panel.offset(dot, step);
        }
    }

    #[inline(always)]
    fn add<P: Panel<D>>(
        &self,
        strip: [P; PANELS],
        steps: Range<usize>,
        stream: WeightStream,
        tiles: &mut [RowTile<Input>],
    ) {
        for (index, tile) in tiles.iter_mut().enumerate() {
            let ((inputs, sums), prefetcher) =
                (tile.over(steps.clone()), stream.prefetcher(&steps, index));
            add_tile(&Operands { kernel: self, strip, inputs, prefetcher }, sums);
        }
    }
}

/// The weights of 16 outputs, step by step.
trait Panel<D: IntegerDot>: Copy {
    fn levels(self, dot: D, step: usize, quad: usize) -> D::Vector;
    fn scale(self, dot: D, step: usize, half: usize) -> Line;
    fn offset(self, dot: D, step: usize) -> Line;
}

impl<D: IntegerDot, F: Format> Panel<D> for &[F] {
    #[inline(always)]
    fn levels(self, dot: D, step: usize, quad: usize) -> D::Vector {
        dot.load_levels(&D::levels(self[step / F::STEPS].levels(step % F::STEPS, quad)))
    }

    #[inline(always)]
    fn scale(self, dot: D, step: usize, half: usize) -> Line {
        self[step / F::STEPS].scale(dot.simd(), step % F::STEPS, half)
    }

    #[inline(always)]
    fn offset(self, dot: D, step: usize) -> Line {
        self[step / F::STEPS].offset(dot.simd(), step % F::STEPS)
    }
}

#[derive(Clone, Copy)]
struct UnpackedPanel<'a>(&'a [Unpacked]);

impl<D: IntegerDot> Panel<D> for UnpackedPanel<'_> {
    #[inline(always)]
    fn levels(self, dot: D, step: usize, quad: usize) -> D::Vector {
        dot.load_levels(&self.0[step].quads[quad])
    }

    #[inline(always)]
    fn scale(self, _: D, step: usize, half: usize) -> Line {
        self.0[step].scales[half]
    }

    #[inline(always)]
    fn offset(self, _: D, step: usize) -> Line {
        self.0[step].offset
    }
}

/// A loop that is certain to be unrolled.
macro_rules! unrolled {
    ($name:ident in [$($value:literal),+] $body:block) => {$(
        let $name: usize = $value;
        $body
    )+};
}

/// The operands of one tile over some steps of depth.
struct Operands<'a, D, F, P> {
    kernel: &'a IntegerKernel<D, F>,
    strip: [P; PANELS],
    inputs: &'a [Input],
    prefetcher: Prefetcher,
}

impl<D: IntegerDot, F: Format, P: Panel<D>> Tile for Operands<'_, D, F, P> {
    const ACCUMULATORS: usize = D::TOTALS;

    fn features(&self) -> impl Features {
        self.kernel.0
    }

    #[inline(always)]
    fn add<const ROWS: usize, const WIDTH: usize>(&self, first: usize, sums: &mut [Sums; ROWS]) {
        let (dot, simd) = (self.kernel.0, self.kernel.0.simd());
        let panels: [P; WIDTH] = std::array::from_fn(|panel| self.strip[first + panel]);
        let mut registers = Registers::<_, ROWS, WIDTH>::load(simd, sums, first);
        for (step, inputs) in self.inputs.as_chunks::<ROWS>().0.iter().enumerate() {
            prefetch_all(inputs);
            self.prefetcher.at::<WIDTH>(step, first).all();
            for half in 0..F::SCALES {
                let mut totals = [[dot.broadcast(0); WIDTH]; ROWS];
                for row in 0..ROWS {
                    totals[row] = [dot.broadcast(inputs[row].starts[half]); WIDTH];
                }
                // Two quads that share their bytes come together, which frees their register.
                unrolled!(quad in [0, 4, 1, 5, 2, 6, 3, 7] {
                    if quad * F::SCALES / QUADS == half {
                        let mut weights = [dot.broadcast(0); WIDTH];
                        for panel in 0..WIDTH {
                            weights[panel] = panels[panel].levels(dot, step, quad);
                        }
                        for row in 0..ROWS {
                            let input = dot.broadcast(inputs[row].quads[quad]);
                            for (total, &weights) in totals[row].iter_mut().zip(&weights) {
                                *total = dot.add(*total, weights, input, F::BITS);
                            }
                        }
                    }
                });
                for panel in 0..WIDTH {
                    let scales = panels[panel].scale(dot, step, half);
                    for row in 0..ROWS {
                        let scale = simd.load(&lanes!(lane => scales[lane] * inputs[row].scale));
                        let (total, sum) = (totals[row][panel], &mut registers.0[row][panel]);
                        *sum = simd.mul_add(dot.to_f32(total, F::BITS), scale, *sum);
                    }
                }
            }
            for panel in (0..WIDTH).filter(|_| F::HAS_OFFSET) {
                let offsets = simd.load(&panels[panel].offset(dot, step));
                for row in 0..ROWS {
                    let sum = &mut registers.0[row][panel];
                    *sum = simd.mul_add(offsets, simd.splat(inputs[row].sum), *sum);
                }
            }
        }
        registers.store(simd, sums, first);
    }
}
