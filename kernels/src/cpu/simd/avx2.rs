//! AVX2: a vector is two registers.

use std::arch::x86_64::*;

use bytemuck::cast;
use half::{bf16, f16};

use super::dot::{IntegerDot, byte_quads, sum};
use super::{LANES, Line, Simd, features, intrinsics, lanes};

features!(Avx2, is_x86_feature_detected, "avx2", "fma", "f16c");

impl Simd for Avx2 {
    type F32 = [__m256; 2];

    const ACCUMULATORS: usize = 6;

    intrinsics! {
        fn splat(self, value: f32) -> Self::F32 {
            [_mm256_set1_ps(value); 2]
        }

        fn load(self, line: &Line) -> Self::F32 {
            cast(*line)
        }

        fn store(self, vector: Self::F32) -> Line {
            cast(vector)
        }

        fn load_f16(self, line: &Line<f16>) -> Self::F32 {
            let [low, high] = cast(*line);
            [_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)]
        }

        fn store_f16(self, vector: Self::F32) -> Line<f16> {
            let [low, high] = vector;
            cast([
                _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(low),
                _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(high),
            ])
        }

        fn load_bf16(self, pairs: &Line<[bf16; 2]>, half: usize) -> Self::F32 {
            let [low, high] = cast(*pairs);
            if half == 0 {
                cast([_mm256_slli_epi32::<16>(low), _mm256_slli_epi32::<16>(high)])
            } else {
                let upper = _mm256_set1_epi32(!0xffff);
                cast([_mm256_and_si256(low, upper), _mm256_and_si256(high, upper)])
            }
        }

        fn mul_add(self, a: Self::F32, b: Self::F32, c: Self::F32) -> Self::F32 {
            [_mm256_fmadd_ps(a[0], b[0], c[0]), _mm256_fmadd_ps(a[1], b[1], c[1])]
        }

        fn transpose(self, square: [Self::F32; LANES]) -> [Self::F32; LANES] {
            let mut turned = square;
            for (down, across) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
                let mut quarter = [_mm256_setzero_ps(); 8];
                for row in 0..8 {
                    quarter[row] = square[8 * down + row][across];
                }
                let quarter = self.transpose_quarter(quarter);
                for row in 0..8 {
                    turned[8 * across + row][down] = quarter[row];
                }
            }
            turned
        }
    }
}

impl Avx2 {
    intrinsics! {
        fn transpose_quarter(self, rows: [__m256; 8]) -> [__m256; 8] {
            // Two rounds turn each 4 x 4 corner within its half register; the third swaps corners.
            let mut rows = rows;
            for _ in 0..2 {
                let before = rows;
                for (from, to) in [(0, 0), (1, 2), (4, 4), (5, 6)] {
                    rows[to] = _mm256_unpacklo_ps(before[from], before[from + 2]);
                    rows[to + 1] = _mm256_unpackhi_ps(before[from], before[from + 2]);
                }
            }
            let before = rows;
            for row in 0..4 {
                rows[row] = _mm256_permute2f128_ps::<0x20>(before[row], before[row + 4]);
                rows[row + 4] = _mm256_permute2f128_ps::<0x31>(before[row], before[row + 4]);
            }
            rows
        }
    }
}

/// For levels of up to 4 bits: `vpmaddubsw`, with a whole step summed in two 16-bit halves a lane.
#[derive(Clone, Copy)]
pub struct Avx2Bytes(pub Avx2);

/// For wider levels, which would saturate `vpmaddubsw`: `vpmaddwd` on 16-bit values. A quad's first
/// part is its even depths, and its second its odd ones.
#[derive(Clone, Copy)]
pub struct Avx2Words(pub Avx2);

impl IntegerDot for Avx2Bytes {
    type Features = Avx2;
    type Simd = Avx2;
    type Vector = [__m256i; 2];
    type Levels = Line<u32>;
    type Quad = u32;

    const MAX_BITS: u32 = 4;

    #[inline(always)]
    fn levels(bytes: Line<u32>) -> Line<u32> {
        bytes
    }

    #[inline(always)]
    fn quads(activations: &[i32; 32]) -> [u32; 8] {
        byte_quads(activations)
    }

    #[inline(always)]
    fn start(activations: &[i32], zero: i32) -> u32 {
        let mut sums = [0i32; 4];
        for quad in activations.as_chunks::<4>().0 {
            for place in 0..4 {
                sums[place] = sums[place].wrapping_add(quad[place]);
            }
        }
        let half = |pair: &[i32]| sum(pair).wrapping_mul(-zero) as i16;
        cast([half(&sums[..2]), half(&sums[2..])])
    }

    intrinsics! {
        fn features(self) -> Avx2 {
            self.0
        }

        fn simd(self) -> Avx2 {
            self.0
        }

        fn load(self, levels: Line<u32>, _part: usize) -> Self::Vector {
            cast(levels)
        }

        fn splat(self, word: u32) -> Self::Vector {
            [_mm256_set1_epi32(word as i32); 2]
        }

        fn add(self, totals: Self::Vector, levels: Self::Vector, input: Self::Vector) -> Self::Vector {
            [
                _mm256_add_epi16(totals[0], _mm256_maddubs_epi16(levels[0], input[0])),
                _mm256_add_epi16(totals[1], _mm256_maddubs_epi16(levels[1], input[1])),
            ]
        }

        fn to_f32(self, totals: Self::Vector) -> [__m256; 2] {
            let ones = _mm256_set1_epi16(1);
            Avx2Words(self.0).to_f32([_mm256_madd_epi16(totals[0], ones), _mm256_madd_epi16(totals[1], ones)])
        }
    }
}

impl IntegerDot for Avx2Words {
    type Features = Avx2;
    type Simd = Avx2;
    type Vector = [__m256i; 2];
    type Levels = [Line<u32>; 2];
    type Quad = [u32; 2];

    #[inline(always)]
    fn levels(bytes: Line<u32>) -> Self::Levels {
        [lanes!(lane => bytes[lane] & 0x00ff_00ff), lanes!(lane => bytes[lane] >> 8 & 0x00ff_00ff)]
    }

    #[inline(always)]
    fn quads(activations: &[i32; 32]) -> [[u32; 2]; 8] {
        let mut words = [[0; 4]; 8];
        for (words, &[a, b, c, d]) in words.iter_mut().zip(activations.as_chunks().0) {
            *words = [a as i16, c as i16, b as i16, d as i16];
        }
        cast(words)
    }

    intrinsics! {
        fn features(self) -> Avx2 {
            self.0
        }

        fn simd(self) -> Avx2 {
            self.0
        }

        fn load(self, levels: Self::Levels, part: usize) -> Self::Vector {
            cast(levels[part])
        }

        fn splat(self, word: u32) -> Self::Vector {
            [_mm256_set1_epi32(word as i32); 2]
        }

        fn add(self, totals: Self::Vector, levels: Self::Vector, input: Self::Vector) -> Self::Vector {
            [
                _mm256_add_epi32(totals[0], _mm256_madd_epi16(levels[0], input[0])),
                _mm256_add_epi32(totals[1], _mm256_madd_epi16(levels[1], input[1])),
            ]
        }

        fn to_f32(self, totals: Self::Vector) -> [__m256; 2] {
            [_mm256_cvtepi32_ps(totals[0]), _mm256_cvtepi32_ps(totals[1])]
        }
    }
}
