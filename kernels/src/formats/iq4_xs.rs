//! IQ4_XS: an f16 factor, a scale from -32 to 31 for each 32 weights, and 256 indices as in IQ4_NL.

use std::array::from_fn;

use super::Quantize;
use super::field::{Field, SplitField, half, put_half};
use super::fit::{self, BLOCK, round};
use super::iq4_nl::{Iq4Nl, UNSIGNED_LEVELS, fit_scale, indices};
use super::quantized::{Part, Quantized};
use crate::cpu::{Interleaved, Levels, Line, Simd, Tuned, lanes};

#[derive(Clone, Copy)]
pub struct Iq4Xs;

const SCALES: SplitField = SplitField {
    low: Field { start: 4, bits: 4, run: 1 },
    high: Field { start: 2, bits: 2, run: 1 },
};
const INDICES: Field = Field { start: 8, bits: 4, run: 16 };

impl Quantized for Iq4Xs {
    const NAME: &str = "iq4_xs";
    const WEIGHTS: usize = BLOCK;
    const BYTES: usize = 136;
    const TABLE: &[u8] = Iq4Nl::TABLE;
    const QUANTIZE: Option<Quantize> = Some(|values, block| {
        let group = |index: usize| &values[32 * index..][..32];
        let scales: [f32; 8] = from_fn(|index| fit_scale(group(index)));
        let factor = -fit::largest_in_magnitude(scales) / 32.0;
        let gain = fit::reciprocal_or_zero(factor);
        let scales = scales.map(|scale| round(gain * scale).clamp(-32.0, 31.0));
        put_half(block, 0, factor);
        SCALES.put(block, scales.map(|scale| (scale + 32.0) as u8));
        INDICES.put(block, (0..8).flat_map(|index| indices(group(index), factor * scales[index])));
    });

    #[inline(always)]
    fn parts(block: &[u8]) -> impl Fn(usize) -> Part {
        let factor = half(block, 0);
        move |part| {
            let scale = factor * (f32::from(SCALES.get(block, part / 2)) - 32.0);
            Part::looked_up(INDICES.part(block, part), Self::TABLE, scale)
        }
    }
}

impl Tuned for Iq4Xs {
    type Block = Interleaved<2, { 1 + 32 }>;
    type Coding = Levels<8, 128>;

    #[inline(always)]
    fn levels<S: Simd>(block: &Self::Block, simd: S, step: usize, quad: usize) -> Line<u32> {
        simd.look_up(UNSIGNED_LEVELS, block.quad(INDICES, step, quad))
    }

    #[inline(always)]
    fn scale<S: Simd>(block: &Self::Block, simd: S, step: usize, _: usize) -> Line {
        let (factor, low, high) =
            (block.half(simd, 0), block.value(SCALES.low, step), &block.heads[1]);
        lanes!(lane => {
            let high = u32::from(high[lane].to_bits()) >> (2 * step) & 3;
            factor[lane] * ((low[lane] | high << 4) as i32 - 32) as f32
        })
    }
}
