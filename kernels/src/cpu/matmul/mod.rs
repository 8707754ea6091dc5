//! Weight matrices, packed at load for the products that use them.
//!
//! `driver.rs` defines the layout's words (panel, strip, tile, step) and runs the loops.
//! `dispatch!` below gives each weight type its kernel, from `float.rs`, `pairs.rs` or
//! `integer.rs`.

mod driver;
mod float;
mod integer;
#[cfg(target_arch = "x86_64")]
mod pairs;
mod prefetch;
mod quantized;

use anyhow::Result;
use candle_core::quantized::QTensor;
use candle_core::{Device, Tensor};

pub use self::driver::{InputRows, Patch};
use self::driver::{Sink, Strip, multiply};
use self::float::{Bf16Block, F16Block, F32Block, FloatKernel};
use self::integer::IntegerKernel;
use self::quantized::{Q4_0, Q4K, Q5_0, Q5_1, Q5K, Q6K, Q8_0};
use super::Cpu;
use super::arena::ArenaSlice;
use super::isa::{vectorized, with_dot, with_simd};
use super::simd::{LANES, Simd};
use super::tile::STRIP;
use crate::weights::decode;
use crate::{WeightType, Weights};

/// The weights of 16 outputs over some depth, interleaved so that each output is one lane.
pub trait Block: Copy + Send + Sync {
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
    fn multiply(&self, strips: &[Strip], cpu: &Cpu, x: InputRows, sink: Sink) -> Result<()>;

    /// Returns one row in f32, perhaps padded with zeros.
    fn row(&self, row: usize) -> Result<Vec<f32>>;
}

impl Matrix {
    pub(super) fn new(parts: &[Weights], cpu: &Cpu) -> Result<Self> {
        let mut matrix = Self {
            segments: Vec::new(),
            parts: parts.len(),
            outputs: 0,
            depth: parts[0].shape()[1],
        };
        for parts in parts.chunk_by(|a, b| a.dtype() == b.dtype()) {
            let mut strips = Vec::new();
            for part in parts {
                let end = matrix.outputs + part.shape()[0];
                for start in (matrix.outputs..end).step_by(STRIP) {
                    let index = matrix.strip_count() + strips.len();
                    strips.push(Strip { index, outputs: start..end.min(start + STRIP) });
                }
                matrix.outputs = end;
            }
            let segment = match parts[0].dtype() {
                WeightType::F32 => Panels::<F32Block>::pack(parts, cpu)?,
                WeightType::F16 => Panels::<F16Block>::pack(parts, cpu)?,
                WeightType::BF16 => Panels::<Bf16Block>::pack(parts, cpu)?,
                WeightType::Q8_0 => Panels::<Q8_0>::pack(parts, cpu)?,
                WeightType::Q4_0 => Panels::<Q4_0>::pack(parts, cpu)?,
                WeightType::Q5_0 => Panels::<Q5_0>::pack(parts, cpu)?,
                WeightType::Q5_1 => Panels::<Q5_1>::pack(parts, cpu)?,
                WeightType::Q4K => Panels::<Q4K>::pack(parts, cpu)?,
                WeightType::Q5K => Panels::<Q5K>::pack(parts, cpu)?,
                WeightType::Q6K => Panels::<Q6K>::pack(parts, cpu)?,
                _ => Box::new(Weights::stacked(parts, 1)?.to_qtensor(&Device::Cpu)?),
            };
            matrix.segments.push((segment, strips));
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
    pub(super) fn row(&self, row: usize) -> Result<Vec<f32>> {
        self.segments[0].0.row(row)
    }

    /// Hands `x · selfᵀ` to `sink` patch by patch, on the pool's threads.
    pub(super) fn multiply(&self, cpu: &Cpu, x: InputRows, sink: Sink) -> Result<()> {
        assert_eq!(x.width, self.depth);
        // Parts of two types are two products, so the gate already ends before the up projection
        // starts.
        let x = InputRows { gated: x.gated && self.segments.len() == 1, ..x };
        assert!(!x.gated || self.parts == 2);
        self.segments
            .iter()
            .try_for_each(|(segment, strips)| segment.multiply(strips, cpu, x, sink))
    }
}

/// A segment in the tuned kernels' layout. Each part is padded to whole strips.
struct Panels<B> {
    dtype: WeightType,
    panel_length: usize,
    blocks: ArenaSlice<B>,
}

/// A block that knows its fastest kernel on each instruction set.
trait Dispatch: Block + 'static {
    fn multiply(blocks: &[Self], strips: &[Strip], cpu: &Cpu, x: InputRows, sink: Sink);
}

macro_rules! dispatch {
    ($($block:ty),+: |$isa:ident, $run:ident| $choice:expr) => {$(
        impl Dispatch for $block {
            fn multiply(blocks: &[Self], strips: &[Strip], cpu: &Cpu, x: InputRows, sink: Sink) {
                macro_rules! $run {
                    ($kernel:expr) => {
                        multiply($kernel, blocks, strips, &cpu.pool, x, sink)
                    };
                }
                let $isa = cpu.isa;
                $choice
            }
        }
    )+};
}

dispatch!(F32Block, F16Block: |isa, run| with_simd!(isa, simd => run!(FloatKernel::new(simd))));
dispatch!(Bf16Block: |isa, run| {
    #[cfg(target_arch = "x86_64")]
    if let Some(dot) = isa.pair_dot {
        return run!(pairs::Bf16Kernel(dot));
    }
    with_simd!(isa, simd => run!(FloatKernel::new(simd)))
});
dispatch!(Q8_0, Q4_0, Q5_0, Q5_1, Q4K, Q5K, Q6K: |isa, run| {
    with_dot!(isa, dot => run!(IntegerKernel::new(dot)))
});

impl<B: Dispatch> Panels<B> {
    fn pack(parts: &[Weights], cpu: &Cpu) -> Result<Box<dyn Segment>> {
        let row_size = parts[0].row(0).len();
        let panel_length = row_size.div_ceil(B::SOURCE_BYTES);
        // Each entry holds the bytes from a panel's first row on.
        let panels = Vec::from_iter(parts.iter().flat_map(|part| {
            let first_rows = (0..part.shape()[0].next_multiple_of(STRIP)).step_by(LANES);
            first_rows.map(|row| part.bytes().get(row * row_size..).unwrap_or_default())
        }));
        let blocks = cpu.arena.store(panels.len() * panel_length, |index| {
            let (bytes, offset) =
                (panels[index / panel_length], index % panel_length * B::SOURCE_BYTES);
            let size = B::SOURCE_BYTES.min(row_size - offset);
            let rows = std::array::from_fn(|lane| {
                let start = lane * row_size + offset;
                bytes.get(start..start + size).unwrap_or_default()
            });
            vectorized!(cpu.isa, simd => B::pack(simd, rows))
        })?;
        Ok(Box::new(Self { dtype: parts[0].dtype(), panel_length, blocks }))
    }
}

impl<B: Dispatch> Segment for Panels<B> {
    fn multiply(&self, strips: &[Strip], cpu: &Cpu, x: InputRows, sink: Sink) -> Result<()> {
        B::multiply(&self.blocks, strips, cpu, x, sink);
        Ok(())
    }

    fn row(&self, row: usize) -> Result<Vec<f32>> {
        let mut bytes = Vec::with_capacity(self.panel_length * B::SOURCE_BYTES);
        for block in &self.blocks[row / LANES * self.panel_length..][..self.panel_length] {
            block.unpack(row % LANES, &mut bytes);
        }
        decode(self.dtype, &bytes)
    }
}

/// The weight types without a tuned kernel go through candle.
impl Segment for QTensor {
    fn multiply(&self, strips: &[Strip], cpu: &Cpu, x: InputRows, sink: Sink) -> Result<()> {
        /// This bounds the product's memory, since the LM head has many outputs.
        const ROWS_AT_ONCE: usize = 64;
        for first in (0..x.count).step_by(ROWS_AT_ONCE) {
            let count = ROWS_AT_ONCE.min(x.count - first);
            let mut values = vec![0.0; count * x.width];
            values.chunks_mut(x.width).zip(first..).for_each(|(out, row)| (x.write_row)(row, out));
            let inputs = Tensor::from_vec(values, (count, x.width), &Device::Cpu)?;
            let product = inputs.apply_op1_no_bwd(self)?.to_vec2::<f32>()?;
            let hand_over = |Strip { index, outputs }: Strip| {
                let mut sums = vec![[0.0; STRIP]; count];
                for (sums, row) in sums.iter_mut().zip(&product) {
                    let own = &row[outputs.start - strips[0].outputs.start..][..outputs.len()];
                    sums[..own.len()].copy_from_slice(own);
                }
                sink(Patch { strip: index, rows: first..first + count, outputs, sums: &mut sums });
            };
            for part in strips.chunks(if x.gated { strips.len() / 2 } else { strips.len() }) {
                cpu.pool.run(part.len(), |job| hand_over(part[job].clone()));
            }
        }
        Ok(())
    }

    fn row(&self, row: usize) -> Result<Vec<f32>> {
        Ok(self.embedding(&Tensor::new(&[row as u32], &Device::Cpu)?)?.flatten_all()?.to_vec1()?)
    }
}
