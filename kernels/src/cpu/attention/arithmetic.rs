//! What attention's products multiply: 32-bit *words*, each of which is one float or two integers.
//!
//! Words and their totals move as floats in either case, so both share their tiles and transpositions.

use crate::cpu::simd::{Features, Line, Simd};
use crate::cpu::tile::Sums;

pub type Vector<A> = <<A as Arithmetic>::Simd as Simd>::F32;

pub trait Arithmetic: Copy + Sync {
    type Simd: Simd;

    /// The number of values in a word. Two of them come from the same lane of neighbouring lines.
    const PER_WORD: usize;

    fn features(self) -> impl Features;
    fn simd(self) -> Self::Simd;

    /// Adds the product of two words to the total in each lane.
    fn add(self, totals: Vector<Self>, a: Vector<Self>, b: Vector<Self>) -> Vector<Self>;
    fn to_f32(self, totals: &Line) -> Line;

    /// Writes the words of a query, and returns their scale.
    fn pack_query(self, query: &[f32], words: &mut [f32]) -> f32;

    /// Turns lines of softmax weights, of which none is above `peak`, into words in place.
    fn pack_weights(self, weights: &mut Sums, peak: f32);
    fn weight_scale(peak: f32) -> f32;

    /// Takes one line of each key's value, from the first key of a word on. Writes that word for each
    /// line of elements that they hold.
    fn pack_values(self, values: &[Line], out: &mut [Line]);
}

#[derive(Clone, Copy)]
pub struct Floats<S>(pub S);

impl<S: Simd> Arithmetic for Floats<S> {
    type Simd = S;

    const PER_WORD: usize = 1;

    #[inline(always)]
    fn features(self) -> impl Features {
        self.0
    }

    #[inline(always)]
    fn simd(self) -> S {
        self.0
    }

    #[inline(always)]
    fn add(self, totals: S::F32, a: S::F32, b: S::F32) -> S::F32 {
        self.0.mul_add(a, b, totals)
    }

    #[inline(always)]
    fn to_f32(self, totals: &Line) -> Line {
        *totals
    }

    #[inline(always)]
    fn pack_query(self, query: &[f32], words: &mut [f32]) -> f32 {
        words.copy_from_slice(query);
        1.0
    }

    #[inline(always)]
    fn pack_weights(self, _: &mut Sums, _: f32) {}

    #[inline(always)]
    fn weight_scale(_: f32) -> f32 {
        1.0
    }

    #[inline(always)]
    fn pack_values(self, values: &[Line], out: &mut [Line]) {
        out[0] = values[0];
    }
}
