//! NEON: a vector is four registers.

use std::arch::aarch64::*;
use std::arch::asm;

use bytemuck::cast;
use half::{bf16, f16};

use super::dot::IntegerDot;
use super::{Features, LANES, Line, Simd, features, intrinsics, lanes};

features!(Neon, is_aarch64_feature_detected, "neon");
features!(NeonDot, is_aarch64_feature_detected, "neon", "dotprod");

/// Builds the array of `$value` for each of a vector's four registers.
macro_rules! quarters {
    ($index:ident => $value:expr) => {
        [
            {
                let $index = 0;
                $value
            },
            {
                let $index = 1;
                $value
            },
            {
                let $index = 2;
                $value
            },
            {
                let $index = 3;
                $value
            },
        ]
    };
}

impl Simd for Neon {
    type F32 = [float32x4_t; 4];

    const ACCUMULATORS: usize = 6;

    intrinsics! {
        fn opaque(self, vector: Self::F32) -> Self::F32 {
            quarters!(i => {
                let mut register = vector[i];
                asm!("/* {0:v} */", inout(vreg) register, options(pure, nomem, nostack, preserves_flags));
                register
            })
        }

        fn splat(self, value: f32) -> Self::F32 {
            [vdupq_n_f32(value); 4]
        }

        fn load(self, line: &Line) -> Self::F32 {
            cast(*line)
        }

        fn store(self, vector: Self::F32) -> Line {
            cast(vector)
        }

        fn load_f16(self, line: &Line<f16>) -> Self::F32 {
            let halves: [uint16x4_t; 4] = cast(*line);
            quarters!(i => {
                let wide;
                asm!("fcvtl {0:v}.4s, {1:v}.4h", lateout(vreg) wide, in(vreg) halves[i],
                    options(pure, nomem, nostack));
                wide
            })
        }

        fn store_f16(self, vector: Self::F32) -> Line<f16> {
            cast(quarters!(i => {
                let narrow: uint16x4_t;
                asm!("fcvtn {0:v}.4h, {1:v}.4s", lateout(vreg) narrow, in(vreg) vector[i],
                    options(pure, nomem, nostack));
                narrow
            }))
        }

        fn load_bf16(self, pairs: &Line<[bf16; 2]>, half: usize) -> Self::F32 {
            let pairs: [uint32x4_t; 4] = cast(*pairs);
            if half == 0 {
                cast(quarters!(i => vshlq_n_u32::<16>(pairs[i])))
            } else {
                cast(quarters!(i => vandq_u32(pairs[i], vdupq_n_u32(!0xffff))))
            }
        }

        fn mul_add(self, a: Self::F32, b: Self::F32, c: Self::F32) -> Self::F32 {
            quarters!(i => vfmaq_f32(c[i], a[i], b[i]))
        }

        fn look_up(self, table: [u8; 16], indices: Line<u32>) -> Line<u32> {
            let indices: [uint8x16_t; 4] = cast(indices);
            cast(quarters!(i => vqtbl1q_u8(cast(table), indices[i])))
        }

        fn transpose(self, square: [Self::F32; LANES]) -> [Self::F32; LANES] {
            let mut transposed = square;
            for down in 0..4 {
                for across in 0..4 {
                    // Two perfect shuffles of 4 x 4 values are a transposition.
                    let mut rows = quarters!(i => square[4 * down + i][across]);
                    for _ in 0..2 {
                        let [a, b, c, d] = rows;
                        rows = [vzip1q_f32(a, c), vzip2q_f32(a, c), vzip1q_f32(b, d), vzip2q_f32(b, d)];
                    }
                    for row in 0..4 {
                        transposed[4 * across + row][down] = rows[row];
                    }
                }
            }
            transposed
        }
    }
}

/// Adds the dot product of each four signed bytes to a lane.
pub trait SignedDot: Features {
    fn dot(self, totals: int32x4_t, a: int8x16_t, b: int8x16_t) -> int32x4_t;
}

impl SignedDot for NeonDot {
    intrinsics! {
        fn dot(self, totals: int32x4_t, a: int8x16_t, b: int8x16_t) -> int32x4_t {
            sdot(totals, a, b)
        }
    }
}

/// Runs `sdot` as assembly, since the intrinsic is not stable yet.
#[inline]
#[target_feature(enable = "dotprod")]
fn sdot(mut totals: int32x4_t, a: int8x16_t, b: int8x16_t) -> int32x4_t {
    // SAFETY: the instruction is enabled here, and touches only these registers.
    unsafe {
        asm!("sdot {0:v}.4s, {1:v}.16b, {2:v}.16b", inout(vreg) totals, in(vreg) a, in(vreg) b,
            options(pure, nomem, nostack));
    }
    totals
}

impl SignedDot for Neon {
    intrinsics! {
        fn dot(self, totals: int32x4_t, a: int8x16_t, b: int8x16_t) -> int32x4_t {
            let (low, high) = (vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b));
            vaddq_s32(totals, vpaddq_s32(vpaddlq_s16(low), vpaddlq_s16(high)))
        }
    }
}

/// Both operands are signed, so 128 is subtracted from each level.
impl<D: SignedDot> IntegerDot for D {
    type Simd = Neon;
    type Vector = [int32x4_t; 4];

    #[inline(always)]
    fn levels(bytes: Line<u32>) -> Line<u32> {
        lanes!(lane => bytes[lane] ^ 0x8080_8080)
    }

    #[inline(always)]
    fn start([first, last]: [i32; 2], zero: i32, _bits: u32) -> u32 {
        first.wrapping_add(last).wrapping_mul(128 - zero) as u32
    }

    intrinsics! {
        fn simd(self) -> Neon {
            Neon(())
        }

        fn load_levels(self, levels: &Line<u32>) -> Self::Vector {
            cast(*levels)
        }

        fn broadcast(self, word: u32) -> Self::Vector {
            [vdupq_n_s32(word as i32); 4]
        }

        fn add(self, totals: Self::Vector, levels: Self::Vector, input: Self::Vector, _bits: u32) -> Self::Vector {
            quarters!(i => self.dot(totals[i], cast(levels[i]), cast(input[i])))
        }

        fn to_f32(self, totals: Self::Vector, _bits: u32) -> [float32x4_t; 4] {
            quarters!(i => vcvtq_f32_s32(totals[i]))
        }
    }
}
