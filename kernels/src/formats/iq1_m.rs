//! IQ1_M: for each 8 weights an index into IQ1_S's grid and the way that its levels move, and a scale of
//! 3 bits for each 16. Four scales take 16 bits, whose spare nibbles make an f16 factor.

use half::f16;

use super::Iq1S;
use super::field::{Field, short};
use super::grid::{Octet, part_of_octets};
use super::quantized::{Part, Quantized};

#[derive(Clone, Copy)]
pub struct Iq1M;

/// The three high bits of each index, below the way that the levels move.
const HIGH_BITS: Field = Field { start: 32, bits: 4, run: 1 };
const SCALES: usize = 48;

impl Quantized for Iq1M {
    const NAME: &str = "iq1_m";
    const WEIGHTS: usize = 256;
    const BYTES: usize = 56;
    const TABLE: &[u8] = Iq1S::TABLE;

    #[inline(always)]
    fn parts(block: &[u8]) -> impl Fn(usize) -> Part {
        let nibbles = (0..4).map(|index| short(block, SCALES + 2 * index) >> 12 << (4 * index));
        let factor = f16::from_bits(nibbles.sum::<usize>() as u16).to_f32_const();
        #[inline(always)]
        move |part| {
            let scale = short(block, SCALES + part / 4 * 2) >> (part % 4 * 3) & 7;
            part_of_octets(part, factor * (1 + 2 * scale) as f32 / 8.0, |octet| {
                let high = HIGH_BITS.get(block, octet);
                let index = u16::from_le_bytes([block[octet], high & 7]);
                Octet::at(Self::TABLE, index.into()).in_eighths(high >= 8)
            })
        }
    }
}
