//! Reading and writing the fields of a block.

use std::array::from_fn;

use half::f16;

use super::PART;

/// Values of 1, 2, 4 or 8 bits, from byte `start` on. The first `run` of them take the lowest bits of
/// as many bytes, the next `run` take the bits above, and so on until those bytes are full.
#[derive(Clone, Copy)]
pub struct Field {
    pub start: usize,
    pub bits: usize,
    pub run: usize,
}

impl Field {
    /// Returns the byte that holds a value, and its lowest bit there.
    #[inline(always)]
    pub fn locate(self, index: usize) -> (usize, usize) {
        let (run, runs_in_byte) = (index / self.run, 8 / self.bits);
        let byte = self.start + run / runs_in_byte * self.run + index % self.run;
        (byte, run % runs_in_byte * self.bits)
    }

    #[inline(always)]
    pub fn mask(self) -> u8 {
        u8::MAX >> (8 - self.bits)
    }

    #[inline(always)]
    pub fn get(self, block: &[u8], index: usize) -> u8 {
        let (byte, shift) = self.locate(index);
        block[byte] >> shift & self.mask()
    }

    /// Returns the values of one part.
    #[inline(always)]
    pub fn part(self, block: &[u8], part: usize) -> [u8; PART] {
        if self.run < PART {
            return from_fn(|index| self.get(block, PART * part + index));
        }
        let (first, shift) = self.locate(PART * part);
        bytes::<PART>(block, first).map(|byte| byte >> shift & self.mask())
    }

    /// Stores the lowest bits of each value.
    #[inline(always)]
    pub fn put(self, block: &mut [u8], values: impl IntoIterator<Item = u8>) {
        for (index, value) in values.into_iter().enumerate() {
            let (byte, shift) = self.locate(index);
            block[byte] |= (value & self.mask()) << shift;
        }
    }
}

/// Values whose low bits are in one field, and whose high bits are in another.
#[derive(Clone, Copy)]
pub struct SplitField {
    pub low: Field,
    pub high: Field,
}

impl SplitField {
    #[inline(always)]
    pub fn get(self, block: &[u8], index: usize) -> u8 {
        self.low.get(block, index) | self.high.get(block, index) << self.low.bits
    }

    #[inline(always)]
    pub fn part(self, block: &[u8], part: usize) -> [u8; PART] {
        let (low, high) = (self.low.part(block, part), self.high.part(block, part));
        from_fn(|index| low[index] | high[index] << self.low.bits)
    }

    #[inline(always)]
    pub fn put<const N: usize>(self, block: &mut [u8], values: [u8; N]) {
        self.low.put(block, values);
        self.high.put(block, values.map(|value| value >> self.low.bits));
    }
}

#[inline(always)]
pub fn bytes<const N: usize>(block: &[u8], start: usize) -> [u8; N] {
    *block[start..].first_chunk().expect("a field lies within its block")
}

#[inline(always)]
pub fn short(block: &[u8], start: usize) -> usize {
    u16::from_le_bytes(bytes(block, start)).into()
}

#[inline(always)]
pub fn word(block: &[u8], start: usize) -> u32 {
    u32::from_le_bytes(bytes(block, start))
}

/// Reads an f16. The conversion in software is inlined, and so faster for one value.
#[inline(always)]
pub fn half(block: &[u8], start: usize) -> f32 {
    f16::from_le_bytes(bytes(block, start)).to_f32_const()
}

/// Writes an f16, and returns it as rounded.
pub fn put_half(block: &mut [u8], start: usize, value: f32) -> f32 {
    let half = f16::from_f32(value);
    block[start..start + 2].copy_from_slice(&half.to_le_bytes());
    half.to_f32()
}
