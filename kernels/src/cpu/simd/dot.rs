//! Dot products of unsigned weight levels and signed 8-bit activations, one output a lane.

use bytemuck::Pod;

use super::{Features, Line, Simd};

/// An integer dot product of four bytes in each lane. `bits` is the levels' width, and is always a
/// constant. A sum runs over at most 32 levels, or 16 if they have six bits.
pub trait IntegerDot: Features {
    type Simd: Simd;
    type Vector: Pod;

    /// The number of vectors of integer totals that a tile holds.
    const TOTALS: usize = Self::Simd::ACCUMULATORS;
    /// Whether the products leave the CPU's units for shifts and masks idle.
    const UNPACKS_FOR_FREE: bool = false;

    fn simd(self) -> Self::Simd;

    /// Whether each even activation and the next must sum to at most 128 in magnitude.
    #[inline(always)]
    fn limits_pairs(_bits: u32, _zero: i32) -> bool {
        false
    }

    /// Converts levels to the form that [`Self::add`] takes.
    #[inline(always)]
    fn levels(bytes: Line<u32>) -> Line<u32> {
        bytes
    }

    /// Returns the word to start a sum from, so that it comes out as if `zero` were taken from each
    /// level.
    #[inline(always)]
    fn start(activations: &[i8], zero: i32, _bits: u32) -> u32 {
        sum(activations).wrapping_mul(-zero) as u32
    }

    fn load_levels(self, levels: &Line<u32>) -> Self::Vector;
    fn broadcast(self, word: u32) -> Self::Vector;
    fn add(
        self,
        totals: Self::Vector,
        levels: Self::Vector,
        activations: Self::Vector,
        bits: u32,
    ) -> Self::Vector;
    fn to_f32(self, totals: Self::Vector, bits: u32) -> <Self::Simd as Simd>::F32;
}

#[inline(always)]
pub fn sum(values: &[i8]) -> i32 {
    let [first, second] = pair_sums(values);
    first + second
}

/// Returns two sums over all quads: that of their first two values, and that of their last two. It
/// adds eight bytes at a time, where the compiler would pull each out of its vector.
#[inline(always)]
pub fn pair_sums(values: &[i8]) -> [i32; 2] {
    const EVEN_BYTES: u64 = 0x00ff_00ff_00ff_00ff;
    let mut shorts = 0;
    for &eight in values.as_chunks::<8>().0 {
        let unsigned = u64::from_le_bytes(bytemuck::cast(eight)) ^ 0x8080_8080_8080_8080;
        shorts += (unsigned & EVEN_BYTES) + (unsigned >> 8 & EVEN_BYTES);
    }
    let (both, bias) = (shorts + (shorts >> 32), 64 * values.len() as i32);
    [i32::from(both as u16) - bias, i32::from((both >> 16) as u16) - bias]
}
