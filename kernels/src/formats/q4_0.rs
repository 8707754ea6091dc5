//! Q4_0: an f16 scale, and 32 levels from -8 to 7.

use super::field::{Field, half, put_half};
use super::quantized::{Part, Quantized};
use super::{Quantize, fit};
use crate::cpu::{Interleaved, Levels, Line, Simd, Tuned};

#[derive(Clone, Copy)]
pub struct Q4_0;

const LEVELS: Field = Field { start: 2, bits: 4, run: 16 };

impl Quantized for Q4_0 {
    const NAME: &str = "q4_0";
    const WEIGHTS: usize = 32;
    const BYTES: usize = 18;
    const QUANTIZE: Option<Quantize> = Some(|values, block| {
        let (scale, levels) = fit::centred(values, 8);
        put_half(block, 0, scale);
        LEVELS.put(block, levels);
    });

    #[inline(always)]
    fn parts(block: &[u8]) -> impl Fn(usize) -> Part {
        let scale = half(block, 0);
        move |part| Part::centred(LEVELS.part(block, part), 8, scale)
    }
}

impl Tuned for Q4_0 {
    type Block = Interleaved<1, 4>;
    type Coding = Levels<4, 8>;

    const UNPACKS_CHEAPLY: bool = true;

    #[inline(always)]
    fn levels<S: Simd>(block: &Self::Block, _: S, step: usize, quad: usize) -> Line<u32> {
        block.quad(LEVELS, step, quad)
    }

    #[inline(always)]
    fn scale<S: Simd>(block: &Self::Block, simd: S, _: usize, _: usize) -> Line {
        block.half(simd, 0)
    }
}
