//! Q5_0: an f16 scale, and 32 levels from -16 to 15, whose fifth bits come first.

use super::field::{Field, SplitField, half, put_half};
use super::quantized::{Part, Quantized};
use super::{Quantize, fit};
use crate::cpu::{Interleaved, Levels, Line, Simd, Tuned};

#[derive(Clone, Copy)]
pub struct Q5_0;

const LEVELS: SplitField = SplitField {
    low: Field { start: 6, bits: 4, run: 16 },
    high: Field { start: 2, bits: 1, run: 1 },
};

impl Quantized for Q5_0 {
    const NAME: &str = "q5_0";
    const WEIGHTS: usize = 32;
    const BYTES: usize = 22;
    const QUANTIZE: Option<Quantize> = Some(|values, block| {
        let (scale, levels) = fit::centred(values, 16);
        put_half(block, 0, scale);
        LEVELS.put(block, levels);
    });

    #[inline(always)]
    fn parts(block: &[u8]) -> impl Fn(usize) -> Part {
        let scale = half(block, 0);
        move |part| Part::centred(LEVELS.part(block, part), 16, scale)
    }
}

impl Tuned for Q5_0 {
    type Block = Interleaved<1, 5>;
    type Coding = Levels<5, 16>;

    #[inline(always)]
    fn levels<S: Simd>(block: &Self::Block, _: S, step: usize, quad: usize) -> Line<u32> {
        block.split_quad(LEVELS, step, quad)
    }

    #[inline(always)]
    fn scale<S: Simd>(block: &Self::Block, simd: S, _: usize, _: usize) -> Line {
        block.half(simd, 0)
    }
}
