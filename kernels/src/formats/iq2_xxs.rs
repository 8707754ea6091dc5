//! IQ2_XXS: an f16 factor, and two words for each 32 weights. The first holds four indices, and the
//! second their signs and a scale of 4 bits.

use super::field::{half, word};
use super::grid::{Octet, part_of_octets};
use super::quantized::{Part, Quantized};

#[derive(Clone, Copy)]
pub struct Iq2Xxs;

impl Quantized for Iq2Xxs {
    const NAME: &str = "iq2_xxs";
    const WEIGHTS: usize = 256;
    const BYTES: usize = 66;
    const TABLE: &[u8] = include_bytes!("grids/iq2_xxs.bin");

    #[inline(always)]
    fn parts(block: &[u8]) -> impl Fn(usize) -> Part {
        let factor = half(block, 0);
        #[inline(always)]
        move |part| {
            let (indices, signs) = (word(block, 2 + part / 2 * 8), word(block, 6 + part / 2 * 8));
            part_of_octets(part, factor * (0.5 + (signs >> 28) as f32) * 0.25, |octet| {
                let index = (indices >> (octet % 4 * 8) & 255) as usize;
                Octet::at(Self::TABLE, index).evenly_signed(signs >> (octet % 4 * 7))
            })
        }
    }
}
