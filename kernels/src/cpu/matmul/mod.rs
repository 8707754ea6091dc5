//! Weight matrices, packed at load for the products that use them.

mod driver;
mod float;
#[cfg(target_arch = "x86_64")]
mod pairs;

use anyhow::{Result, bail};
use rayon::prelude::*;

pub use self::driver::Patch;
use self::driver::{Sink, Strip, multiply};
use self::float::{Bf16Block, F16Block, F32Block, Widening};
use super::Cpu;
use super::isa::with_simd;
use super::rows::Rows;
use super::simd::LANES;
use super::tile::{PANELS, STRIP};
use crate::weights::decode;
use crate::{WeightType, Weights, type_name};

/// The weights of 16 outputs over some depth, interleaved so that each output is one lane.
pub trait Block: Copy + Send + Sync {
    /// The bytes that it takes from each row.
    const SOURCE_BYTES: usize;

    /// What a row lacks is zero.
    fn pack(rows: [&[u8]; LANES]) -> Self;

    /// Appends one row's bytes again.
    fn unpack(&self, lane: usize, bytes: &mut Vec<u8>);
}

/// The only copy of a weight matrix: embeddings are read back out of it.
pub struct Matrix {
    runs: Vec<Run>,
    outputs: usize,
    depth: usize,
}

/// Neighbouring parts of one type, each padded to whole strips.
struct Run {
    dtype: WeightType,
    blocks: Blocks,
    strips: Vec<Strip>,
}

enum Blocks {
    F32(Vec<F32Block>),
    F16(Vec<F16Block>),
    Bf16(Vec<Bf16Block>),
}

impl Matrix {
    pub(super) fn new(parts: &[Weights]) -> Result<Self> {
        let (mut runs, mut outputs, mut strip_count) = (Vec::new(), 0, 0);
        for parts in parts.chunk_by(|a, b| a.dtype() == b.dtype()) {
            let mut strips = Vec::new();
            for part in parts {
                let end = outputs + part.shape()[0];
                for start in (outputs..end).step_by(STRIP) {
                    strips
                        .push(Strip { index: strip_count, outputs: start..end.min(start + STRIP) });
                    strip_count += 1;
                }
                outputs = end;
            }
            let dtype = parts[0].dtype();
            let blocks = match dtype {
                WeightType::F32 => Blocks::F32(pack(parts)),
                WeightType::F16 => Blocks::F16(pack(parts)),
                WeightType::BF16 => Blocks::Bf16(pack(parts)),
                other => bail!("no kernel takes {} weights", type_name(other)),
            };
            runs.push(Run { dtype, blocks, strips });
        }
        let depth = parts[0].shape()[1];
        Ok(Self { runs, outputs, depth })
    }

    pub(super) fn outputs(&self) -> usize {
        self.outputs
    }

    pub(super) fn depth(&self) -> usize {
        self.depth
    }

    pub(super) fn strip_count(&self) -> usize {
        self.runs.iter().map(|run| run.strips.len()).sum()
    }

    /// One row of a matrix of one part.
    pub(super) fn row(&self, row: usize) -> Result<Vec<f32>> {
        let Run { dtype, blocks, strips } = &self.runs[0];
        let bytes = match blocks {
            Blocks::F32(blocks) => unpack(blocks, strips, row),
            Blocks::F16(blocks) => unpack(blocks, strips, row),
            Blocks::Bf16(blocks) => unpack(blocks, strips, row),
        };
        let mut values = decode(*dtype, &bytes)?;
        values.truncate(self.depth);
        Ok(values)
    }

    /// Hands `x · selfᵀ` to `sink` patch by patch, on the pool's threads.
    pub(super) fn multiply(&self, cpu: &Cpu, x: &Rows, sink: Sink) -> Result<()> {
        assert_eq!(x.width(), self.depth);
        let Cpu { isa, pool } = cpu;
        for Run { blocks, strips, .. } in &self.runs {
            macro_rules! widening {
                ($blocks:ident) => {
                    with_simd!(isa, simd => multiply(Widening::new(simd), $blocks, strips, pool, x, sink))
                };
            }
            match blocks {
                Blocks::F32(blocks) => widening!(blocks),
                Blocks::F16(blocks) => widening!(blocks),
                Blocks::Bf16(blocks) => {
                    #[cfg(target_arch = "x86_64")]
                    if let Some(dot) = isa.pair_dot {
                        multiply(pairs::Pairs(dot), blocks, strips, pool, x, sink);
                        continue;
                    }
                    widening!(blocks)
                }
            }
        }
        Ok(())
    }
}

fn pack<B: Block>(parts: &[Weights]) -> Vec<B> {
    let panel_length = parts[0].row(0).len().div_ceil(B::SOURCE_BYTES);
    let length = |part: &Weights| part.shape()[0].div_ceil(STRIP) * PANELS * panel_length;
    let mut blocks = Vec::with_capacity(parts.iter().map(length).sum());
    for part in parts {
        let (bytes, row_size) = (part.bytes(), part.row(0).len());
        blocks.par_extend((0..length(part)).into_par_iter().map(|index| {
            let first_row = index / panel_length * LANES;
            let offset = index % panel_length * B::SOURCE_BYTES;
            let size = B::SOURCE_BYTES.min(row_size - offset);
            B::pack(std::array::from_fn(|lane| {
                let start = (first_row + lane) * row_size + offset;
                bytes.get(start..start + size).unwrap_or_default()
            }))
        }));
    }
    blocks
}

fn unpack<B: Block>(blocks: &[B], strips: &[Strip], row: usize) -> Vec<u8> {
    let panel_length = blocks.len() / (strips.len() * PANELS);
    let mut bytes = Vec::with_capacity(panel_length * B::SOURCE_BYTES);
    for block in &blocks[row / LANES * panel_length..][..panel_length] {
        block.unpack(row % LANES, &mut bytes);
    }
    bytes
}
