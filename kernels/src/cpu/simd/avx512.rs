//! AVX-512: a vector is one register.

#[cfg(not(feature = "emulate-avx512"))]
use std::arch::x86_64::*;

use bytemuck::cast;
use half::{bf16, f16};

use super::dot::{IntegerDot, ShortDot};
#[cfg(feature = "emulate-avx512")]
use super::emulated::{features, *};
#[cfg(not(feature = "emulate-avx512"))]
use super::features;
use super::{LANES, Line, PairDot, Simd, intrinsics};

features!(Avx512, is_x86_feature_detected, "avx512f", "avx512bw", "avx512dq", "avx512vl");
features!(
    /// AVX-512 with `vdpbf16ps`.
    Avx512Bf16, is_x86_feature_detected, "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512bf16"
);

features!(
/// AVX-512 with `vpdpbusd`.
Avx512Vnni, is_x86_feature_detected, "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni");

impl Simd for Avx512 {
    type F32 = __m512;

    const ACCUMULATORS: usize = 24;

    intrinsics! {
        fn opaque(self, vector: __m512) -> __m512 {
            opaque(vector)
        }

        fn splat(self, value: f32) -> __m512 {
            _mm512_set1_ps(value)
        }

        fn load(self, line: &Line) -> __m512 {
            cast(*line)
        }

        fn store(self, vector: __m512) -> Line {
            cast(vector)
        }

        fn load_f16(self, line: &Line<f16>) -> __m512 {
            _mm512_cvtph_ps(cast(*line))
        }

        fn store_f16(self, vector: __m512) -> Line<f16> {
            cast(_mm512_cvtps_ph::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(vector))
        }

        fn load_bf16(self, pairs: &Line<[bf16; 2]>, half: usize) -> __m512 {
            if half == 0 {
                cast(_mm512_slli_epi32::<16>(cast(*pairs)))
            } else {
                cast(_mm512_and_si512(cast(*pairs), _mm512_set1_epi32(!0xffff)))
            }
        }

        fn mul_add(self, a: __m512, b: __m512, c: __m512) -> __m512 {
            _mm512_fmadd_ps(a, b, c)
        }

        fn look_up(self, table: [u8; 16], indices: Line<u32>) -> Line<u32> {
            cast(_mm512_shuffle_epi8(cast([table; 4]), cast(indices)))
        }

        fn transpose(self, square: [__m512; LANES]) -> [__m512; LANES] {
            // Four perfect shuffles of 16 x 16 values are a transposition.
            let low = cast([0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23i32]);
            let high = cast([8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31i32]);
            let mut rows = square;
            for _ in 0..4 {
                let before = rows;
                for row in 0..8 {
                    rows[2 * row] = _mm512_permutex2var_ps(before[row], low, before[row + 8]);
                    rows[2 * row + 1] = _mm512_permutex2var_ps(before[row], high, before[row + 8]);
                }
            }
            rows
        }
    }
}

#[cfg(not(feature = "emulate-avx512"))]
#[inline]
#[target_feature(enable = "avx512f")]
fn opaque(mut register: __m512) -> __m512 {
    // SAFETY: there is no instruction.
    unsafe {
        std::arch::asm!("/* {} */", inout(zmm_reg) register, options(pure, nomem, nostack, preserves_flags))
    };
    register
}

impl PairDot for Avx512Bf16 {
    type Simd = Avx512;
    type Pairs = __m512bh;

    intrinsics! {
        fn simd(self) -> Avx512 {
            Avx512(())
        }

        fn round(self, values: &[f32; 2 * LANES]) -> Line<[bf16; 2]> {
            let [low, high] = cast(*values);
            cast(_mm512_cvtne2ps_pbh(high, low))
        }

        fn load_pairs(self, pairs: &Line<[bf16; 2]>) -> __m512bh {
            cast(*pairs)
        }

        fn splat_pair(self, pair: [bf16; 2]) -> __m512bh {
            cast(_mm512_set1_epi32(cast(pair)))
        }

        fn dot(self, a: __m512bh, b: __m512bh, sums: __m512) -> __m512 {
            _mm512_dpbf16_ps(sums, a, b)
        }
    }
}

/// Replaces an intrinsic with assembly, which the compiler keeps whole and in the order written. With
/// the intrinsic it finishes one total at a time, and spills the rest.
macro_rules! in_order {
    ($intrinsic:ident, $instruction:literal) => {
        #[cfg(not(feature = "emulate-avx512"))]
        #[inline]
        #[target_feature(enable = "avx512f,avx512vnni")]
        fn $intrinsic(mut totals: __m512i, a: __m512i, b: __m512i) -> __m512i {
            // SAFETY: the instruction is enabled, and touches only these registers.
            unsafe {
                std::arch::asm!(
                    concat!($instruction, " {}, {}, {}"),
                    inout(zmm_reg) totals,
                    in(zmm_reg) a,
                    in(zmm_reg) b,
                    options(nomem, nostack, preserves_flags),
                );
            }
            totals
        }
    };
}

in_order!(_mm512_dpbusd_epi32, "vpdpbusd");
in_order!(_mm512_dpwssd_epi32, "vpdpwssd");

impl IntegerDot for Avx512Vnni {
    type Simd = Avx512;
    type Vector = __m512i;

    /// The f32 sums take as many registers again.
    const TOTALS: usize = 12;
    const UNPACKS_FOR_FREE: bool = true;

    intrinsics! {
        fn simd(self) -> Avx512 {
            Avx512(())
        }

        fn load_levels(self, levels: &Line<u32>) -> __m512i {
            cast(*levels)
        }

        fn broadcast(self, word: u32) -> __m512i {
            _mm512_set1_epi32(word as i32)
        }

        fn add(self, totals: __m512i, levels: __m512i, input: __m512i, _bits: u32) -> __m512i {
            _mm512_dpbusd_epi32(totals, levels, input)
        }

        fn to_f32(self, totals: __m512i, _bits: u32) -> __m512 {
            _mm512_cvtepi32_ps(totals)
        }
    }
}

impl ShortDot for Avx512Vnni {
    intrinsics! {
        fn add_shorts(self, totals: __m512i, a: __m512i, b: __m512i) -> __m512i {
            _mm512_dpwssd_epi32(totals, a, b)
        }
    }
}
