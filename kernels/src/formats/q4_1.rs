//! Q4_1: an f16 scale and offset, and 32 levels of 4 bits.

use super::field::{Field, half, put_half};
use super::quantized::{Part, Quantized};
use super::{Quantize, fit};
use crate::cpu::{Interleaved, Levels, Line, Simd, Tuned};

#[derive(Clone, Copy)]
pub struct Q4_1;

const LEVELS: Field = Field { start: 4, bits: 4, run: 16 };

impl Quantized for Q4_1 {
    const NAME: &str = "q4_1";
    const WEIGHTS: usize = 32;
    const BYTES: usize = 20;
    const QUANTIZE: Option<Quantize> = Some(|values, block| {
        let (scale, offset, levels) = fit::spanning(values, 15);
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

impl Tuned for Q4_1 {
    type Block = Interleaved<2, 4>;
    type Coding = Levels<4, 0, 1, 1>;

    const UNPACKS_CHEAPLY: bool = true;

    #[inline(always)]
    fn levels<S: Simd>(block: &Self::Block, _: S, step: usize, quad: usize) -> Line<u32> {
        block.quad(LEVELS, step, quad)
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
