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
    /// level. It takes the sum of the first two activations of each quad, and that of the last two.
    #[inline(always)]
    fn start([first, last]: [i32; 2], zero: i32, _bits: u32) -> u32 {
        first.wrapping_add(last).wrapping_mul(-zero) as u32
    }

    #[inline(always)]
    fn starts_at_zero(zero: i32) -> bool {
        Self::start([1, 1], zero, 8) == 0
    }

    /// Does what [`Self::add`] does to totals of zero.
    #[inline(always)]
    fn multiply(self, levels: Self::Vector, activations: Self::Vector, bits: u32) -> Self::Vector {
        self.add(self.broadcast(0), levels, activations, bits)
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

/// A dot product of two 16-bit integers in each lane, at twice the rate of f32.
#[cfg(target_arch = "x86_64")]
pub trait ShortDot: IntegerDot {
    fn add_shorts(self, totals: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector;
}
