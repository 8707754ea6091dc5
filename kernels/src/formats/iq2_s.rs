//! IQ2_S: an f16 factor, an index of 10 bits and a byte of signs for each 8 weights, and a scale of
//! 4 bits for each 16.

use super::field::{Field, half};
use super::grid::{Octet, part_of_octets};
use super::quantized::{Part, Quantized};

#[derive(Clone, Copy)]
pub struct Iq2S;

const INDICES: usize = 2;
const SIGNS: usize = 34;
const HIGH_BITS: Field = Field { start: 66, bits: 2, run: 1 };
const SCALES: Field = Field { start: 74, bits: 4, run: 1 };

impl Quantized for Iq2S {
    const NAME: &str = "iq2_s";
    const WEIGHTS: usize = 256;
    const BYTES: usize = 82;
    const TABLE: &[u8] = include_bytes!("grids/iq2_s.bin");

    #[inline(always)]
    fn parts(block: &[u8]) -> impl Fn(usize) -> Part {
        let factor = half(block, 0);
        #[inline(always)]
        move |part| {
            part_of_octets(
                part,
                factor * (0.5 + f32::from(SCALES.get(block, part))) * 0.25,
                |octet| {
                    let index = usize::from(block[INDICES + octet])
                        | usize::from(HIGH_BITS.get(block, octet)) << 8;
                    Octet::at(Self::TABLE, index).signed(block[SIGNS + octet])
                },
            )
        }
    }
}
