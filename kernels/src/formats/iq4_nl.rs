//! IQ4_NL: an f16 scale, and 32 indices into a table of 16 levels that lie closer together near zero.

use std::array::from_fn;

use super::Quantize;
use super::field::{Field, half, put_half};
use super::fit::{self, NEGLIGIBLE};
use super::quantized::{Part, Quantized, unsigned};
use crate::cpu::{Interleaved, Levels, Line, Simd, Tuned};

#[derive(Clone, Copy)]
pub struct Iq4Nl;

const LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
const INDICES: Field = Field { start: 2, bits: 4, run: 16 };

impl Quantized for Iq4Nl {
    const NAME: &str = "iq4_nl";
    const WEIGHTS: usize = 32;
    const BYTES: usize = 18;
    const TABLE: &[u8] = &unsigned(LEVELS, 0);
    const QUANTIZE: Option<Quantize> = Some(|values, block| {
        let scale = fit_scale(values);
        put_half(block, 0, scale);
        INDICES.put(block, indices(values, scale));
    });

    #[inline(always)]
    fn parts(block: &[u8]) -> impl Fn(usize) -> Part {
        let scale = half(block, 0);
        move |part| Part::looked_up(INDICES.part(block, part), Self::TABLE, scale)
    }
}

impl Tuned for Iq4Nl {
    type Block = Interleaved<1, 4>;
    type Coding = Levels<8, 128>;

    #[inline(always)]
    fn levels<S: Simd>(block: &Self::Block, simd: S, step: usize, quad: usize) -> Line<u32> {
        simd.look_up(UNSIGNED_LEVELS, block.quad(INDICES, step, quad))
    }

    #[inline(always)]
    fn scale<S: Simd>(block: &Self::Block, simd: S, _: usize, _: usize) -> Line {
        block.half(simd, 0)
    }
}

pub(super) const UNSIGNED_LEVELS: [u8; 16] = unsigned(LEVELS, 128);

/// Returns what `of` gives for the level that is nearest each value. A tie goes to the higher.
#[inline(always)]
fn nearest<const N: usize>(values: [f32; N], of: impl Fn(usize) -> f32) -> [f32; N] {
    (0..15).rev().fold([of(15); N], |found, index| {
        let middle = 0.5 * (f32::from(LEVELS[index]) + f32::from(LEVELS[index + 1]));
        from_fn(|lane| if values[lane] < middle { of(index) } else { found[lane] })
    })
}

/// Returns the index of each of 32 weights.
pub(super) fn indices(values: &[f32], scale: f32) -> [u8; 32] {
    let gain = fit::reciprocal_or_zero(scale);
    nearest(from_fn(|index| gain * values[index]), |index| index as f32).map(|index| index as u8)
}

/// Fits the scale of 32 weights. The largest is tried at the highest level, and then near the lowest.
pub(super) fn fit_scale(values: &[f32]) -> f32 {
    let (extreme, lowest) =
        (fit::largest_in_magnitude(values.iter().copied()), f32::from(LEVELS[0]));
    if extreme.abs() < NEGLIGIBLE {
        return 0.0;
    }
    let gains: [f32; 16] = from_fn(|candidate| match candidate {
        0 => (-extreme / lowest).recip(),
        _ => (candidate as f32 - 8.0 + lowest) / extreme,
    });
    let levels: [_; 32] =
        from_fn(|i| nearest(gains.map(|gain| gain * values[i]), |index| LEVELS[index].into()));
    let [cross, squares] = fit::sums::<32, 16, 2>(|i, candidate| {
        let (x, level) = (values[i], levels[i][candidate]);
        [x * x * level * x, x * x * level * level]
    });
    fit::best_scale(cross.into_iter().zip(squares)).1
}
