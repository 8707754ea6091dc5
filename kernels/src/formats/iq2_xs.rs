//! IQ2_XS: an f16 factor, an index of 9 bits and seven signs for each 8 weights, and a scale of 4 bits
//! for each 16.

use super::field::{Field, half, short};
use super::grid::{Octet, part_of_octets};
use super::quantized::{Part, Quantized};

#[derive(Clone, Copy)]
pub struct Iq2Xs;

const SCALES: Field = Field { start: 66, bits: 4, run: 1 };

impl Quantized for Iq2Xs {
    const NAME: &str = "iq2_xs";
    const WEIGHTS: usize = 256;
    const BYTES: usize = 74;
    const TABLE: &[u8] = include_bytes!("grids/iq2_xs.bin");

    #[inline(always)]
    fn parts(block: &[u8]) -> impl Fn(usize) -> Part {
        let factor = half(block, 0);
        #[inline(always)]
        move |part| {
            part_of_octets(
                part,
                factor * (0.5 + f32::from(SCALES.get(block, part))) * 0.25,
                |octet| {
                    let both = short(block, 2 + 2 * octet);
                    Octet::at(Self::TABLE, both & 511).evenly_signed(both as u32 >> 9)
                },
            )
        }
    }
}
