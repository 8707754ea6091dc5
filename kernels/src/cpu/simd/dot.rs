//! Dot products of unsigned weight levels and signed 8-bit activations, one output a lane.

use bytemuck::{Pod, cast};

use super::{Features, Line, Simd};

pub trait IntegerDot: Copy + Sync {
    type Features: Features;
    type Simd: Simd;
    type Vector: Copy;
    /// Four neighbouring levels of each of 16 outputs, as `PARTS` lines.
    type Levels: Pod + Sync;
    /// Four neighbouring activations, as `PARTS` words.
    type Quad: Pod + Send + Sync;

    const PARTS: usize = size_of::<Self::Quad>() / 4;
    /// The widest levels of which 32 sum without overflow.
    const MAX_BITS: u32 = 8;

    fn features(self) -> Self::Features;
    fn simd(self) -> Self::Simd;

    /// From one level a byte.
    fn levels(bytes: Line<u32>) -> Self::Levels;
    fn quads(activations: &[i32; 32]) -> [Self::Quad; 8];

    /// The word from which the sum over `activations` comes out as if `zero` were taken from each level.
    #[inline(always)]
    fn start(activations: &[i32], zero: i32) -> u32 {
        sum(activations).wrapping_mul(-zero) as u32
    }

    #[inline(always)]
    fn word(quad: Self::Quad, part: usize) -> u32 {
        bytemuck::cast_slice(&[quad])[part]
    }

    fn load(self, levels: Self::Levels, part: usize) -> Self::Vector;
    fn splat(self, word: u32) -> Self::Vector;
    fn add(
        self,
        totals: Self::Vector,
        levels: Self::Vector,
        activations: Self::Vector,
    ) -> Self::Vector;
    fn to_f32(self, totals: Self::Vector) -> <Self::Simd as Simd>::F32;
}

#[inline(always)]
pub fn sum(values: &[i32]) -> i32 {
    let mut sum = 0i32;
    for &value in values {
        sum = sum.wrapping_add(value);
    }
    sum
}

/// One activation a byte.
#[inline(always)]
pub fn byte_quads(activations: &[i32; 32]) -> [u32; 8] {
    let mut bytes = [0; 32];
    for (byte, &activation) in bytes.iter_mut().zip(activations) {
        *byte = activation as i8;
    }
    cast(bytes)
}
