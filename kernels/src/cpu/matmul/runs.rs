//! Products with the types that are not [`Tuned`](super::Tuned). Their blocks stay as a file has them,
//! and are expanded one output at a time into the form of the integer or the float kernel.
//!
//! A *run* is the blocks of 256 weights of one output. A panel holds its 16 outputs' first runs, then
//! their second, and so on. The last may be shorter.

use std::marker::PhantomData;
use std::ops::Range;

use anyhow::Result;
use bytemuck::{cast, cast_slice_mut};
use rayon::prelude::*;

use super::activations::{self, Input, QUADS};
use super::driver::{InputRows, Kernel, RowTile, STEP, Sink, Strip, multiply};
use super::float::{F32Block, FloatKernel, add_pass};
use super::interleaved::Coding;
use super::prefetch::WeightStream;
use super::steps::{STEPS_AT_ONCE, Unpacked, add_unpacked};
use super::{Multiply, Segment, panel_starts};
use crate::cpu::Cpu;
use crate::cpu::arena::ArenaSlice;
use crate::cpu::isa::{with_dot, with_simd};
use crate::cpu::memory::Buffer;
use crate::cpu::simd::dot::IntegerDot;
use crate::cpu::simd::{LANES, Line, Simd, unrolled};
use crate::cpu::tile::PANELS;
use crate::formats::{Format, PART, Quantized};
use crate::{WeightType, Weights};

/// Every type's block divides this.
const RUN: usize = STEPS_AT_ONCE * STEP;

pub struct Runs {
    dtype: WeightType,
    panel_bytes: usize,
    bytes: ArenaSlice<u8>,
    multiply: Multiply<Self>,
}

fn run_bytes(format: Format) -> usize {
    RUN / format.block_size * format.type_size
}

impl Runs {
    /// Packs a type whose block is a whole run, for products in integers. Its levels and scales must fit
    /// the coding, which has no offsets.
    pub fn for_integers<Q: Quantized, C: Coding>(
        parts: &[Weights],
        cpu: &Cpu,
    ) -> Result<Box<dyn Segment>> {
        const { assert!(Q::WEIGHTS == RUN && C::OFFSETS == 0) };
        Self::pack(parts, cpu, |own, strips, cpu, x, sink| {
            with_dot!(cpu.isa, dot => {
                multiply(ToIntegers::<_, Q, C>(dot, PhantomData), &own.bytes, strips, &cpu.pool, x, sink)
            })
        })
    }

    /// Packs any type, for products in f32 that round no activation.
    pub fn for_floats(parts: &[Weights], cpu: &Cpu) -> Result<Box<dyn Segment>> {
        Self::pack(parts, cpu, |own, strips, cpu, x, sink| {
            with_simd!(cpu.isa, simd => {
                multiply(ToFloats(simd, own.dtype.format()), &own.bytes, strips, &cpu.pool, x, sink)
            })
        })
    }

    fn pack(parts: &[Weights], cpu: &Cpu, multiply: Multiply<Self>) -> Result<Box<dyn Segment>> {
        let (dtype, row_size, starts) =
            (parts[0].dtype(), parts[0].row_size(), panel_starts(parts));
        let (panel_bytes, whole_run) = (LANES * row_size, run_bytes(dtype.format()));
        let bytes = cpu.arena.store_bytes(starts.len() * panel_bytes, |bytes| {
            bytes.par_chunks_mut(panel_bytes).zip(&starts).for_each(|(panel, rows)| {
                for (lane, row) in rows.chunks(row_size).take(LANES).enumerate() {
                    for (runs, run) in
                        panel.chunks_mut(LANES * whole_run).zip(row.chunks(whole_run))
                    {
                        runs[lane * run.len()..][..run.len()].copy_from_slice(run);
                    }
                }
            });
        })?;
        Ok(Box::new(Self { dtype, panel_bytes, bytes, multiply }))
    }
}

impl Segment for Runs {
    fn multiply(&self, strips: &[Strip], cpu: &Cpu, x: InputRows, sink: Sink) {
        (self.multiply)(self, strips, cpu, x, sink);
    }

    fn row(&self, row: usize) -> Vec<f32> {
        let panel = &self.bytes[row / LANES * self.panel_bytes..][..self.panel_bytes];
        let passes = panel.chunks(LANES * run_bytes(self.dtype.format()));
        let runs = Vec::from_iter(passes.map(|runs| run_of(runs, row % LANES)));
        self.dtype.expand(&runs.concat())
    }
}

#[inline(always)]
fn run_of(runs: &[u8], lane: usize) -> &[u8] {
    let length = runs.len() / LANES;
    &runs[lane * length..][..length]
}

/// Returns the steps of each pass over a panel, and the place of their 16 runs.
#[inline(always)]
fn passes(panel: &[u8], format: Format) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
    let (length, whole) = (panel.len(), LANES * run_bytes(format));
    (0..length.div_ceil(whole)).map(move |pass| {
        let (bytes, first) = (pass * whole..length.min((pass + 1) * whole), pass * STEPS_AT_ONCE);
        (first..first + (bytes.len() * STEPS_AT_ONCE).div_ceil(whole), bytes)
    })
}

struct ToIntegers<D, Q, C>(D, PhantomData<fn(Q, C)>);

impl<D: IntegerDot, Q: Quantized, C: Coding> Kernel for ToIntegers<D, Q, C> {
    type Features = D;
    type Block = u8;
    type Input = Input;

    const UNPACKS: bool = true;

    fn features(&self) -> D {
        self.0
    }

    #[inline(always)]
    fn pack(&self, row: &[[f32; STEP]], out: &mut [Input], stride: usize) {
        activations::round::<D, C>(self.0, row, out, stride);
    }

    #[inline(always)]
    fn accumulate(
        &self,
        strip: [&[u8]; PANELS],
        stream: WeightStream,
        tiles: &mut [RowTile<Input>],
    ) {
        let mut unpacked = Buffer::<[Unpacked; STEPS_AT_ONCE]>::for_overwrite(PANELS);
        for (steps, bytes) in passes(strip[0], Q::FORMAT) {
            for (panel, out) in strip.iter().zip(unpacked.iter_mut()) {
                self.unpack(&panel[bytes.clone()], out);
            }
            add_unpacked::<D, C>(self.0, &unpacked, steps, stream, tiles);
        }
    }
}

impl<D: IntegerDot, Q: Quantized, C: Coding> ToIntegers<D, Q, C> {
    #[inline(always)]
    fn unpack(&self, runs: &[u8], out: &mut [Unpacked; STEPS_AT_ONCE]) {
        let (simd, mut levels) = (self.0.simd(), [[[0i8; PART]; RUN / PART]; LANES]);
        for lane in 0..LANES {
            let part = Q::parts(&runs[lane * Q::BYTES..][..Q::BYTES]);
            // Unrolled, every place in the block is a constant.
            unrolled!(index in [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15] {
                let part = part(index);
                levels[lane][index] = part.levels;
                if index % 2 < C::SCALES {
                    out[index / 2].scales[index % 2][lane] = part.scale;
                }
            });
        }
        // A line of an output holds the quads of two steps.
        let lines: &[[Line; STEPS_AT_ONCE / 2]; LANES] = &cast(levels);
        for pair in 0..STEPS_AT_ONCE / 2 {
            let mut square = [simd.splat(0.0); LANES];
            for lane in 0..LANES {
                square[lane] = simd.load(&lines[lane][pair]);
            }
            for (quad, vector) in simd.transpose(square).into_iter().enumerate() {
                let mut unsigned: [u8; 4 * LANES] = cast(simd.store(vector));
                for level in &mut unsigned {
                    *level = level.wrapping_add(C::ZERO as u8);
                }
                out[2 * pair + quad / QUADS].quads[quad % QUADS] =
                    D::levels(cast(simd.in_registers(unsigned)));
            }
        }
    }
}

struct ToFloats<S>(S, Format);

impl<S: Simd> Kernel for ToFloats<S> {
    type Features = S;
    type Block = u8;
    type Input = [f32; STEP];

    const UNPACKS: bool = true;

    fn features(&self) -> S {
        self.0
    }

    #[inline(always)]
    fn pack(&self, row: &[[f32; STEP]], out: &mut [Self::Input], stride: usize) {
        FloatKernel::<S, F32Block>::new(self.0).pack(row, out, stride);
    }

    #[inline(always)]
    fn accumulate(
        &self,
        strip: [&[u8]; PANELS],
        stream: WeightStream,
        tiles: &mut [RowTile<Self::Input>],
    ) {
        let mut expanded = Buffer::<[F32Block; STEPS_AT_ONCE]>::for_overwrite(PANELS);
        for (steps, bytes) in passes(strip[0], self.1) {
            for (panel, out) in strip.iter().zip(expanded.iter_mut()) {
                self.expand(&panel[bytes.clone()], cast_slice_mut(&mut out[..steps.len()]));
            }
            let strip = std::array::from_fn(|panel| &expanded[panel][..steps.len()]);
            add_pass(&FloatKernel::new(self.0), strip, steps, stream, tiles);
        }
    }
}

impl<S: Simd> ToFloats<S> {
    /// Writes one line of 16 outputs for each depth.
    #[inline(always)]
    fn expand(&self, runs: &[u8], out: &mut [[Line; LANES]]) {
        let Self(simd, format) = *self;
        let depth = runs.len() / LANES / format.type_size * format.block_size;
        let mut rows = [[[0.0; LANES]; RUN / LANES]; LANES];
        for (lane, row) in rows.iter_mut().enumerate() {
            (format.expand)(run_of(runs, lane), &mut row.as_flattened_mut()[..depth]);
        }
        for (index, lines) in out.iter_mut().enumerate() {
            let mut square = [simd.splat(0.0); LANES];
            for lane in 0..LANES {
                square[lane] = simd.load(&rows[lane][index]);
            }
            for (line, vector) in lines.iter_mut().zip(simd.transpose(square)) {
                *line = simd.store(vector);
            }
        }
    }
}
