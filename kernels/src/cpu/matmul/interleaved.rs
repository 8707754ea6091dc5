//! Quantized blocks, 16 rows at a time, in the form that the integer kernels read directly.
//!
//! An interleaved block holds exactly the bytes of 16 blocks: first each of their short fields as one
//! line, then each of their 4-byte words as one line. The types keep neighbouring depths in
//! neighbouring bytes, so shifts and masks on whole lines bring out four weights an output.

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};
use half::f16;

use super::Block;
use super::driver::STEP;
use crate::cpu::simd::{LANES, Line, Simd, lanes};
use crate::formats::{Field, Quantized, SplitField};

/// What the integer kernel must know of a type. A weight is `scale · (level - ZERO) + offset`, with an
/// unsigned level of `BITS` bits.
pub trait Coding: Sync {
    const BITS: u32;
    const ZERO: i32;
    /// The number of scales in a step of 32 weights: one, or one for each half.
    const SCALES: usize;
    /// The number of offsets in a step, from none to two.
    const OFFSETS: usize;
}

/// Types with the same coding share the code of their inner loops.
pub struct Levels<
    const BITS: u32,
    const ZERO: i32,
    const SCALES: usize = 1,
    const OFFSETS: usize = 0,
>;

impl<const BITS: u32, const ZERO: i32, const SCALES: usize, const OFFSETS: usize> Coding
    for Levels<BITS, ZERO, SCALES, OFFSETS>
{
    const BITS: u32 = BITS;
    const ZERO: i32 = ZERO;
    const SCALES: usize = SCALES;
    const OFFSETS: usize = OFFSETS;
}

/// A type whose blocks are unpacked for 16 outputs at once. A `step` counts from its block's start.
pub trait Tuned: Quantized {
    type Block: Block;
    type Coding: Coding;

    /// The depth of a block, in steps.
    const STEPS: usize = Self::WEIGHTS / STEP;
    /// Whether the levels unpack in an instruction or two.
    const UNPACKS_CHEAPLY: bool = false;

    /// Returns the levels at depths `4 · quad ..` of a step, one in each byte.
    fn levels<S: Simd>(block: &Self::Block, simd: S, step: usize, quad: usize) -> Line<u32>;

    fn scale<S: Simd>(block: &Self::Block, simd: S, step: usize, half: usize) -> Line;

    #[inline(always)]
    fn offset<S: Simd>(_: &Self::Block, _: S, _step: usize, _half: usize) -> Line {
        [0.0; LANES]
    }
}

/// Sixteen blocks, in each of which `HEADS` short fields follow the first `BEFORE` of its `WORDS` words.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub struct Interleaved<const HEADS: usize, const WORDS: usize, const BEFORE: usize = 0, H = f16> {
    pub heads: [Line<H>; HEADS],
    words: [Line<u32>; WORDS],
}

impl<const HEADS: usize, const WORDS: usize, const BEFORE: usize, H: Pod + Send + Sync> Block
    for Interleaved<HEADS, WORDS, BEFORE, H>
{
    const SOURCE_BYTES: usize = Self::HEAD_BYTES + 4 * WORDS;

    fn pack<S: Simd>(_: S, rows: [&[u8]; LANES]) -> Self {
        let mut block = Self { heads: Zeroable::zeroed(), words: Zeroable::zeroed() };
        for (lane, row) in rows.iter().enumerate().filter(|(_, row)| !row.is_empty()) {
            let heads = row[4 * BEFORE..].chunks_exact(size_of::<H>());
            for (line, head) in block.heads.iter_mut().zip(heads) {
                line[lane] = pod_read_unaligned(head);
            }
            for (index, line) in block.words.iter_mut().enumerate() {
                let start = 4 * index + if index < BEFORE { 0 } else { Self::HEAD_BYTES };
                line[lane] = pod_read_unaligned(&row[start..][..4]);
            }
        }
        block
    }

    fn unpack(&self, lane: usize, bytes: &mut Vec<u8>) {
        let word = |line: &Line<u32>| line[lane].to_le_bytes();
        bytes.extend(self.words[..BEFORE].iter().flat_map(word));
        bytes.extend(self.heads.iter().flat_map(|line| bytes_of(&line[lane])));
        bytes.extend(self.words[BEFORE..].iter().flat_map(word));
    }
}

impl<const HEADS: usize, const WORDS: usize, const BEFORE: usize>
    Interleaved<HEADS, WORDS, BEFORE>
{
    #[inline(always)]
    pub fn half<S: Simd>(&self, simd: S, index: usize) -> Line {
        simd.store(simd.load_f16(&self.heads[index]))
    }
}

impl<const HEADS: usize, const WORDS: usize, const BEFORE: usize, H>
    Interleaved<HEADS, WORDS, BEFORE, H>
{
    const HEAD_BYTES: usize = HEADS * size_of::<H>();

    /// Returns the place among the words of one of a block's bytes. The short fields come first or last.
    #[inline(always)]
    fn place(byte: usize) -> usize {
        if BEFORE == WORDS { byte } else { byte - Self::HEAD_BYTES }
    }

    /// Returns the word that holds a byte.
    #[inline(always)]
    pub fn word(&self, byte: usize) -> &Line<u32> {
        &self.words[Self::place(byte) / 4]
    }

    #[inline(always)]
    fn bits(&self, field: Field, index: usize, mask: u32) -> Line<u32> {
        let (byte, shift) = field.locate(index);
        let (word, shift) = (self.word(byte), Self::place(byte) % 4 * 8 + shift);
        lanes!(lane => word[lane] >> shift & mask)
    }

    #[inline(always)]
    pub fn value(&self, field: Field, index: usize) -> Line<u32> {
        self.bits(field, index, field.mask().into())
    }

    /// Returns the four values at depths `4 · quad ..` of a step, one in each byte.
    #[inline(always)]
    pub fn quad(&self, field: Field, step: usize, quad: usize) -> Line<u32> {
        let index = STEP * step + 4 * quad;
        if field.run == 1 && field.bits == 1 {
            // The product copies four bits to four bytes, such that each has another one lowest.
            let bits = self.bits(field, index, 15);
            return lanes!(lane => (bits[lane] * 0x0020_4081) & 0x0101_0101);
        }
        self.bits(field, index, 0x0101_0101 * u32::from(field.mask()))
    }

    #[inline(always)]
    pub fn split_quad(&self, field: SplitField, step: usize, quad: usize) -> Line<u32> {
        let (low, high) = (self.quad(field.low, step, quad), self.quad(field.high, step, quad));
        lanes!(lane => low[lane] | high[lane] << field.low.bits)
    }
}
