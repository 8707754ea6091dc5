//! Weight matrices, packed at load for the products that use them.
//!
//! `driver.rs` defines the layout's words (panel, strip, tile, step) and runs the loops.
//! `segment` gives each weight type its kernel, from `float.rs`, `pairs.rs`, `integer.rs` or
//! `runs.rs`. The last two share the rounding in `activations.rs` and the inner loop in `steps.rs`.

mod activations;
mod driver;
mod float;
mod integer;
mod interleaved;
#[cfg(target_arch = "x86_64")]
mod pairs;
mod prefetch;
mod reordered;
mod runs;
mod steps;

use anyhow::Result;

pub use self::driver::{InputRows, Patch, SharedRow};
use self::driver::{Sink, Strip, multiply};
use self::float::{Bf16Block, F16Block, F32Block, FloatBlock, FloatKernel};
use self::integer::IntegerKernel;
pub use self::interleaved::{Interleaved, Levels, Tuned};
use self::reordered::Reordered;
use self::runs::Runs;
use super::Cpu;
use super::arena::ArenaSlice;
use super::isa::{vectorized, with_dot, with_simd};
use super::simd::{LANES, Simd};
use super::tile::STRIP;
use crate::{WeightType, Weights, formats};

/// The weights of 16 outputs over some depth, interleaved so that each output is one lane.
pub trait Block: Copy + Send + Sync + 'static {
    /// The number of bytes that a block takes from each row.
    const SOURCE_BYTES: usize;

    /// Interleaves 16 rows. A row that is too short is padded with zeros.
    fn pack<S: Simd>(simd: S, rows: [&[u8]; LANES]) -> Self;

    /// Appends the original bytes of one row.
    fn unpack(&self, lane: usize, bytes: &mut Vec<u8>);
}

/// A packed weight matrix. It is the only copy, so embeddings are unpacked from it.
pub struct Matrix {
    segments: Vec<(Box<dyn Segment>, Vec<Strip>)>,
    parts: usize,
    outputs: usize,
    depth: usize,
}

/// Neighbouring parts of a matrix that have one weight type, and so are one product.
trait Segment: Send + Sync {
    fn multiply(&self, strips: &[Strip], cpu: &Cpu, x: InputRows, sink: Sink);

    /// Returns one row in f32, perhaps padded with zeros.
    fn row(&self, row: usize) -> Vec<f32>;
}

/// The product of one weight type, which picks its kernel for the instruction set.
type Multiply<S> = fn(&S, &[Strip], &Cpu, InputRows, Sink);

type Pack = fn(&[Weights], &Cpu) -> Result<Box<dyn Segment>>;

/// Returns what packs a type for a product in integers, if it has one.
fn in_integers(dtype: WeightType) -> Option<Pack> {
    Some(match dtype {
        WeightType::Q8_0 => integers::<formats::Q8_0>,
        WeightType::Q4_0 => integers::<formats::Q4_0>,
        WeightType::Q4_1 => integers::<formats::Q4_1>,
        WeightType::Q5_0 => integers::<formats::Q5_0>,
        WeightType::Q5_1 => integers::<formats::Q5_1>,
        WeightType::Q2K => integers::<formats::Q2K>,
        WeightType::Q3K => integers::<formats::Q3K>,
        WeightType::Q4K => integers::<formats::Q4K>,
        WeightType::Q5K => integers::<formats::Q5K>,
        WeightType::Q6K => integers::<formats::Q6K>,
        WeightType::Iq4Nl => integers::<formats::Iq4Nl>,
        WeightType::Iq4Xs => integers::<formats::Iq4Xs>,
        WeightType::Mxfp4 => integers::<formats::Mxfp4>,
        WeightType::Iq1S => Runs::for_integers::<formats::Iq1S, Levels<5, 16>>,
        WeightType::Iq1M => Runs::for_integers::<formats::Iq1M, Levels<5, 16, 2>>,
        WeightType::Iq2Xxs => Runs::for_integers::<formats::Iq2Xxs, Levels<7, 64>>,
        WeightType::Iq2Xs => Runs::for_integers::<formats::Iq2Xs, Levels<7, 64, 2>>,
        WeightType::Iq2S => Runs::for_integers::<formats::Iq2S, Levels<7, 64, 2>>,
        WeightType::Iq3Xxs => Runs::for_integers::<formats::Iq3Xxs, Levels<7, 64>>,
        WeightType::Iq3S => Runs::for_integers::<formats::Iq3S, Levels<5, 16>>,
        _ => return None,
    })
}

pub fn multiplies_in_integers(dtype: WeightType) -> bool {
    in_integers(dtype).is_some()
}

fn segment(parts: &[Weights], cpu: &Cpu) -> Result<Box<dyn Segment>> {
    let pack = match parts[0].dtype() {
        WeightType::F32 => floats::<F32Block>,
        WeightType::F16 => floats::<F16Block>,
        WeightType::BF16 => bfloats,
        other => in_integers(other).unwrap_or(Runs::for_floats),
    };
    Ok(match (pack(parts, cpu)?, parts[0].column_order(0)) {
        (segment, Some(order)) => Box::new(Reordered(segment, order.clone())),
        (segment, None) => segment,
    })
}

impl Matrix {
    pub(super) fn new(parts: &[Weights], cpu: &Cpu) -> Result<Self> {
        let mut matrix = Self {
            segments: Vec::new(),
            parts: parts.len(),
            outputs: 0,
            depth: parts[0].shape()[1],
        };
        for parts in parts.chunk_by(Weights::is_stored_like) {
            let mut strips = Vec::new();
            for part in parts {
                let end = matrix.outputs + part.shape()[0];
                for start in (matrix.outputs..end).step_by(STRIP) {
                    let index = matrix.strip_count() + strips.len();
                    strips.push(Strip { index, outputs: start..end.min(start + STRIP) });
                }
                matrix.outputs = end;
            }
            matrix.segments.push((segment(parts, cpu)?, strips));
        }
        Ok(matrix)
    }

    pub(super) fn outputs(&self) -> usize {
        self.outputs
    }

    pub(super) fn depth(&self) -> usize {
        self.depth
    }

    pub(super) fn strip_count(&self) -> usize {
        self.segments.iter().map(|(_, strips)| strips.len()).sum()
    }

    /// Returns one row of a matrix of one part, perhaps padded with zeros.
    pub(super) fn row(&self, row: usize) -> Vec<f32> {
        self.segments[0].0.row(row)
    }

    /// Hands `x · selfᵀ` to `sink` patch by patch, on the pool's threads.
    pub(super) fn multiply(&self, cpu: &Cpu, x: InputRows, sink: Sink) {
        assert_eq!(x.width, self.depth);
        // Parts of two types are two products, so the gate already ends before the up projection
        // starts. Each packs the rows in its own way.
        let x = if self.segments.len() == 1 {
            x
        } else {
            InputRows::new(x.count, x.width, x.write_row)
        };
        assert!(!x.gated || self.parts == 2);
        for (segment, strips) in &self.segments {
            segment.multiply(strips, cpu, x, sink);
        }
    }
}

fn floats<B: FloatBlock>(parts: &[Weights], cpu: &Cpu) -> Result<Box<dyn Segment>> {
    Panels::<B>::pack(parts, cpu, |own, strips, cpu, x, sink| {
        with_simd!(cpu.isa, simd => {
            multiply(FloatKernel::new(simd), &own.blocks, strips, &cpu.pool, x, sink)
        })
    })
}

fn bfloats(parts: &[Weights], cpu: &Cpu) -> Result<Box<dyn Segment>> {
    #[cfg(target_arch = "x86_64")]
    if cpu.isa.pair_dot.is_some() {
        return Panels::pack(parts, cpu, |own, strips, cpu, x, sink| {
            let dot = cpu.isa.pair_dot.expect("a matrix stays with the backend that packed it");
            multiply(pairs::Bf16Kernel(dot), &own.blocks, strips, &cpu.pool, x, sink);
        });
    }
    floats::<Bf16Block>(parts, cpu)
}

fn integers<T: Tuned>(parts: &[Weights], cpu: &Cpu) -> Result<Box<dyn Segment>> {
    Panels::<T::Block>::pack(parts, cpu, |own, strips, cpu, x, sink| {
        with_dot!(cpu.isa, dot => {
            multiply(IntegerKernel::<_, T>::new(dot), &own.blocks, strips, &cpu.pool, x, sink)
        })
    })
}

/// Returns the bytes from each panel's first row on. Each part is padded to whole strips.
fn panel_starts(parts: &[Weights]) -> Vec<&[u8]> {
    Vec::from_iter(parts.iter().flat_map(|part| {
        let first_rows = (0..part.shape()[0].next_multiple_of(STRIP)).step_by(LANES);
        first_rows.map(|row| part.bytes().get(row * part.row_size()..).unwrap_or_default())
    }))
}

/// A segment whose blocks are interleaved.
struct Panels<B> {
    dtype: WeightType,
    panel_length: usize,
    blocks: ArenaSlice<B>,
    multiply: Multiply<Self>,
}

impl<B: Block> Panels<B> {
    fn pack(parts: &[Weights], cpu: &Cpu, multiply: Multiply<Self>) -> Result<Box<dyn Segment>> {
        let (row_size, starts) = (parts[0].row_size(), panel_starts(parts));
        let panel_length = row_size.div_ceil(B::SOURCE_BYTES);
        let blocks = cpu.arena.store(starts.len() * panel_length, |index| {
            let (bytes, offset) =
                (starts[index / panel_length], index % panel_length * B::SOURCE_BYTES);
            let size = B::SOURCE_BYTES.min(row_size - offset);
            let rows = std::array::from_fn(|lane| {
                let start = lane * row_size + offset;
                bytes.get(start..start + size).unwrap_or_default()
            });
            vectorized!(cpu.isa, simd => B::pack(simd, rows))
        })?;
        Ok(Box::new(Self { dtype: parts[0].dtype(), panel_length, blocks, multiply }))
    }
}

impl<B: Block> Segment for Panels<B> {
    fn multiply(&self, strips: &[Strip], cpu: &Cpu, x: InputRows, sink: Sink) {
        (self.multiply)(self, strips, cpu, x, sink);
    }

    fn row(&self, row: usize) -> Vec<f32> {
        let mut bytes = Vec::with_capacity(self.panel_length * B::SOURCE_BYTES);
        for block in &self.blocks[row / LANES * self.panel_length..][..self.panel_length] {
            block.unpack(row % LANES, &mut bytes);
        }
        self.dtype.expand(&bytes)
    }
}
