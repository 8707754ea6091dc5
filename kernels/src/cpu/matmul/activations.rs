//! Rounding activations to 8 bits, with one scale for each step of 32.
//!
//! Sixteen steps are transposed and rounded together, one in each lane. A step takes the best of a few
//! scales, which leaves about a sixth less squared error than the finest one does.

use bytemuck::{Pod, Zeroable, cast, cast_slice};

use super::driver::STEP;
use super::interleaved::Coding;
use crate::cpu::math::{ROUNDER, larger};
use crate::cpu::simd::dot::IntegerDot;
use crate::cpu::simd::{LANES, Line, Simd, unrolled, vector};

/// A quad is four neighbouring bytes of depth, which one dot-product instruction sums.
pub const QUADS: usize = STEP / 4;

/// The levels that a step's largest magnitude may take.
const TOP_LEVELS: [i16; 8] = [127, 126, 125, 124, 123, 122, 121, 120];

/// A step is scaled as if its largest were at least this, so that no gain overflows.
const LEAST_MAGNITUDE: f32 = 1e-20;

/// One step of one row of activations.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Input {
    pub quads: [u32; QUADS],
    pub scale: f32,
    /// The initial value of the dot product under each of the weights' scales, and then the bits of
    /// the activations' sum under each of their offsets.
    pub terms: [u32; 3],
}

const WORDS: usize = size_of::<Input>() / 4;

/// Rounds one row, and writes its steps `stride` apart.
#[inline(always)]
pub fn round<D: IntegerDot, C: Coding>(
    dot: D,
    row: &[[f32; STEP]],
    out: &mut [Input],
    stride: usize,
) {
    let simd = dot.simd();
    for (steps, out) in row.chunks(LANES).zip(out.chunks_mut(LANES * stride)) {
        let mut values = [[0.0; LANES]; STEP];
        for (half, values) in values.as_chunks_mut::<LANES>().0.iter_mut().enumerate() {
            let mut square = [simd.splat(0.0); LANES];
            for (vector, step) in square.iter_mut().zip(steps) {
                *vector = simd.load(&step.as_chunks().0[half]);
            }
            for (values, vector) in values.iter_mut().zip(simd.transpose(square)) {
                *values = simd.store(vector);
            }
        }
        let mut square = [simd.splat(0.0); LANES];
        for (vector, words) in square.iter_mut().zip(fields::<D, C>(simd, &values)) {
            *vector = simd.load(&cast(words));
        }
        let mut inputs = [[0.0; LANES]; LANES];
        for (words, vector) in inputs.iter_mut().zip(simd.transpose(square)) {
            *words = simd.store(vector);
        }
        for (step, words) in inputs[..steps.len()].iter().enumerate() {
            out[step * stride] = cast_slice(&words[..WORDS])[0];
        }
    }
}

/// Returns each word of an [`Input`], for the step in each lane.
#[inline(always)]
fn fields<D: IntegerDot, C: Coding>(simd: D::Simd, values: &[Line; STEP]) -> [Line<u32>; WORDS] {
    let largest = largest(simd, values, D::limits_pairs(C::BITS, C::ZERO));
    let inverse = vector!(simd, lane => larger(largest[lane], LEAST_MAGNITUDE).recip());
    let top = best_top_level(simd, values, inverse);
    let gain = vector!(simd, lane => top[lane] * inverse[lane]);
    let scale = vector!(simd, lane => larger(largest[lane], LEAST_MAGNITUDE) / top[lane]);

    // For each half of the step, these are the sums that `IntegerDot::start` takes.
    let (mut fields, mut sums) = ([[0; LANES]; _], [[[0i32; LANES]; 2]; 2]);
    for quad in 0..QUADS {
        let mut word = [0u32; LANES];
        unrolled!(byte in [0, 1, 2, 3] {
            let (values, sum) = (&values[4 * quad + byte], &mut sums[2 * quad / QUADS][byte / 2]);
            let levels = vector!(simd, lane => integer(values[lane], gain[lane]));
            word = vector!(simd, lane => word[lane] | (levels[lane] as u32 & 255) << (8 * byte));
            *sum = vector!(simd, lane => sum[lane].wrapping_add(levels[lane]));
        });
        fields[quad] = word;
    }
    let sums = |parts: usize, part: usize, lane: usize| {
        let [low, high] = [0, 1].map(|half| [sums[half][0][lane], sums[half][1][lane]]);
        match (parts, part) {
            (1, _) => [low[0].wrapping_add(high[0]), low[1].wrapping_add(high[1])],
            (_, 0) => low,
            _ => high,
        }
    };
    fields[QUADS] = cast(scale);
    for half in 0..C::SCALES {
        fields[QUADS + 1 + half] =
            vector!(simd, lane => D::start(sums(C::SCALES, half, lane), C::ZERO, C::BITS));
    }
    for half in 0..C::OFFSETS {
        fields[QUADS + 1 + C::SCALES + half] = vector!(simd, lane => {
            let [first, last] = sums(C::OFFSETS, half, lane);
            (scale[lane] * first.wrapping_add(last) as f32).to_bits()
        });
    }
    fields
}

/// Rounds a product to the nearest integer.
#[inline(always)]
fn integer(value: f32, gain: f32) -> i32 {
    value.mul_add(gain, ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()) as i32
}

/// Returns the largest magnitude of a value, or else of a value or the sum of a pair.
#[inline(always)]
fn largest<S: Simd>(simd: S, values: &[Line; STEP], limits_pairs: bool) -> Line {
    // As integers, magnitudes order as they do as floats, and NaN is largest, so it is not lost.
    let magnitude = |value: f32| value.abs().to_bits();
    let mut largest = [0u32; LANES];
    for [a, b] in values.as_chunks().0 {
        largest = vector!(simd, lane => {
            let both = if limits_pairs { magnitude(a[lane] + b[lane]) } else { 0 };
            largest[lane].max(magnitude(a[lane]).max(magnitude(b[lane])).max(both))
        });
    }
    cast(largest)
}

/// Returns the one of [`TOP_LEVELS`] with the least squared error.
///
/// It works on the fractions of numbers, in 16 bits that wrap. A level's fraction is its rounding error.
#[inline(always)]
fn best_top_level<S: Simd>(simd: S, values: &[Line; STEP], inverse: Line) -> Line {
    let gain = vector!(simd, lane => inverse[lane] * 65536.0);
    let mut ratios = [[0i16; 2 * LANES]; STEP / 2];
    for (ratios, [a, b]) in ratios.iter_mut().zip(values.as_chunks().0) {
        let pair = |lane: usize| {
            integer(a[lane], gain[lane]) & 0xffff | integer(b[lane], gain[lane]) << 16
        };
        *ratios = cast(vector!(simd, lane => pair(lane)));
    }
    let (mut best, mut least) = ([0.0; LANES], [f32::INFINITY; LANES]);
    for top in TOP_LEVELS {
        let mut squares = [0i16; 2 * LANES];
        for ratios in &ratios {
            for (square, ratio) in squares.iter_mut().zip(ratios) {
                let error = ratio.wrapping_mul(top);
                *square += ((i32::from(error) * i32::from(error >> 4)) >> 16) as i16;
            }
            squares = simd.in_registers(squares);
        }
        let (squares, top) = (cast::<_, Line<i32>>(squares), f32::from(top));
        let weight = (top * top).recip();
        let error = vector!(simd, lane => ((squares[lane] & 0xffff) + (squares[lane] >> 16)) as f32 * weight);
        best = vector!(simd, lane => if error[lane] < least[lane] { top } else { best[lane] });
        least = vector!(simd, lane => if error[lane] < least[lane] { error[lane] } else { least[lane] });
    }
    best
}
