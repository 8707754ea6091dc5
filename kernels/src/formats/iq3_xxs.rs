//! IQ3_XXS: an f16 factor, an index for each 4 weights, and for each 32 a word of signs and a scale
//! of 4 bits.

use super::field::{bytes, half, word};
use super::grid::{Octet, part_of_octets};
use super::quantized::{Part, Quantized};

#[derive(Clone, Copy)]
pub struct Iq3Xxs;

const INDICES: usize = 2;
const SIGNS: usize = 66;

impl Quantized for Iq3Xxs {
    const NAME: &str = "iq3_xxs";
    const WEIGHTS: usize = 256;
    const BYTES: usize = 98;
    const TABLE: &[u8] = include_bytes!("grids/iq3_xxs.bin");

    #[inline(always)]
    fn parts(block: &[u8]) -> impl Fn(usize) -> Part {
        let factor = half(block, 0);
        #[inline(always)]
        move |part| {
            let signs = word(block, SIGNS + part / 2 * 4);
            part_of_octets(part, factor * (0.5 + (signs >> 28) as f32) * 0.5, |octet| {
                let indices = bytes(block, INDICES + 2 * octet).map(usize::from);
                Octet::at_two(Self::TABLE, indices).evenly_signed(signs >> (octet % 4 * 7))
            })
        }
    }
}
