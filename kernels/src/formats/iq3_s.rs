//! IQ3_S: an f16 factor, an index of 9 bits for each 4 weights, a sign for each weight, and a scale
//! of 4 bits for each 32.

use super::field::{Field, half};
use super::grid::{Octet, part_of_octets};
use super::quantized::{Part, Quantized};

#[derive(Clone, Copy)]
pub struct Iq3S;

const INDICES: usize = 2;
const HIGH_BITS: Field = Field { start: 66, bits: 1, run: 1 };
const SIGNS: usize = 74;
const SCALES: Field = Field { start: 106, bits: 4, run: 1 };

impl Quantized for Iq3S {
    const NAME: &str = "iq3_s";
    const WEIGHTS: usize = 256;
    const BYTES: usize = 110;
    const TABLE: &[u8] = include_bytes!("grids/iq3_s.bin");

    #[inline(always)]
    fn parts(block: &[u8]) -> impl Fn(usize) -> Part {
        let factor = half(block, 0);
        #[inline(always)]
        move |part| {
            let index = |run| {
                usize::from(block[INDICES + run]) | usize::from(HIGH_BITS.get(block, run)) << 8
            };
            part_of_octets(part, factor * f32::from(1 + 2 * SCALES.get(block, part / 2)), |octet| {
                Octet::at_two(Self::TABLE, [index(2 * octet), index(2 * octet + 1)])
                    .signed(block[SIGNS + octet])
            })
        }
    }
}
