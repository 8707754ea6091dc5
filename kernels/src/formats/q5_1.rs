//! Q5_1: an f16 scale and offset, and 32 levels of 5 bits, whose fifth bits come first.

use super::field::{Field, SplitField, half, put_half};
use super::quantized::{Part, Quantized};
use super::{Quantize, fit};
use crate::cpu::{Interleaved, Levels, Line, Simd, Tuned};

#[derive(Clone, Copy)]
pub struct Q5_1;

const LEVELS: SplitField = SplitField {
    low: Field { start: 8, bits: 4, run: 16 },
    high: Field { start: 4, bits: 1, run: 1 },
};

impl Quantized for Q5_1 {
    const NAME: &str = "q5_1";
    const WEIGHTS: usize = 32;
    const BYTES: usize = 24;
    const QUANTIZE: Option<Quantize> = Some(|values, block| {
        let (scale, offset, levels) = fit::spanning(values, 31);
        put_half(block, 0, scale);
        put_half(block, 2, offset);
        LEVELS.put(block, levels);
    });

    #[inline(always)]
    fn parts(block: &[u8]) -> impl Fn(usize) -> Part {
        let (scale, offset) = (half(block, 0), half(block, 2));
        move |part| Part::with_offset(LEVELS.part(block, part), scale, offset)
    }
}

impl Tuned for Q5_1 {
    type Block = Interleaved<2, 5>;
    type Coding = Levels<5, 0, 1, 1>;

    #[inline(always)]
    fn levels<S: Simd>(block: &Self::Block, _: S, step: usize, quad: usize) -> Line<u32> {
        block.split_quad(LEVELS, step, quad)
    }

    #[inline(always)]
    fn scale<S: Simd>(block: &Self::Block, simd: S, _: usize, _: usize) -> Line {
        block.half(simd, 0)
    }

    #[inline(always)]
    fn offset<S: Simd>(block: &Self::Block, simd: S, _: usize, _: usize) -> Line {
        block.half(simd, 1)
    }
}
