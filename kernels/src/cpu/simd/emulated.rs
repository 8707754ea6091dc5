//! The AVX-512 intrinsics that we use, lane by lane in plain Rust, as Intel's manual defines them.
//!
//! The `emulate-avx512` feature puts these in place of the real ones, so that the AVX-512 kernels
//! can be tested on a CPU that has only AVX2.

pub use std::arch::x86_64::{
    __m256i, __m512, __m512bh, __m512i, _MM_FROUND_NO_EXC, _MM_FROUND_TO_NEAREST_INT,
};
use std::array::from_fn;

use bytemuck::{Pod, cast};
use half::{bf16, f16};

use super::Line;

macro_rules! emulated_features {
    ($(#[$doc:meta])* $name:ident, $detected:ident, $($feature:tt),+) => {
        super::features!($(#[$doc])* $name, $detected, "avx2", "fma", "f16c");
    };
}
pub(super) use emulated_features as features;

#[inline(always)]
fn lanes<T: Pod, V: Pod>(lane: impl FnMut(usize) -> T) -> V {
    cast::<Line<T>, V>(from_fn(lane))
}

#[inline(always)]
fn floats(vector: __m512) -> Line {
    cast(vector)
}

#[inline(always)]
fn words(vector: __m512i) -> Line<i32> {
    cast(vector)
}

#[inline(always)]
fn flush(value: f32) -> f32 {
    if value.is_subnormal() { 0.0f32.copysign(value) } else { value }
}

#[inline(always)]
pub fn opaque(vector: __m512) -> __m512 {
    vector
}

#[inline(always)]
pub fn _mm512_set1_ps(value: f32) -> __m512 {
    lanes(|_| value)
}

#[inline(always)]
pub fn _mm512_set1_epi32(value: i32) -> __m512i {
    lanes(|_| value)
}

#[inline(always)]
pub fn _mm512_cvtph_ps(a: __m256i) -> __m512 {
    lanes(|i| cast::<_, Line<f16>>(a)[i].to_f32())
}

#[inline(always)]
pub fn _mm512_cvtps_ph<const ROUNDING: i32>(a: __m512) -> __m256i {
    assert_eq!(ROUNDING & 7, _MM_FROUND_TO_NEAREST_INT);
    lanes(|i| f16::from_f32(floats(a)[i]))
}

#[inline(always)]
pub fn _mm512_slli_epi32<const BITS: u32>(a: __m512i) -> __m512i {
    lanes(|i| words(a)[i] << BITS)
}

#[inline(always)]
pub fn _mm512_and_si512(a: __m512i, b: __m512i) -> __m512i {
    lanes(|i| words(a)[i] & words(b)[i])
}

#[inline(always)]
pub fn _mm512_fmadd_ps(a: __m512, b: __m512, c: __m512) -> __m512 {
    lanes(|i| floats(a)[i].mul_add(floats(b)[i], floats(c)[i]))
}

#[inline(always)]
pub fn _mm512_permutex2var_ps(a: __m512, index: __m512i, b: __m512) -> __m512 {
    lanes(|i| {
        let index = words(index)[i] as usize;
        floats(if index & 16 == 0 { a } else { b })[index & 15]
    })
}

pub fn _mm512_shuffle_epi8(a: __m512i, b: __m512i) -> __m512i {
    let (a, b): ([u8; 64], [u8; 64]) = (cast(a), cast(b));
    let byte = |i: usize| if b[i] < 128 { a[i / 16 * 16 + usize::from(b[i] & 15)] } else { 0 };
    cast::<[u8; 64], _>(from_fn(byte))
}

#[inline(always)]
pub fn _mm512_cvtne2ps_pbh(a: __m512, b: __m512) -> __m512bh {
    let values: [f32; 32] = cast([b, a]);
    cast(values.map(|value| bf16::from_f32(flush(value))))
}

#[inline(always)]
pub fn _mm512_dpbf16_ps(sums: __m512, a: __m512bh, b: __m512bh) -> __m512 {
    let (a, b): (Line<u32>, Line<u32>) = (cast(a), cast(b));
    let odd = |pair: u32| flush(f32::from_bits(pair & !0xffff));
    let even = |pair: u32| odd(pair << 16);
    lanes(|i| {
        let sum = flush(odd(a[i]).mul_add(odd(b[i]), floats(sums)[i]));
        flush(even(a[i]).mul_add(even(b[i]), sum))
    })
}

#[inline(always)]
pub fn _mm512_dpbusd_epi32(sums: __m512i, a: __m512i, b: __m512i) -> __m512i {
    let (a, b): (Line<[u8; 4]>, Line<[i8; 4]>) = (cast(a), cast(b));
    lanes(|i| words(sums)[i] + (0..4).map(|j| i32::from(a[i][j]) * i32::from(b[i][j])).sum::<i32>())
}

#[inline(always)]
pub fn _mm512_dpwssd_epi32(sums: __m512i, a: __m512i, b: __m512i) -> __m512i {
    let (a, b): (Line<[i16; 2]>, Line<[i16; 2]>) = (cast(a), cast(b));
    lanes(|i| words(sums)[i] + (0..2).map(|j| i32::from(a[i][j]) * i32::from(b[i][j])).sum::<i32>())
}

#[inline(always)]
pub fn _mm512_cvtepi32_ps(a: __m512i) -> __m512 {
    lanes(|i| words(a)[i] as f32)
}
