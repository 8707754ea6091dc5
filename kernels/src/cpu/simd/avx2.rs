//! AVX2: a vector is two registers.

use std::arch::asm;
use std::arch::x86_64::*;

use bytemuck::cast;
use half::{bf16, f16};

use super::dot::{IntegerDot, ShortDot};
use super::{LANES, Line, Simd, features, intrinsics};

features!(Avx2, is_x86_feature_detected, "avx2", "fma", "f16c");

impl Simd for Avx2 {
    type F32 = [__m256; 2];

    const ACCUMULATORS: usize = 6;

    intrinsics! {
        fn opaque(self, vector: Self::F32) -> Self::F32 {
            [opaque(vector[0]), opaque(vector[1])]
        }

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

        fn look_up(self, table: [u8; 16], indices: Line<u32>) -> Line<u32> {
            let (table, [low, high]) = (cast([table; 2]), cast(indices));
            cast([_mm256_shuffle_epi8(table, low), _mm256_shuffle_epi8(table, high)])
        }

        fn transpose(self, square: [Self::F32; LANES]) -> [Self::F32; LANES] {
            let mut transposed = square;
            for (down, across) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
                let mut quarter = [_mm256_setzero_ps(); 8];
                for row in 0..8 {
                    quarter[row] = square[8 * down + row][across];
                }
                let quarter = self.transpose_quarter(quarter);
                for row in 0..8 {
                    transposed[8 * across + row][down] = quarter[row];
                }
            }
            transposed
        }
    }
}

impl Avx2 {
    intrinsics! {
        // This sums neighbouring 16-bit values into 32 bits.
        fn widen(self, pairs: __m256i) -> __m256i {
            _mm256_madd_epi16(pairs, _mm256_set1_epi16(1))
        }

        fn transpose_quarter(self, rows: [__m256; 8]) -> [__m256; 8] {
            // Two rounds transpose each 4 x 4 corner within its half register, and the third swaps
            // corners.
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

#[inline]
#[target_feature(enable = "avx2")]
fn opaque(mut register: __m256) -> __m256 {
    // SAFETY: there is no instruction.
    unsafe {
        asm!("/* {} */", inout(ymm_reg) register, options(pure, nomem, nostack, preserves_flags))
    };
    register
}

/// Levels of up to so many bits keep their sum in 16 bits.
const NARROW: u32 = 6;

/// This is assembly, which the compiler keeps in the order written. With intrinsics it takes all of a
/// step's products before it adds any, and spills them.
#[inline]
#[target_feature(enable = "avx2")]
fn add_bytes(mut totals: __m256i, levels: __m256i, input: __m256i, bits: u32) -> __m256i {
    // A tile leaves no register for these.
    #[repr(align(32))]
    struct Aligned(#[expect(dead_code, reason = "the assembly reads it")] [i16; 16]);
    static ONES: Aligned = Aligned([1; 16]);
    // SAFETY: the instructions are enabled. They touch only these registers, and read only `ONES`.
    unsafe {
        if bits > NARROW {
            asm!(
                "vpmaddubsw {pairs}, {levels}, {input}",
                "vpmaddwd {pairs}, {pairs}, [{ones}]",
                "vpaddd {totals}, {totals}, {pairs}",
                totals = inout(ymm_reg) totals,
                levels = in(ymm_reg) levels,
                input = in(ymm_reg) input,
                pairs = lateout(ymm_reg) _,
                ones = in(reg) &raw const ONES,
                options(readonly, nostack, preserves_flags),
            );
        } else {
            asm!(
                "vpmaddubsw {pairs}, {levels}, {input}",
                "vpaddw {totals}, {totals}, {pairs}",
                totals = inout(ymm_reg) totals,
                levels = in(ymm_reg) levels,
                input = in(ymm_reg) input,
                pairs = lateout(ymm_reg) _,
                options(nomem, nostack, preserves_flags),
            );
        }
    }
    totals
}

/// `vpmaddubsw` sums pairs of products in 16 bits, and saturates. With levels of 8 bits, it cannot saturate
/// while a pair of activations sums to at most 128. Those of 5 bits that are not centred on a zero need
/// the same limit to keep their whole sum in 16 bits. All others take any activations.
impl IntegerDot for Avx2 {
    type Simd = Self;
    type Vector = [__m256i; 2];

    /// This gives three rows one panel at a time. With two, their operands would not fit.
    const TOTALS: usize = 4;

    #[inline(always)]
    fn limits_pairs(bits: u32, zero: i32) -> bool {
        bits == 8 || (bits > 4 && zero == 0)
    }

    #[inline(always)]
    fn start([first, last]: [i32; 2], zero: i32, bits: u32) -> u32 {
        let (low, high) = (first.wrapping_mul(-zero) as u32, last.wrapping_mul(-zero) as u32);
        if bits > NARROW { low.wrapping_add(high) } else { low & 0xffff | high << 16 }
    }

    intrinsics! {
        fn simd(self) -> Self {
            self
        }

        fn load_levels(self, levels: &Line<u32>) -> Self::Vector {
            cast(*levels)
        }

        fn broadcast(self, word: u32) -> Self::Vector {
            [_mm256_set1_epi32(word as i32); 2]
        }

        fn multiply(self, levels: Self::Vector, input: Self::Vector, bits: u32) -> Self::Vector {
            match bits {
                ..=NARROW => [_mm256_maddubs_epi16(levels[0], input[0]), _mm256_maddubs_epi16(levels[1], input[1])],
                _ => self.add(self.broadcast(0), levels, input, bits),
            }
        }

        fn add(self, totals: Self::Vector, levels: Self::Vector, input: Self::Vector, bits: u32) -> Self::Vector {
            [add_bytes(totals[0], levels[0], input[0], bits), add_bytes(totals[1], levels[1], input[1], bits)]
        }

        fn to_f32(self, totals: Self::Vector, bits: u32) -> [__m256; 2] {
            let [low, high] = if bits > NARROW { totals } else { [self.widen(totals[0]), self.widen(totals[1])] };
            [_mm256_cvtepi32_ps(low), _mm256_cvtepi32_ps(high)]
        }
    }
}

impl ShortDot for Avx2 {
    intrinsics! {
        fn add_shorts(self, totals: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector {
            [
                _mm256_add_epi32(totals[0], _mm256_madd_epi16(a[0], b[0])),
                _mm256_add_epi32(totals[1], _mm256_madd_epi16(a[1], b[1])),
            ]
        }
    }
}
