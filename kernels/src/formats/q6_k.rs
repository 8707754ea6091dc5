//! Q6_K: 256 levels from -32 to 31, a signed byte that scales each 16, and an f16 factor.

use std::array::from_fn;

use super::Quantize;
use super::field::{Field, SplitField, half, put_half};
use super::fit::{self, BLOCK, NEGLIGIBLE, round};
use super::quantized::{PART, Part, Quantized};
use crate::cpu::{Interleaved, Levels, Line, Simd, Tuned, lanes};

#[derive(Clone, Copy)]
pub struct Q6K;

const LEVELS: SplitField = SplitField {
    low: Field { start: 0, bits: 4, run: 64 },
    high: Field { start: 128, bits: 2, run: 32 },
};
const SCALES: Field = Field { start: 192, bits: 8, run: 16 };
const FACTOR: usize = 208;

impl Quantized for Q6K {
    const NAME: &str = "q6_k";
    const WEIGHTS: usize = BLOCK;
    const BYTES: usize = 210;
    const QUANTIZE: Option<Quantize> = Some(quantize);

    #[inline(always)]
    fn parts(block: &[u8]) -> impl Fn(usize) -> Part {
        let factor = half(block, FACTOR);
        move |part| {
            let scale = factor * f32::from(SCALES.get(block, part) as i8);
            Part::centred(LEVELS.part(block, part), 32, scale)
        }
    }
}

impl Tuned for Q6K {
    type Block = Interleaved<1, { FACTOR / 4 }, { FACTOR / 4 }>;
    type Coding = Levels<6, 32, 2>;

    #[inline(always)]
    fn levels<S: Simd>(block: &Self::Block, _: S, step: usize, quad: usize) -> Line<u32> {
        block.split_quad(LEVELS, step, quad)
    }

    #[inline(always)]
    fn scale<S: Simd>(block: &Self::Block, simd: S, step: usize, half: usize) -> Line {
        let (factor, scales) = (block.half(simd, 0), block.value(SCALES, 2 * step + half));
        lanes!(lane => factor[lane] * ((scales[lane] << 24) as i32 >> 24) as f32)
    }
}

fn level(value: f32) -> f32 {
    round(value).clamp(-32.0, 31.0)
}

/// Returns each part's best gain from a weight to its level, and the scale that fits those levels.
fn fit_parts(values: &[f32]) -> [Option<(f32, f32)>; 16] {
    const TENTHS: [i8; 19] = [0, -9, -8, -7, -6, -5, -4, -3, -2, -1, 1, 2, 3, 4, 5, 6, 7, 8, 9];
    let x = fit::side_by_side::<PART, 16>(values);
    let extreme: [f32; 16] = from_fn(|g| fit::largest_in_magnitude(x.map(|x| x[g])));
    let gains = TENTHS.map(|tenths| extreme.map(|own| -(32.0 + 0.1 * f32::from(tenths)) / own));
    let sums = gains.map(|gain| {
        fit::sums::<PART, 16, 2>(|i, g| {
            let (weight, level) = (x[i][g] * x[i][g], level(gain[g] * x[i][g]));
            [weight * x[i][g] * level, weight * level * level]
        })
    });
    from_fn(|g| {
        let (best, scale) =
            fit::best_scale(sums.iter().map(|[cross, squares]| (cross[g], squares[g])));
        (extreme[g].abs() >= NEGLIGIBLE).then_some((gains[best][g], scale))
    })
}

fn quantize(values: &[f32], block: &mut [u8]) {
    let fits = fit_parts(values);
    let scales = fits.map(|fit| fit.map_or(0.0, |(_, scale)| scale));
    let largest = fit::largest_in_magnitude(scales);
    if largest.abs() < NEGLIGIBLE {
        return;
    }
    let gain = -128.0 / largest;
    let factor = put_half(block, FACTOR, gain.recip());
    let scales = scales.map(|scale| round(gain * scale) as i8);
    SCALES.put(block, scales.map(|scale| scale as u8));
    let levels: [u8; BLOCK] = from_fn(|index| {
        let level = match factor * f32::from(scales[index / PART]) {
            0.0 => fits[index / PART].map_or(-32.0, |(gain, _)| level(gain * values[index])),
            step => level(values[index] / step),
        };
        (level + 32.0) as u8
    });
    LEVELS.put(block, levels);
}
