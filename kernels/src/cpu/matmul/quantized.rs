//! GGML's quantized formats, 16 rows at a time.
//!
//! A packed block holds exactly the bytes of 16 GGML blocks: first each of their f16 fields as one
//! line, then each of their other 4-byte words as one line. The formats keep neighbouring depths in
//! neighbouring bytes, so shifts and masks on whole lines bring out four weights an output.

use bytemuck::{Zeroable, pod_read_unaligned};
use half::f16;

use super::Block;
use crate::cpu::simd::{LANES, Line, Simd, lanes};

/// A quantized format. A weight is `scale · (level - ZERO) + offset`, with an unsigned level of
/// `BITS` bits.
pub trait Format: Block {
    const BITS: u32;
    const ZERO: i32 = 0;
    /// The depth of a block, in steps of 32.
    const STEPS: usize = 1;
    /// The number of scales in a step: one, or one for each half.
    const SCALES: usize = 1;
    const HAS_OFFSET: bool = false;
    /// Whether the levels unpack in an instruction or two.
    const UNPACKS_CHEAPLY: bool = false;

    /// Returns the levels at depths `4 · quad ..` of a step, one in each byte.
    fn levels(&self, step: usize, quad: usize) -> Line<u32>;

    fn scale<S: Simd>(&self, simd: S, step: usize, half: usize) -> Line;

    #[inline(always)]
    fn offset<S: Simd>(&self, _: S, _step: usize) -> Line {
        [0.0; LANES]
    }
}

/// Sixteen GGML blocks, in each of which `HALVES` f16 fields follow the first `BEFORE` of its
/// `WORDS` words.
#[derive(Clone, Copy)]
#[repr(C, align(32))]
pub struct Packed<const HALVES: usize, const WORDS: usize, const BEFORE: usize = 0> {
    halves: [Line<f16>; HALVES],
    words: [Line<u32>; WORDS],
}

impl<const HALVES: usize, const WORDS: usize, const BEFORE: usize> Block
    for Packed<HALVES, WORDS, BEFORE>
{
    const SOURCE_BYTES: usize = 2 * HALVES + 4 * WORDS;

    fn pack<S: Simd>(_: S, rows: [&[u8]; LANES]) -> Self {
        let mut block = Self { halves: Zeroable::zeroed(), words: Zeroable::zeroed() };
        for (lane, row) in rows.iter().enumerate().filter(|(_, row)| !row.is_empty()) {
            for (index, line) in block.halves.iter_mut().enumerate() {
                line[lane] = pod_read_unaligned(&row[4 * BEFORE + 2 * index..][..2]);
            }
            for (index, line) in block.words.iter_mut().enumerate() {
                let start = 4 * index + if index < BEFORE { 0 } else { 2 * HALVES };
                line[lane] = pod_read_unaligned(&row[start..][..4]);
            }
        }
        block
    }

    fn unpack(&self, lane: usize, bytes: &mut Vec<u8>) {
        let word = |line: &Line<u32>| line[lane].to_le_bytes();
        bytes.extend(self.words[..BEFORE].iter().flat_map(word));
        bytes.extend(self.halves.iter().flat_map(|line| line[lane].to_le_bytes()));
        bytes.extend(self.words[BEFORE..].iter().flat_map(word));
    }
}

impl<const HALVES: usize, const WORDS: usize, const BEFORE: usize> Packed<HALVES, WORDS, BEFORE> {
    #[inline(always)]
    fn half<S: Simd>(&self, simd: S, index: usize) -> Line {
        simd.store(simd.load_f16(&self.halves[index]))
    }

    /// Extracts `width` bits from bit `shift` of each byte of a word.
    #[inline(always)]
    fn bits(&self, word: usize, shift: usize, width: u32) -> Line<u32> {
        let mask = 0x0101_0101 * ((1 << width) - 1);
        let line = &self.words[word];
        lanes!(lane => line[lane] >> shift & mask)
    }

    /// The 16 bytes from `first` hold depths 0 to 15 in their low nibbles, and the rest in their
    /// high.
    #[inline(always)]
    fn nibbles(&self, first: usize, quad: usize) -> Line<u32> {
        self.bits(first + quad % 4, quad / 4 * 4, 4)
    }

    /// Word 0 holds each depth's fifth bit, and nibbles follow.
    #[inline(always)]
    fn five_bits(&self, quad: usize) -> Line<u32> {
        let (low, high) = (self.nibbles(1, quad), &self.words[0]);
        // The product copies four bits to four bytes, such that each has another one lowest.
        let spread = lanes!(lane => (high[lane] >> (4 * quad) & 15) * 0x0020_4081);
        lanes!(lane => low[lane] | (spread[lane] & 0x0101_0101) << 4)
    }

    /// Returns a K-quant's 6-bit scale (`field` 0) or minimum (1) for a step, times the block's
    /// own. Steps 0 to 3 have a byte of word `field`. The others have a nibble of word 2 and that
    /// byte's top two bits.
    #[inline(always)]
    fn six_bit_factor<S: Simd>(&self, simd: S, field: usize, step: usize) -> Line {
        let (factor, shift) = (self.half(simd, field), step % 4 * 8);
        let (own, shared) = (&self.words[field], &self.words[2]);
        let levels = if step < 4 {
            lanes!(lane => own[lane] >> shift & 63)
        } else {
            lanes!(lane => shared[lane] >> (shift + 4 * field) & 15 | own[lane] >> (shift + 2) & 48)
        };
        lanes!(lane => factor[lane] * levels[lane] as i32 as f32)
    }
}

pub type Q8_0 = Packed<1, 8>;
pub type Q4_0 = Packed<1, 4>;
pub type Q5_0 = Packed<1, 5>;
pub type Q5_1 = Packed<2, 5>;
pub type Q4K = Packed<2, { 3 + 32 }>;
pub type Q5K = Packed<2, { 3 + 8 + 32 }>;
pub type Q6K = Packed<1, { 32 + 16 + 4 }, { 32 + 16 + 4 }>;

impl Format for Q8_0 {
    const BITS: u32 = 8;
    const ZERO: i32 = 128;
    const UNPACKS_CHEAPLY: bool = true;

    #[inline(always)]
    fn levels(&self, _: usize, quad: usize) -> Line<u32> {
        lanes!(lane => self.words[quad][lane] ^ 0x8080_8080)
    }

    #[inline(always)]
    fn scale<S: Simd>(&self, simd: S, _: usize, _: usize) -> Line {
        self.half(simd, 0)
    }
}

impl Format for Q4_0 {
    const BITS: u32 = 4;
    const ZERO: i32 = 8;
    const UNPACKS_CHEAPLY: bool = true;

    #[inline(always)]
    fn levels(&self, _: usize, quad: usize) -> Line<u32> {
        self.nibbles(0, quad)
    }

    #[inline(always)]
    fn scale<S: Simd>(&self, simd: S, _: usize, _: usize) -> Line {
        self.half(simd, 0)
    }
}

impl Format for Q5_0 {
    const BITS: u32 = 5;
    const ZERO: i32 = 16;

    #[inline(always)]
    fn levels(&self, _: usize, quad: usize) -> Line<u32> {
        self.five_bits(quad)
    }

    #[inline(always)]
    fn scale<S: Simd>(&self, simd: S, _: usize, _: usize) -> Line {
        self.half(simd, 0)
    }
}

impl Format for Q5_1 {
    const BITS: u32 = 5;
    const HAS_OFFSET: bool = true;

    #[inline(always)]
    fn levels(&self, _: usize, quad: usize) -> Line<u32> {
        self.five_bits(quad)
    }

    #[inline(always)]
    fn scale<S: Simd>(&self, simd: S, _: usize, _: usize) -> Line {
        self.half(simd, 0)
    }

    #[inline(always)]
    fn offset<S: Simd>(&self, simd: S, _: usize) -> Line {
        self.half(simd, 1)
    }
}

impl Format for Q4K {
    const BITS: u32 = 4;
    const STEPS: usize = 8;
    const HAS_OFFSET: bool = true;

    #[inline(always)]
    fn levels(&self, step: usize, quad: usize) -> Line<u32> {
        self.bits(3 + step / 2 * 8 + quad, step % 2 * 4, 4)
    }

    #[inline(always)]
    fn scale<S: Simd>(&self, simd: S, step: usize, _: usize) -> Line {
        self.six_bit_factor(simd, 0, step)
    }

    #[inline(always)]
    fn offset<S: Simd>(&self, simd: S, step: usize) -> Line {
        let minimum = self.six_bit_factor(simd, 1, step);
        lanes!(lane => -minimum[lane])
    }
}

impl Format for Q5K {
    const BITS: u32 = 5;
    const STEPS: usize = 8;
    const HAS_OFFSET: bool = true;

    #[inline(always)]
    fn levels(&self, step: usize, quad: usize) -> Line<u32> {
        let low = self.bits(11 + step / 2 * 8 + quad, step % 2 * 4, 4);
        let high = self.bits(3 + quad, step, 1);
        lanes!(lane => low[lane] | high[lane] << 4)
    }

    #[inline(always)]
    fn scale<S: Simd>(&self, simd: S, step: usize, _: usize) -> Line {
        self.six_bit_factor(simd, 0, step)
    }

    #[inline(always)]
    fn offset<S: Simd>(&self, simd: S, step: usize) -> Line {
        let minimum = self.six_bit_factor(simd, 1, step);
        lanes!(lane => -minimum[lane])
    }
}

impl Format for Q6K {
    const BITS: u32 = 6;
    const ZERO: i32 = 32;
    const STEPS: usize = 8;
    const SCALES: usize = 2;

    #[inline(always)]
    fn levels(&self, step: usize, quad: usize) -> Line<u32> {
        let low = self.bits(step / 4 * 16 + step % 2 * 8 + quad, step % 4 / 2 * 4, 4);
        let high = self.bits(32 + step / 4 * 8 + quad, step % 4 * 2, 2);
        lanes!(lane => low[lane] | high[lane] << 4)
    }

    #[inline(always)]
    fn scale<S: Simd>(&self, simd: S, step: usize, half: usize) -> Line {
        let (factor, index) = (self.half(simd, 0), 2 * step + half);
        let (bytes, up) = (&self.words[48 + index / 4], 24 - index % 4 * 8);
        lanes!(lane => factor[lane] * ((bytes[lane] << up) as i32 >> 24) as f32)
    }
}
