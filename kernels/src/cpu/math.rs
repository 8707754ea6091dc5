//! Elementwise functions and reductions, written so that the compiler vectorizes them.
//!
//! Each is inlined into a caller that has the instruction set enabled. The compiler may not
//! reorder float arithmetic, so a vector body and its scalar tail give the same bits.

use std::f32::consts::LN_2;

use super::simd::{LANES, Line, lanes};
use crate::{Activation, Norm, NormKind};

/// Adding 1.5 · 2²³ rounds to an integer, and leaves it in the low bits.
pub const ROUNDER: f32 = 12_582_912.0;

/// Computes `eˣ` to about one part in 10⁷. It is exactly zero below -69, which keeps subnormals out
/// of later products, and NaN for NaN.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
    const TAYLOR: [f32; 7] = [1. / 720., 1. / 120., 1. / 24., 1. / 6., 0.5, 1., 1.];

    let bounded = if x > 88.0 { 88.0 } else { x };
    let rounded = bounded.mul_add(std::f32::consts::LOG2_E, ROUNDER);
    let twos = rounded - ROUNDER;
    let rest = twos.mul_add(-LN_2_LOW, twos.mul_add(-LN_2_HIGH, bounded));
    let mut series = 1.0f32 / 5040.0;
    for coefficient in TAYLOR {
        series = series.mul_add(rest, coefficient);
    }
    let power = f32::from_bits(rounded.to_bits().wrapping_add(127) << 23);
    if x < -69.0 { 0.0 } else { series * power }
}

/// Computes `2ˣ` for `x` up to zero, to about two parts in 10⁷. It is exactly one at zero, zero below
/// -100, and NaN for NaN.
#[inline(always)]
pub fn exp2(x: f32) -> f32 {
    const MINIMAX: [f32; 5] = [0.001_330_061_8, 0.009_669_696, 0.055_505_585, 0.240_222_81, LN_2];
    // The low bits of a sum with this are a float's biased exponent.
    const BIASED: f32 = ROUNDER + 127.0;

    let rounded = x + BIASED;
    let rest = x - (rounded - BIASED);
    let mut series = MINIMAX[0];
    for index in 1..MINIMAX.len() {
        series = series.mul_add(rest, MINIMAX[index]);
    }
    let power = f32::from_bits(rounded.to_bits() << 23);
    if x < -100.0 { 0.0 } else { series.mul_add(rest, 1.0) * power }
}

/// Replaces each `x` by `cap · tanh(x / cap)`.
#[inline(always)]
pub fn soft_cap(values: &mut [f32], cap: f32) {
    for x in values {
        *x = cap - 2.0 * cap / (exp(*x * (2.0 / cap)) + 1.0);
    }
}

#[inline(always)]
pub fn activate(activation: Activation, x: &[f32], out: &mut [f32]) {
    match activation {
        Activation::Silu => {
            for (out, &x) in out.iter_mut().zip(x) {
                *out = x / (1.0 + exp(-x));
            }
        }
        Activation::GeluTanh => {
            const SQRT_8_OVER_PI: f32 = std::f32::consts::FRAC_2_SQRT_PI * std::f32::consts::SQRT_2;
            for (out, &x) in out.iter_mut().zip(x) {
                *out = x / (1.0 + exp(-SQRT_8_OVER_PI * x * (x * x).mul_add(0.044715, 1.0)));
            }
        }
        Activation::Sigmoid => {
            for (out, &x) in out.iter_mut().zip(x) {
                *out = 1.0 / (1.0 + exp(-x));
            }
        }
        Activation::ClampedSwiglu { alpha, limit } => {
            for (out, &x) in out.iter_mut().zip(x) {
                let x = if x > limit { limit } else { x };
                *out = x / (1.0 + exp(-alpha * x));
            }
        }
    }
}

/// Multiplies an activated gate by its up projection.
#[inline(always)]
pub fn multiply_by_up(activation: Activation, gate: &mut [f32], up: &[f32]) {
    let Activation::ClampedSwiglu { limit, .. } = activation else { return multiply(gate, up) };
    for (gate, &up) in gate.iter_mut().zip(up) {
        *gate *= up.clamp(-limit, limit) + 1.0;
    }
}

/// Applies the orthonormal Walsh-Hadamard transform to each run of `size` values, which is a power of
/// two and whole vectors.
#[inline(always)]
pub fn hadamard(values: &mut [f32], size: usize) {
    #[inline(always)]
    fn within<const STEP: usize>(line: Line) -> Line {
        lanes!(lane => line[lane ^ STEP] + if lane & STEP == 0 { line[lane] } else { -line[lane] })
    }
    let gain = (size as f32).sqrt().recip();
    for run in values.as_chunks_mut::<LANES>().0.chunks_exact_mut(size / LANES) {
        for line in &mut *run {
            let mixed = within::<8>(within::<4>(within::<2>(within::<1>(*line))));
            *line = lanes!(lane => mixed[lane] * gain);
        }
        for step in (0..run.len().ilog2()).map(|power| 1 << power) {
            for first in (0..run.len()).filter(|first| first & step == 0) {
                let (low, high) = (run[first], run[first + step]);
                run[first] = lanes!(lane => low[lane] + high[lane]);
                run[first + step] = lanes!(lane => low[lane] - high[lane]);
            }
        }
    }
}

/// Folds element `i` into lane `i % LANES`, then the lanes into one by halves.
#[inline(always)]
pub fn reduce(
    values: &[f32],
    identity: f32,
    term: impl Fn(f32) -> f32,
    combine: impl Fn(f32, f32) -> f32,
) -> f32 {
    let mut lanes = [identity; LANES];
    let (lines, tail) = values.as_chunks::<LANES>();
    for line in lines {
        for lane in 0..LANES {
            lanes[lane] = combine(lanes[lane], term(line[lane]));
        }
    }
    if !tail.is_empty() {
        let mut terms = [identity; LANES];
        terms.iter_mut().zip(tail).for_each(|(slot, &value)| *slot = term(value));
        for lane in 0..LANES {
            lanes[lane] = combine(lanes[lane], terms[lane]);
        }
    }
    // Unrolled, each halving is one shuffle. In a loop, the lanes would go through memory one by
    // one.
    macro_rules! fold {
        ($($half:literal),+) => {$(
            for lane in 0..$half {
                lanes[lane] = combine(lanes[lane], lanes[lane + $half]);
            }
        )+};
    }
    fold!(8, 4, 2, 1);
    lanes[0]
}

#[inline(always)]
pub fn sum(values: &[f32]) -> f32 {
    reduce(values, 0.0, |x| x, |a, b| a + b)
}

#[inline(always)]
pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a_lines, a_tail), (b_lines, b_tail)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut lanes = [0.0; LANES];
    for (a, b) in a_lines.iter().zip(b_lines) {
        for lane in 0..LANES {
            lanes[lane] = a[lane].mul_add(b[lane], lanes[lane]);
        }
    }
    a_tail.iter().zip(b_tail).fold(sum(&lanes), |sum, (a, b)| a.mul_add(*b, sum))
}

/// Returns the largest value that is not NaN.
#[inline(always)]
pub fn max(values: &[f32]) -> f32 {
    reduce(values, f32::NEG_INFINITY, |x| x, larger)
}

/// Returns the larger value in one instruction, where `f32::max` takes three.
#[inline(always)]
pub fn larger(a: f32, b: f32) -> f32 {
    if b > a { b } else { a }
}

#[inline(always)]
pub fn normalize(values: &mut [f32], norm: &Norm<Vec<f32>>) {
    for run in values.chunks_exact_mut(norm.weight.len()) {
        normalize_run(run, norm);
    }
}

#[inline(always)]
fn normalize_run(values: &mut [f32], norm: &Norm<Vec<f32>>) {
    let count = values.len() as f32;
    let mean = match norm.kind {
        NormKind::Rms => 0.0,
        NormKind::Layer => sum(values) / count,
    };
    let squares = reduce(values, 0.0, |x| (x - mean) * (x - mean), |a, b| a + b);
    let scale = (squares / count + norm.epsilon).sqrt().recip();
    for (x, weight) in values.iter_mut().zip(&norm.weight) {
        *x = (*x - mean) * scale * weight;
    }
    if let Some(bias) = &norm.bias {
        add(values, bias);
    }
}

#[inline(always)]
pub fn add(values: &mut [f32], other: &[f32]) {
    for (x, y) in values.iter_mut().zip(other) {
        *x += y;
    }
}

#[inline(always)]
pub fn multiply(values: &mut [f32], other: &[f32]) {
    for (x, y) in values.iter_mut().zip(other) {
        *x *= y;
    }
}

#[inline(always)]
pub fn scale(values: &mut [f32], factor: f32) {
    for x in values {
        *x *= factor;
    }
}

#[inline(always)]
pub fn rotate(head: &mut [f32], cos: &[f32], sin: &[f32]) {
    let (low, high) = head.split_at_mut(cos.len());
    for ((low, high), (cos, sin)) in low.iter_mut().zip(high).zip(cos.iter().zip(sin)) {
        (*low, *high) = (*low * cos - *high * sin, *high * cos + *low * sin);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_matches_the_standard_library() {
        for x in (-69_000..88_000).map(|step| step as f32 / 1000.0) {
            let error = f64::from(exp(x)) / f64::from(x).exp() - 1.0;
            assert!(error.abs() < 2e-7, "exp({x}) is off by {error}");
        }
        assert_eq!([exp(0.0), exp(-70.0), exp(f32::NEG_INFINITY)], [1.0, 0.0, 0.0]);
        assert!(exp(f32::NAN).is_nan());
    }

    #[test]
    fn exp2_matches_the_standard_library() {
        for x in (-100_000..=0).map(|step| step as f32 / 1000.0) {
            let error = f64::from(exp2(x)) / f64::from(x).exp2() - 1.0;
            assert!(error.abs() < 2.5e-7, "exp2({x}) is off by {error}");
        }
        assert_eq!([exp2(0.0), exp2(-101.0), exp2(f32::NEG_INFINITY)], [1.0, 0.0, 0.0]);
        assert!(exp2(f32::NAN).is_nan());
    }
}
