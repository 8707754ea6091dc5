//! IQ1_S: an f16 factor, the low byte of an index for each 8 weights, and 16 bits for each 32. Those
//! hold three more bits of each index, a scale of 3 bits, and the way that the levels move.

use super::field::{half, short};
use super::grid::{Octet, part_of_octets};
use super::quantized::{Part, Quantized};

#[derive(Clone, Copy)]
pub struct Iq1S;

const INDICES: usize = 2;
const GROUPS: usize = 34;

impl Quantized for Iq1S {
    const NAME: &str = "iq1_s";
    const WEIGHTS: usize = 256;
    const BYTES: usize = 50;
    const TABLE: &[u8] = include_bytes!("grids/iq1_s.bin");

    #[inline(always)]
    fn parts(block: &[u8]) -> impl Fn(usize) -> Part {
        let factor = half(block, 0);
        #[inline(always)]
        move |part| {
            let group = short(block, GROUPS + part / 2 * 2);
            part_of_octets(part, factor * (1 + 2 * (group >> 12 & 7)) as f32 / 8.0, |octet| {
                let index =
                    usize::from(block[INDICES + octet]) | (group >> (octet % 4 * 3) & 7) << 8;
                Octet::at(Self::TABLE, index).in_eighths(group >> 15 == 1)
            })
        }
    }
}
