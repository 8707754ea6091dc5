//! Q2_K: a scale and a minimum of 4 bits for each 16 weights, 256 levels of 2 bits, and two f16 factors.

use super::Quantize;
use super::field::{Field, half, put_half};
use super::fit::{self, BLOCK, SearchWithMinimum, WithMinimum};
use super::quantized::{PART, Part, Quantized};
use crate::cpu::{Interleaved, Levels, Line, Simd, Tuned, lanes};

#[derive(Clone, Copy)]
pub struct Q2K;

/// Sixteen scales, and then sixteen minimums.
const SCALES: Field = Field { start: 0, bits: 4, run: 16 };
const LEVELS: Field = Field { start: 16, bits: 2, run: 32 };
const FACTORS: usize = 80;

impl Quantized for Q2K {
    const NAME: &str = "q2_k";
    const WEIGHTS: usize = BLOCK;
    const BYTES: usize = 84;
    const QUANTIZE: Option<Quantize> = Some(|values, block| {
        let search =
            SearchWithMinimum { top: 3.0, first_offset: -0.5, candidates: 16, top_factor: 15.0 };
        let x = fit::side_by_side::<PART, 16>(values);
        let WithMinimum { of_block, of_groups, levels } =
            search.quantize(&x, &x.map(|x| x.map(f32::abs)), f32::abs);
        SCALES.put(block, of_groups.into_iter().flatten());
        LEVELS.put(block, levels);
        put_half(block, FACTORS, of_block[0]);
        put_half(block, FACTORS + 2, of_block[1]);
    });

    #[inline(always)]
    fn parts(block: &[u8]) -> impl Fn(usize) -> Part {
        let (scale, offset) = (half(block, FACTORS), -half(block, FACTORS + 2));
        move |part| {
            let own = |index| f32::from(SCALES.get(block, index));
            Part::with_offset(LEVELS.part(block, part), scale * own(part), offset * own(16 + part))
        }
    }
}

/// A level times its scale fits a byte, so a whole step can have one scale in floats.
impl Tuned for Q2K {
    type Block = Interleaved<2, { FACTORS / 4 }, { FACTORS / 4 }>;
    type Coding = Levels<8, 0, 1, 2>;

    #[inline(always)]
    fn levels<S: Simd>(block: &Self::Block, _: S, step: usize, quad: usize) -> Line<u32> {
        let (levels, scales) =
            (block.quad(LEVELS, step, quad), block.value(SCALES, 2 * step + quad / 4));
        lanes!(lane => levels[lane].wrapping_mul(scales[lane]))
    }

    #[inline(always)]
    fn scale<S: Simd>(block: &Self::Block, simd: S, _: usize, _: usize) -> Line {
        block.half(simd, 0)
    }

    #[inline(always)]
    fn offset<S: Simd>(block: &Self::Block, simd: S, step: usize, half: usize) -> Line {
        let (factor, minimums) = (block.half(simd, 1), block.value(SCALES, 16 + 2 * step + half));
        lanes!(lane => -factor[lane] * minimums[lane] as i32 as f32)
    }
}
