//! NVFP4: four unsigned scales of 8 bits (E4M3), each for 16 floats as in MXFP4.

use super::Mxfp4;
use super::field::Field;
use super::quantized::{Part, Quantized};

#[derive(Clone, Copy)]
pub struct Nvfp4;

const INDICES: Field = Field { start: 4, bits: 4, run: 8 };

impl Quantized for Nvfp4 {
    const NAME: &str = "nvfp4";
    const WEIGHTS: usize = 64;
    const BYTES: usize = 36;
    const TABLE: &[u8] = Mxfp4::TABLE;

    #[inline(always)]
    fn parts(block: &[u8]) -> impl Fn(usize) -> Part {
        move |part| Part::looked_up(INDICES.part(block, part), Self::TABLE, scale(block[part]))
    }
}

/// Returns half of the scale. As in ggml, the sign is not read, and the code for NaN is zero.
fn scale(code: u8) -> f32 {
    let (exponent, fraction) = (u32::from(code >> 3 & 15), u32::from(code & 7));
    let steps = if exponent == 0 { fraction } else { (8 + fraction) << (exponent - 1) };
    if code == 0x7f { 0.0 } else { steps as f32 / 1024.0 }
}
