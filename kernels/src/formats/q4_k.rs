//! Q4_K: two f16 factors, a scale and a minimum of 6 bits for each 32 weights, and 256 levels of 4 bits.
//!
//! The first four scales have the low bits of a byte each, and then the first four minimums do. Each
//! of the others has a nibble of the last four bytes, and the two bits that those leave.

use std::array::from_fn;

use super::Quantize;
use super::field::{Field, half, put_half};
use super::fit::{self, BLOCK, SearchWithMinimum, WithMinimum};
use super::quantized::{PART, Part, Quantized};
use crate::cpu::{Interleaved, Levels, Line, Simd, Tuned, lanes};

#[derive(Clone, Copy)]
pub struct Q4K;

const LEVELS: Field = Field { start: 16, bits: 4, run: 32 };

impl Quantized for Q4K {
    const NAME: &str = "q4_k";
    const WEIGHTS: usize = BLOCK;
    const BYTES: usize = 144;
    const QUANTIZE: Option<Quantize> = Some(|values, block| {
        let search =
            SearchWithMinimum { top: 15.0, first_offset: -1.0, candidates: 21, top_factor: 63.0 };
        let levels = put_scales(search, values, block);
        LEVELS.put(block, levels);
    });

    #[inline(always)]
    fn parts(block: &[u8]) -> impl Fn(usize) -> Part {
        with_scales(block, move |part| LEVELS.part(block, part))
    }
}

impl Tuned for Q4K {
    type Block = Interleaved<2, { 3 + 32 }>;
    type Coding = Levels<4, 0, 1, 1>;

    #[inline(always)]
    fn levels<S: Simd>(block: &Self::Block, _: S, step: usize, quad: usize) -> Line<u32> {
        block.quad(LEVELS, step, quad)
    }

    #[inline(always)]
    fn scale<S: Simd>(block: &Self::Block, simd: S, step: usize, _: usize) -> Line {
        factors(block, simd, 0, step)
    }

    #[inline(always)]
    fn offset<S: Simd>(block: &Self::Block, simd: S, step: usize, _: usize) -> Line {
        factors(block, simd, 1, step)
    }
}

/// Writes the factors, scales and minimums that open the block, and returns the levels.
pub(super) fn put_scales(
    search: SearchWithMinimum,
    values: &[f32],
    block: &mut [u8],
) -> [u8; BLOCK] {
    let x = fit::side_by_side::<32, 8>(values);
    let [squares] = fit::sums::<32, 8, 1>(|i, g| [x[i][g] * x[i][g]]);
    let typical = squares.map(|squares| (squares / 32.0).sqrt());
    let weight = from_fn(|i| from_fn(|g| typical[g] + x[i][g].abs()));
    let WithMinimum { of_block, of_groups, levels } =
        search.quantize(&x, &weight, |error| error * error);
    for (kind, factors) in of_groups.into_iter().enumerate() {
        put_half(block, 2 * kind, of_block[kind]);
        for group in 0..4 {
            block[4 + 4 * kind + group] = factors[group] | factors[group + 4] >> 4 << 6;
            block[12 + group] |= (factors[group + 4] & 15) << (4 * kind);
        }
    }
    levels
}

#[inline(always)]
pub(super) fn with_scales(
    block: &[u8],
    levels: impl Fn(usize) -> [u8; PART],
) -> impl Fn(usize) -> Part {
    let of_block = [half(block, 0), -half(block, 2)];
    move |part| {
        let group = part / 2;
        let [scale, offset] = from_fn(|kind| {
            let (own, shared) = (block[4 + 4 * kind + group % 4], block[12 + group % 4]);
            let factor =
                if group < 4 { own & 63 } else { shared >> (4 * kind) & 15 | own >> 2 & 48 };
            of_block[kind] * f32::from(factor)
        });
        Part::with_offset(levels(part), scale, offset)
    }
}

/// Returns a step's scales (`kind` 0) or offsets (1).
#[inline(always)]
pub(super) fn factors<S: Simd, const WORDS: usize>(
    block: &Interleaved<2, WORDS>,
    simd: S,
    kind: usize,
    step: usize,
) -> Line {
    let (of_block, shift) = (block.half(simd, kind), step % 4 * 8);
    let (own, shared) = (block.word(4 + 4 * kind), block.word(12));
    let factors = if step < 4 {
        lanes!(lane => own[lane] >> shift & 63)
    } else {
        lanes!(lane => shared[lane] >> (shift + 4 * kind) & 15 | own[lane] >> (shift + 2) & 48)
    };
    let sizes = lanes!(lane => of_block[lane] * factors[lane] as i32 as f32);
    if kind == 0 { sizes } else { lanes!(lane => -sizes[lane]) }
}
