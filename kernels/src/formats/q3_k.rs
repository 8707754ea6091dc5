//! Q3_K: 256 levels from -4 to 3, a scale from -32 to 31 for each 16, and an f16 factor.

use std::array::from_fn;

use super::Quantize;
use super::field::{Field, SplitField, half, put_half};
use super::fit::{self, BLOCK, NEGLIGIBLE, round};
use super::quantized::{PART, Part, Quantized};
use crate::cpu::{Interleaved, Levels, Line, Simd, Tuned, lanes};

#[derive(Clone, Copy)]
pub struct Q3K;

const LEVELS: SplitField = SplitField {
    low: Field { start: 32, bits: 2, run: 32 },
    high: Field { start: 0, bits: 1, run: 32 },
};
const SCALES: SplitField = SplitField {
    low: Field { start: 96, bits: 4, run: 8 },
    high: Field { start: 104, bits: 2, run: 4 },
};
const FACTOR: usize = 108;

impl Quantized for Q3K {
    const NAME: &str = "q3_k";
    const WEIGHTS: usize = BLOCK;
    const BYTES: usize = 110;
    const QUANTIZE: Option<Quantize> = Some(quantize);

    #[inline(always)]
    fn parts(block: &[u8]) -> impl Fn(usize) -> Part {
        let factor = half(block, FACTOR);
        move |part| {
            let scale = factor * (f32::from(SCALES.get(block, part)) - 32.0);
            Part::centred(LEVELS.part(block, part), 4, scale)
        }
    }
}

impl Tuned for Q3K {
    type Block = Interleaved<1, { FACTOR / 4 }, { FACTOR / 4 }>;
    type Coding = Levels<3, 4, 2>;

    #[inline(always)]
    fn levels<S: Simd>(block: &Self::Block, _: S, step: usize, quad: usize) -> Line<u32> {
        block.split_quad(LEVELS, step, quad)
    }

    #[inline(always)]
    fn scale<S: Simd>(block: &Self::Block, simd: S, step: usize, half: usize) -> Line {
        let (factor, part) = (block.half(simd, 0), 2 * step + half);
        let (low, high) = (block.value(SCALES.low, part), block.value(SCALES.high, part));
        lanes!(lane => factor[lane] * ((low[lane] | high[lane] << 4) as i32 - 32) as f32)
    }
}

fn level(value: f32) -> f32 {
    round(value).clamp(-4.0, 3.0)
}

/// Returns a part's scale and levels. Each level in turn moves to where it fits the others best.
fn fit_part(x: &[f32]) -> (f32, [f32; PART]) {
    const ROUNDS: usize = 5;
    let extreme = fit::largest_in_magnitude(x.iter().copied());
    if extreme.abs() < NEGLIGIBLE {
        return (0.0, [-4.0; PART]);
    }
    let mut levels: [f32; PART] = from_fn(|i| level(-4.0 / extreme * x[i]));
    let terms = |i: usize, level: f32| [x[i] * x[i] * x[i] * level, x[i] * x[i] * level * level];
    let [[mut cross], [mut squares]] = fit::sums::<PART, 1, 2>(|i, _| terms(i, levels[i]));
    for _ in 0..ROUNDS {
        let before = levels;
        for i in 0..PART {
            let own = terms(i, levels[i]);
            let others = [cross - own[0], squares - own[1]];
            let moved = level(x[i] * others[1] / others[0]);
            let own = terms(i, moved);
            let (new_cross, new_squares) = (others[0] + own[0], others[1] + own[1]);
            let is_better = new_cross * new_cross * squares > cross * cross * new_squares;
            if others[0] > 0.0 && moved != levels[i] && new_squares > 0.0 && is_better {
                (levels[i], cross, squares) = (moved, new_cross, new_squares);
            }
        }
        if levels == before {
            break;
        }
    }
    (if squares > 0.0 { cross / squares } else { 0.0 }, levels)
}

fn quantize(values: &[f32], block: &mut [u8]) {
    let fits: [_; 16] = from_fn(|part| fit_part(&values[PART * part..][..PART]));
    let largest = fit::largest_in_magnitude(fits.map(|(scale, _)| scale));
    let mut steps = [0.0; 16];
    if largest != 0.0 {
        let gain = -32.0 / largest;
        let factor = put_half(block, FACTOR, gain.recip());
        let scales = fits.map(|(scale, _)| round(gain * scale).clamp(-32.0, 31.0));
        SCALES.put(block, scales.map(|scale| (scale + 32.0) as u8));
        steps = scales.map(|scale| factor * scale);
    }
    let levels: [u8; BLOCK] = from_fn(|index| {
        let level = match steps[index / PART] {
            0.0 => fits[index / PART].1[index % PART],
            step => level(values[index] / step),
        };
        (level + 4.0) as u8
    });
    LEVELS.put(block, levels);
}
