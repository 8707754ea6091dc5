//! The attention of one group of rows for one KV head, with a running softmax.
//!
//! Scores are kept in bits, not nats, since a power of two is the cheaper to compute.

use std::f32::consts::LOG2_E;
use std::ops::Range;

use super::SPAN;
use super::arithmetic::Arithmetic;
use super::product::Product;
use super::span::Strip;
use crate::batch::RowGroup;
use crate::cpu::cache::{Block, Pages};
use crate::cpu::math::{self, exp2, larger};
use crate::cpu::memory::Buffer;
use crate::cpu::rows::{DisjointRows, Rows};
use crate::cpu::simd::{Features, LANES, Simd, vector};
use crate::cpu::tile::{PANELS, STRIP, Sums, TILE_ROWS};
use crate::kv::Hadamard;
use crate::{Attention, Row};

/// So many queries go through a span together, which keeps their scores in L1.
const CHUNK: usize = 5 * TILE_ROWS;

/// One number for each query of a chunk.
type PerQuery<T = f32> = [T; CHUNK.next_multiple_of(LANES)];

/// The largest score of a query that has seen no key. It is finite, so differences are not NaN.
const NO_SCORE: f32 = -1e30;

/// Query `i` is head `i % queries_per_kv` of the group's row `i / queries_per_kv`.
#[derive(Clone, Copy)]
pub struct Job<'a, A> {
    pub arithmetic: A,
    pub params: &'a Attention<Vec<f32>>,
    pub group: &'a RowGroup,
    pub rows: &'a [Row],
    pub kv_head: usize,
}

/// Some queries, and their softmax over the spans so far.
struct Chunk {
    queries: Range<usize>,
    words: Buffer<f32>,
    scales: PerQuery,
    largest: PerQuery,
    /// The sum of two to the power of each score less the largest.
    mass: PerQuery,
    /// The values, weighted by those powers: for each 64 elements, one row for each query.
    outputs: Buffer<Sums>,
}

impl<A: Arithmetic> Job<'_, A> {
    #[inline(always)]
    pub fn run<T: Block>(self, cache: &Pages<T>, qkv: &Rows, out: &DisjointRows) {
        let (heads, positions) = (self.params.heads, &self.group.positions);
        let count = self.rows.len() * heads.queries_per_kv();
        let mut chunks = Vec::new();
        for first in (0..count).step_by(CHUNK) {
            chunks.push(self.start(first..count.min(first + CHUNK), qkv));
        }

        let oldest = self.rows.iter().map(|row| self.oldest_visible(row)).min();
        let mut first = positions.partition_point(|&key| Some(key) < oldest);
        let mut strips = vec![Strip::new(heads.size)];
        let mut scratch = Buffer::<Sums>::for_overwrite(2 * CHUNK);
        while let Some(position) = positions.get(first) {
            let end = positions.partition_point(|key| key / SPAN <= position / SPAN);
            let needed = (end - first).div_ceil(STRIP);
            if needed > strips.len() {
                strips.resize_with(needed, || Strip::new(heads.size));
                scratch = Buffer::for_overwrite((needed + 1) * CHUNK);
            }
            for strip in &mut strips[..needed] {
                let range = first..end.min(first + STRIP);
                first = range.end;
                strip.gather(self.arithmetic, (cache, self.kv_head), self.group, range);
                strip.is_plain = self.is_plain(strip);
            }
            self.add_span(&strips[..needed], &mut chunks, &mut scratch);
        }

        for chunk in &chunks {
            self.finish(chunk, T::TYPE.hadamard(heads.size).is_some(), out);
        }
    }

    /// Returns a query's row in the group, and its head.
    #[inline(always)]
    fn locate(self, query: usize) -> (usize, usize) {
        let per_kv = self.params.heads.queries_per_kv();
        (query / per_kv, self.kv_head * per_kv + query % per_kv)
    }

    #[inline(always)]
    fn oldest_visible(self, row: &Row) -> u32 {
        self.params.window.map_or(0, |window| (row.position + 1).saturating_sub(window))
    }

    #[inline(always)]
    fn start(self, queries: Range<usize>, qkv: &Rows) -> Chunk {
        let size = self.params.heads.size;
        let mut chunk = Chunk {
            words: Buffer::for_overwrite(queries.len() * size / A::PER_WORD),
            scales: [0.0; _],
            largest: [NO_SCORE; _],
            mass: [0.0; _],
            outputs: Buffer::zeroed(queries.len() * size.div_ceil(STRIP)),
            queries: queries.clone(),
        };
        for (index, words) in chunk.words.chunks_exact_mut(size / A::PER_WORD).enumerate() {
            let (row, head) = self.locate(queries.start + index);
            let query = &qkv.row(self.group.rows.start + row)[head * size..][..size];
            let scale = self.arithmetic.pack_query(query, words);
            chunk.scales[index] = scale * self.params.scale * LOG2_E;
            if let Some(sinks) = &self.params.sinks {
                (chunk.largest[index], chunk.mass[index]) = (sinks[head] * LOG2_E, 1.0);
            }
        }
        chunk
    }

    /// Not inlined, this is compiled once for all types of cache.
    #[inline(never)]
    fn add_span(self, strips: &[Strip], chunks: &mut [Chunk], scratch: &mut [Sums]) {
        let (totals, scores) = scratch.split_at_mut(CHUNK);
        self.arithmetic.features().enable(
            #[inline(always)]
            || {
                for chunk in chunks {
                    self.add_to_chunk(strips, chunk, scores, &mut totals[..chunk.queries.len()]);
                }
            },
        );
    }

    #[inline(always)]
    fn add_to_chunk(
        self,
        strips: &[Strip],
        chunk: &mut Chunk,
        scores: &mut [Sums],
        totals: &mut [Sums],
    ) {
        let (arithmetic, count) = (self.arithmetic, chunk.queries.len());
        let mut largest: PerQuery = [NO_SCORE; _];
        for (strip, scores) in strips.iter().zip(scores.chunks_exact_mut(count)) {
            self.score(strip, chunk, scores, &mut largest);
        }
        let (mut units, mut peaks): (PerQuery<u32>, PerQuery) = ([0; _], [0.0; _]);
        for (strip, scores) in strips.iter().zip(scores.chunks_exact_mut(count)) {
            for (query, scores) in scores.iter_mut().enumerate() {
                let (sum, peak) =
                    exponentiate::<A>(arithmetic.simd(), strip, scores, largest[query]);
                units[query] = units[query].wrapping_add(sum);
                peaks[query] = f32::from_bits(peaks[query].to_bits().max(peak));
            }
        }
        for scores in scores.chunks_exact_mut(count).take(strips.len()) {
            for (weights, &peak) in scores.iter_mut().zip(&peaks) {
                arithmetic.pack_weights(weights, peak);
            }
        }

        let (mut old, mut new): (PerQuery, PerQuery) = ([0.0; _], [0.0; _]);
        for query in 0..largest.len() {
            let overall = larger(chunk.largest[query], largest[query]);
            let (share, mass) = (exp2(largest[query] - overall), units[query] as i32 as f32 * UNIT);
            old[query] = exp2(chunk.largest[query] - overall);
            new[query] = share * A::weight_scale(peaks[query]);
            chunk.mass[query] = mass.mul_add(share, chunk.mass[query] * old[query]);
            chunk.largest[query] = overall;
        }

        for (part, outputs) in chunk.outputs.chunks_exact_mut(count).enumerate() {
            let panels = PANELS.min(self.params.heads.size.div_ceil(LANES) - part * PANELS);
            for (index, strip) in strips.iter().enumerate() {
                let (left, right) =
                    (bytemuck::cast_slice(&scores[index * count..]), strip.values(part));
                Product { arithmetic, left, stride: STRIP, right, panels, continues: index > 0 }
                    .write(totals);
            }
            for (query, (outputs, totals)) in outputs.iter_mut().zip(&*totals).enumerate() {
                let (old, new) = (old[query], new[query]);
                for (output, totals) in outputs.iter_mut().zip(totals) {
                    let sums = arithmetic.to_f32(totals);
                    *output = vector!(arithmetic.simd(), lane => sums[lane].mul_add(new, output[lane] * old));
                }
            }
        }
    }

    /// Writes each query's scores for a strip, and raises `largest` to them.
    #[inline(always)]
    fn score(self, strip: &Strip, chunk: &Chunk, scores: &mut [Sums], largest: &mut PerQuery) {
        let (arithmetic, stride) = (self.arithmetic, self.params.heads.size / A::PER_WORD);
        let (right, panels) = (&strip.keys[..stride], strip.len.div_ceil(LANES));
        Product { arithmetic, left: &chunk.words, stride, right, panels, continues: false }
            .write(scores);

        for (query, scores) in scores.iter_mut().enumerate() {
            let (simd, scale) = (arithmetic.simd(), chunk.scales[query]);
            for (line, key_scales) in scores.iter_mut().zip(&strip.key_scales) {
                let products = arithmetic.to_f32(line);
                *line = match A::PER_WORD {
                    1 => vector!(simd, lane => products[lane] * scale),
                    _ => vector!(simd, lane => products[lane] * key_scales[lane] * scale),
                };
            }
            if !strip.is_plain {
                self.adjust(strip, chunk.queries.start + query, scores);
            }
            let mut top = [NO_SCORE; LANES];
            for line in scores {
                top = vector!(simd, lane => larger(top[lane], line[lane]));
            }
            largest[query] = larger(largest[query], math::max(&top));
        }
    }

    #[inline(always)]
    fn is_plain(self, strip: &Strip) -> bool {
        strip.seen_by.iter().fold(!0, |all, own| all & own) == !(!0 << self.rows.len())
            && (self.params.soft_cap.is_none() && self.params.slopes.is_none())
            && (self.params.window.is_none()
                || self.rows.iter().all(|row| self.oldest_visible(row) <= strip.positions[0]))
    }

    /// Applies the soft cap, ALiBi and the mask to one query's scores.
    #[inline(always)]
    fn adjust(self, strip: &Strip, query: usize, scores: &mut Sums) {
        let (scores, (index, head)) = (scores.as_flattened_mut(), self.locate(query));
        let (row, positions) = (&self.rows[index], &strip.positions);
        if let Some(cap) = self.params.soft_cap {
            math::soft_cap(scores, cap * LOG2_E);
        }
        if let Some(slopes) = &self.params.slopes {
            let slope = slopes[head] * LOG2_E;
            for (score, &position) in scores.iter_mut().zip(positions) {
                *score -= slope * (row.position as i32 - position as i32) as f32;
            }
        }
        let oldest = self.oldest_visible(row);
        for ((score, &position), &seen_by) in scores.iter_mut().zip(positions).zip(&strip.seen_by) {
            let visible = (seen_by >> index & 1 != 0) & (position >= oldest);
            *score = if visible { *score } else { f32::NEG_INFINITY };
        }
    }

    #[inline(always)]
    fn finish(self, chunk: &Chunk, is_transformed: bool, out: &DisjointRows) {
        let size = self.params.heads.size;
        for (part, outputs) in chunk.outputs.chunks_exact(chunk.queries.len()).enumerate() {
            for ((query, outputs), mass) in chunk.queries.clone().zip(outputs).zip(&chunk.mass) {
                let (row, head) = self.locate(query);
                let columns =
                    head * size + part * STRIP..head * size + size.min((part + 1) * STRIP);
                // SAFETY: this job alone has these rows and heads.
                let (out, share) =
                    (unsafe { out.part(self.group.rows.start + row, columns) }, mass.recip());
                for (out, sum) in out.iter_mut().zip(outputs.as_flattened()) {
                    *out = sum * share;
                }
                if is_transformed {
                    const { assert!(STRIP.is_multiple_of(Hadamard::VALUES)) };
                    math::hadamard(out, Hadamard::VALUES);
                }
            }
        }
    }
}

/// Powers are summed as multiples of this, so that their order does not matter.
const UNIT: f32 = f32::EPSILON;

/// Turns scores into the weights of the stored values. Returns the sum of the powers in units, and the
/// bits of the largest weight. As bits, a NaN is the largest.
#[inline(always)]
fn exponentiate<A: Arithmetic>(
    simd: A::Simd,
    strip: &Strip,
    scores: &mut Sums,
    largest: f32,
) -> (u32, u32) {
    let (mut sums, mut peaks) = ([0u32; LANES], [0; LANES]);
    for panel in 0..strip.panels.min(PANELS) {
        let (line, scales) = (scores[panel], &strip.value_scales[panel]);
        let mut weights = vector!(simd, lane => exp2(line[lane] - largest));
        sums = vector!(simd, lane => sums[lane].wrapping_add((weights[lane] + 1.0).to_bits()));
        if A::PER_WORD > 1 {
            weights = vector!(simd, lane => weights[lane] * scales[lane]);
            peaks = vector!(simd, lane => weights[lane].to_bits().max(peaks[lane]));
        }
        scores[panel] = weights;
    }
    let ones = 1f32.to_bits().wrapping_mul((strip.panels * LANES) as u32);
    (
        sums.into_iter().fold(0, u32::wrapping_add).wrapping_sub(ones),
        peaks.into_iter().fold(0, u32::max),
    )
}
