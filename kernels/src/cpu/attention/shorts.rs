//! Attention in 16-bit integers, which x86 multiplies twice as fast as floats.
//!
//! A query and a key are each scaled to a length of 2¹⁵, so their dot product fits in 32 bits. That is
//! finer than f16 for all but their smallest elements. A value has 12 bits and a sign, and a span's
//! weights have 13 bits, so a span's sum fits too.

use bytemuck::{Pod, Zeroable, cast};

use super::SPAN;
use super::arithmetic::{Arithmetic, Vector};
use crate::KvType;
use crate::cpu::cache::{Block, Entry};
use crate::cpu::math::{self, ROUNDER};
use crate::cpu::simd::dot::ShortDot;
use crate::cpu::simd::{Features, LANES, Line, Simd, vector};
use crate::cpu::tile::{PANELS, Sums};

const LENGTH: f32 = i16::MAX as f32;
const LARGEST_VALUE: f32 = 4095.0;
const LARGEST_WEIGHT: f32 = 8191.0;
const _: () = assert!(SPAN as f32 * LARGEST_VALUE * LARGEST_WEIGHT < i32::MAX as f32);

/// No scale is smaller, so none has an infinite inverse.
const LEAST_SCALE: f32 = 1e-20;

/// Keeps a NaN, which then reaches each result that the scale is a factor of.
#[inline(always)]
fn scale(largest: f32, level: f32) -> f32 {
    math::larger(largest / level, LEAST_SCALE)
}

#[inline(always)]
fn length(values: &[f32]) -> f32 {
    math::dot(values, values).sqrt()
}

/// Rounds two lines to multiples of `scale`, and puts each lane's two integers in one word.
#[inline(always)]
fn round<S: Simd>(simd: S, [low, high]: &[Line; 2], scale: f32) -> Line {
    let gain = scale.recip();
    let level = |value: f32| value.mul_add(gain, ROUNDER).to_bits();
    vector!(simd, lane => f32::from_bits(level(low[lane]) & 0xffff | level(high[lane]) << 16))
}

/// Thirty-two elements of a key or a value, as multiples of the entry's scale.
///
/// It stands in for f16, whose size it has and whose range it keeps, so all backends refuse alike.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct ShortBlock(Line);

impl Block for ShortBlock {
    const TYPE: KvType = KvType::F16;
    const MAX: f32 = <Line<half::f16>>::MAX;
    const LINES: usize = 2;
    const IS_SCALED: bool = true;

    #[inline(always)]
    fn line<S: Simd>(entry: &[Self], simd: S, line: usize) -> S::F32 {
        entry[line].load(simd, 0)
    }

    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, _: usize) -> S::F32 {
        simd.load(&self.0)
    }

    #[inline(always)]
    fn scale(kind: Entry, values: &[f32]) -> f32 {
        let largest = math::reduce(values, 0.0, f32::abs, math::larger);
        match kind {
            Entry::Key if largest > Self::MAX => f32::NAN,
            Entry::Key => scale(length(values), LENGTH),
            Entry::Value => scale(largest, LARGEST_VALUE),
        }
    }

    #[inline(always)]
    fn store<S: Simd>(&mut self, simd: S, lines: &[Line], scale: f32) {
        self.0 = round(simd, &[lines[0], lines[1]], scale);
    }
}

#[derive(Clone, Copy)]
pub struct Shorts<D>(pub D);

impl<D: ShortDot> Arithmetic for Shorts<D> {
    type Simd = D::Simd;

    const PER_WORD: usize = 2;

    #[inline(always)]
    fn features(self) -> impl Features {
        self.0
    }

    #[inline(always)]
    fn simd(self) -> D::Simd {
        self.0.simd()
    }

    #[inline(always)]
    fn add(self, totals: Vector<Self>, a: Vector<Self>, b: Vector<Self>) -> Vector<Self> {
        let simd = self.simd();
        let (totals, a, b) = (simd.store(totals), simd.store(a), simd.store(b));
        simd.load(&cast(self.0.add_shorts(cast(totals), cast(a), cast(b))))
    }

    #[inline(always)]
    fn to_f32(self, totals: &Line) -> Line {
        vector!(self.simd(), lane => totals[lane].to_bits() as i32 as f32)
    }

    #[inline(always)]
    fn pack_query(self, query: &[f32], words: &mut [f32]) -> f32 {
        let scale = scale(length(query), LENGTH);
        let (pairs, _) = query.as_chunks::<LANES>().0.as_chunks();
        for (words, pair) in words.as_chunks_mut().0.iter_mut().zip(pairs) {
            *words = round(self.simd(), pair, scale);
        }
        scale
    }

    #[inline(always)]
    fn pack_weights(self, weights: &mut Sums, peak: f32) {
        for pair in 0..PANELS / 2 {
            weights[pair] =
                round(self.simd(), &weights.as_chunks().0[pair], Self::weight_scale(peak));
        }
    }

    #[inline(always)]
    fn weight_scale(peak: f32) -> f32 {
        scale(peak, LARGEST_WEIGHT)
    }

    #[inline(always)]
    fn pack_values(self, values: &[Line], out: &mut [Line]) {
        let (simd, [first, second]) =
            (self.simd(), cast::<_, [Line<u32>; 2]>([values[0], values[LANES]]));
        out[0] = vector!(simd, lane => f32::from_bits(first[lane] & 0xffff | second[lane] << 16));
        out[1] = vector!(simd, lane => f32::from_bits(first[lane] >> 16 | second[lane] & !0xffff));
    }
}
