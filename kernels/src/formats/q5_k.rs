//! Q5_K: scales as in Q4_K, and 256 levels of 5 bits, whose fifth bits come first.

use super::Quantize;
use super::field::{Field, SplitField};
use super::fit::{BLOCK, SearchWithMinimum};
use super::q4_k::{factors, put_scales, with_scales};
use super::quantized::{Part, Quantized};
use crate::cpu::{Interleaved, Levels, Line, Simd, Tuned};

#[derive(Clone, Copy)]
pub struct Q5K;

const LEVELS: SplitField = SplitField {
    low: Field { start: 48, bits: 4, run: 32 },
    high: Field { start: 16, bits: 1, run: 32 },
};

impl Quantized for Q5K {
    const NAME: &str = "q5_k";
    const WEIGHTS: usize = BLOCK;
    const BYTES: usize = 176;
    const QUANTIZE: Option<Quantize> = Some(|values, block| {
        let search =
            SearchWithMinimum { top: 31.0, first_offset: -0.5, candidates: 16, top_factor: 63.0 };
        let levels = put_scales(search, values, block);
        LEVELS.put(block, levels);
    });

    #[inline(always)]
    fn parts(block: &[u8]) -> impl Fn(usize) -> Part {
        with_scales(block, move |part| LEVELS.part(block, part))
    }
}

impl Tuned for Q5K {
    type Block = Interleaved<2, { 3 + 8 + 32 }>;
    type Coding = Levels<5, 0, 1, 1>;

    #[inline(always)]
    fn levels<S: Simd>(block: &Self::Block, _: S, step: usize, quad: usize) -> Line<u32> {
        block.split_quad(LEVELS, step, quad)
    }

    #[inline(always)]
    fn scale<S: Simd>(block: &Self::Block, simd: S, step: usize, _: usize) -> Line {
        factors(block, simd, 0, step)
    }

    #[inline(always)]
    fn offset<S: Simd>(block: &Self::Block, simd: S, step: usize, _: usize) -> Line {
        factors(block, simd, 1, step)
    }
}
