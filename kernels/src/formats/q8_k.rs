//! Q8_K: an f32 scale, 256 signed bytes, and sums of them. It is meant for activations, so it is rare.

use super::field::{Field, word};
use super::quantized::{Part, Quantized};

#[derive(Clone, Copy)]
pub struct Q8K;

const LEVELS: Field = Field { start: 4, bits: 8, run: 256 };

impl Quantized for Q8K {
    const NAME: &str = "q8_k";
    const WEIGHTS: usize = 256;
    const BYTES: usize = 292;

    #[inline(always)]
    fn parts(block: &[u8]) -> impl Fn(usize) -> Part {
        let scale = f32::from_bits(word(block, 0));
        move |part| Part::centred(LEVELS.part(block, part), 0, scale)
    }
}
