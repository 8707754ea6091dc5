//! MXFP4: a byte that is the exponent of a scale, and 32 floats of 4 bits (E2M1).
//!
//! The floats are doubled, which makes them integers, and the scale is halved.

use super::field::Field;
use super::quantized::{Part, Quantized, unsigned};
use crate::cpu::{Interleaved, Levels, Line, Simd, Tuned, lanes};

#[derive(Clone, Copy)]
pub struct Mxfp4;

const LEVELS: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];
pub const INDICES: Field = Field { start: 1, bits: 4, run: 16 };

impl Quantized for Mxfp4 {
    const NAME: &str = "mxfp4";
    const WEIGHTS: usize = 32;
    const BYTES: usize = 17;
    const TABLE: &[u8] = &unsigned(LEVELS, 0);

    #[inline(always)]
    fn parts(block: &[u8]) -> impl Fn(usize) -> Part {
        let scale = scale(block[0]);
        move |part| Part::looked_up(INDICES.part(block, part), Self::TABLE, scale)
    }
}

impl Tuned for Mxfp4 {
    type Block = Interleaved<1, 4, 0, u8>;
    type Coding = Levels<5, 12>;

    #[inline(always)]
    fn levels<S: Simd>(block: &Self::Block, simd: S, step: usize, quad: usize) -> Line<u32> {
        simd.look_up(const { unsigned(LEVELS, 12) }, block.quad(INDICES, step, quad))
    }

    #[inline(always)]
    fn scale<S: Simd>(block: &Self::Block, _: S, _: usize, _: usize) -> Line {
        lanes!(lane => scale(block.heads[0][lane]))
    }
}

/// Returns 2^(`exponent` - 128). The two smallest are subnormal.
#[inline(always)]
fn scale(exponent: u8) -> f32 {
    let exponent = u32::from(exponent);
    f32::from_bits(if exponent < 2 { (exponent + 1) << 21 } else { (exponent - 1) << 23 })
}
