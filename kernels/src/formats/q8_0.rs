//! Q8_0: an f16 scale, and 32 signed bytes.

use super::field::{Field, half, put_half};
use super::quantized::{Part, Quantized};
use super::{Quantize, fit};
use crate::cpu::{Interleaved, Levels, Line, Simd, Tuned, lanes};

#[derive(Clone, Copy)]
pub struct Q8_0;

const LEVELS: Field = Field { start: 2, bits: 8, run: 32 };

impl Quantized for Q8_0 {
    const NAME: &str = "q8_0";
    const WEIGHTS: usize = 32;
    const BYTES: usize = 34;
    const QUANTIZE: Option<Quantize> = Some(|values, block| {
        let scale = fit::largest_in_magnitude(values.iter().copied()).abs() / 127.0;
        let gain = fit::reciprocal_or_zero(scale);
        put_half(block, 0, scale);
        LEVELS.put(block, values.iter().map(|value| (value * gain).round() as i8 as u8));
    });

    #[inline(always)]
    fn parts(block: &[u8]) -> impl Fn(usize) -> Part {
        let scale = half(block, 0);
        move |part| Part::centred(LEVELS.part(block, part), 0, scale)
    }
}

impl Tuned for Q8_0 {
    type Block = Interleaved<1, 8>;
    type Coding = Levels<8, 128>;

    const UNPACKS_CHEAPLY: bool = true;

    #[inline(always)]
    fn levels<S: Simd>(block: &Self::Block, _: S, step: usize, quad: usize) -> Line<u32> {
        let signed = block.quad(LEVELS, step, quad);
        lanes!(lane => signed[lane] ^ 0x8080_8080)
    }

    #[inline(always)]
    fn scale<S: Simd>(block: &Self::Block, simd: S, _: usize, _: usize) -> Line {
        block.half(simd, 0)
    }
}
