//! Dot products of unsigned weight levels and signed 8-bit activations, one output a lane.

use bytemuck::Pod;

use super::{Features, Line, Simd};

/// Operands are four bytes a lane. `bits` is the levels' width, always a constant. A sum runs over
/// at most 32 of them, or 16 if they have six bits.
pub trait IntegerDot: Features {
    type Simd: Simd;
    type Vector: Pod;

    /// How many vectors of integer totals a tile holds.
    const TOTALS: usize = Self::Simd::ACCUMULATORS;
    /// With more tiles than this, it pays to unpack the weights once for all.
    const TILES_WITHOUT_UNPACKING: usize = 1;

    fn simd(self) -> Self::Simd;

    /// Whether each even activation and the next must sum to at most 128 in magnitude.
    #[inline(always)]
    fn limits_pairs(_bits: u32) -> bool {
        false
    }

    /// The form in which [`Self::add`] takes levels.
    #[inline(always)]
    fn levels(bytes: Line<u32>) -> Line<u32> {
        bytes
    }

    /// The word to start a sum from, so that it comes out as if `zero` were taken from each level.
    #[inline(always)]
    fn start(activations: &[i32], zero: i32, _bits: u32) -> u32 {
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
pub fn sum(values: &[i32]) -> i32 {
    let mut sum = 0i32;
    for &value in values {
        sum = sum.wrapping_add(value);
    }
    sum
}
