//! What the IQ1, IQ2 and IQ3 types share: a block holds indices into a fixed grid of runs of levels.
//!
//! The grids in `grids/` are ggml's (MIT licence). `tests/reference/weight_types.py` takes them from the
//! `gguf` package, as one signed byte for each level.

use super::field::bytes;
use super::quantized::Part;

const ONES: u64 = 0x0101_0101_0101_0101;

/// Each byte is 255 where the index has that bit.
const SPREAD_BITS: [u64; 256] = {
    let (mut spread, mut index) = ([0; 256], 1);
    while index < 256 {
        spread[index] = spread[index >> 1] << 8 | (255 * (index & 1) as u64);
        index += 1;
    }
    spread
};

/// The same for seven bits, and an eighth that makes the number of set bits even.
const EVEN_SIGNS: [u64; 128] = {
    let (mut signs, mut index) = ([0; 128], 0usize);
    while index < 128 {
        signs[index] = SPREAD_BITS[index | (index.count_ones() as usize & 1) << 7];
        index += 1;
    }
    signs
};

/// Eight levels, one in each byte.
#[derive(Clone, Copy)]
pub struct Octet(u64);

impl Octet {
    /// Reads a grid of runs of eight.
    #[inline(always)]
    pub fn at(grid: &[u8], index: usize) -> Self {
        Self(u64::from_le_bytes(bytes(grid, 8 * index)))
    }

    /// Reads a grid of runs of four.
    #[inline(always)]
    pub fn at_two(grid: &[u8], indices: [usize; 2]) -> Self {
        let [low, high] =
            indices.map(|index| u64::from(u32::from_le_bytes(bytes(grid, 4 * index))));
        Self(low | high << 32)
    }

    /// Negates the levels whose byte is 255. None is zero, so nothing carries.
    #[inline(always)]
    fn negated(self, negative: u64) -> Self {
        Self((self.0 ^ negative) + (negative & ONES))
    }

    /// Negates the levels whose bit is set.
    #[inline(always)]
    pub fn signed(self, signs: u8) -> Self {
        self.negated(SPREAD_BITS[usize::from(signs)])
    }

    /// Takes seven signs from the lowest bits. The eighth makes the number of negative levels even.
    #[inline(always)]
    pub fn evenly_signed(self, signs: u32) -> Self {
        self.negated(EVEN_SIGNS[signs as usize & 127])
    }

    /// Moves levels from -1 to 1 by an eighth, and returns them in eighths.
    #[inline(always)]
    pub fn in_eighths(self, moves_down: bool) -> Self {
        let shift = if moves_down { u8::MAX } else { 1 };
        Self(u64::from_le_bytes(self.0.to_le_bytes().map(|level| (level << 3).wrapping_add(shift))))
    }
}

/// Returns a part, given each of its block's 32 octets by number.
#[inline(always)]
pub fn part_of_octets(part: usize, scale: f32, octet: impl Fn(usize) -> Octet) -> Part {
    Part { levels: bytemuck::cast([octet(2 * part).0, octet(2 * part + 1).0]), scale, offset: 0.0 }
}
