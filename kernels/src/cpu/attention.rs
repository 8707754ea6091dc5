//! Attention over the prefix tree.
//!
//! A job is one group of rows and one KV head. Its queries meet the group's keys 64 at a time, as
//! small matrix products, and a mask hides each key from the rows that do not descend from it.
//!
//! The batch decides which rows share a group, so no result may depend on the grouping. A score
//! sums over the head's elements in order. An output sums over the keys in order of position, where
//! a hidden key adds an exact zero. The softmax denominator is a sum of integers.

use std::sync::OnceLock;

use anyhow::{Result, ensure};

use super::Cpu;
use super::cache::{Block, Pages};
use super::isa::vectorized;
use super::math;
use super::memory::Buffer;
use super::rows::{DisjointRows, Rows};
use super::simd::{Features, LANES, Line, Simd};
use super::thread_pool::{ThreadPool, even_part};
use super::tile::{PANELS, Registers, STRIP, Sums, TILE_ROWS, Tile, add_tile};
use crate::batch::RowGroup;
use crate::kv::{Hadamard, KV_BLOCK, LEAST_QUERY};
use crate::states::Scan;
use crate::{Attention, Batch, KvType, Rotary, Row, StateLink};

const GROUP_ROWS: usize = 24;

/// What the CPU backend works out once for a batch, for all layers to use.
pub struct Plan {
    /// The batch's rows. No two share a slot.
    pub(super) rows: Vec<Row>,
    /// The row of each logits request.
    pub(super) logits_rows: Vec<usize>,
    pub(super) links: Vec<StateLink>,
    pub(super) scans: Vec<Scan>,
    slots_needed: usize,
    groups: Vec<RowGroup>,
    /// One matrix for each RoPE table, with each row's cosines and then its sines.
    angles: Vec<Rows>,
}

impl Plan {
    pub(super) fn new(pool: &ThreadPool, batch: &Batch, rotaries: &[Rotary]) -> Result<Self> {
        ensure!(batch.has_distinct_slots(), "two rows of a batch share a slot");
        let angles = |rotary: &Rotary| {
            Rows::for_overwrite(batch.rows.len(), 2 * rotary.frequencies.len()).update(
                pool,
                |row, out| {
                    let (cos, sin) = rotary.table(std::iter::once(batch.rows[row].position));
                    out.copy_from_slice(&[cos, sin].concat());
                },
            )
        };
        Ok(Self {
            rows: batch.rows.to_vec(),
            logits_rows: batch.logits_requests.iter().map(|request| request.row).collect(),
            links: batch.states.to_vec(),
            scans: batch.scans()?,
            slots_needed: batch.slots_needed(),
            groups: groups(pool, batch),
            angles: rotaries.iter().map(angles).collect(),
        })
    }
}

/// Groups the rows, with one range of them on each thread.
fn groups(pool: &ThreadPool, batch: &Batch) -> Vec<RowGroup> {
    let rows = batch.rows.len();
    let count = rows.div_ceil(2 * GROUP_ROWS).min(pool.threads());
    let ranges = Vec::from_iter((0..count).map(|_| OnceLock::new()));
    pool.run(count, |index| {
        _ = ranges[index].set(batch.groups(even_part(rows, count, index), GROUP_ROWS))
    });
    ranges.into_iter().filter_map(OnceLock::into_inner).flatten().collect()
}

/// Stores the batch's keys and values, and then runs one job for each group and KV head.
pub fn attend<T: Block>(
    cpu: &Cpu,
    qkv: Rows,
    params: &Attention<Vec<f32>>,
    cache: &mut Pages<T>,
    plan: &Plan,
) -> Rows {
    let heads = params.heads;
    let qkv = rotate_and_store(cpu, qkv, params, cache, plan);
    let mut out = Rows::for_overwrite(qkv.count(), heads.query_width());
    let cells = out.disjoint();
    cpu.pool.run(plan.groups.len() * heads.kv, |index| {
        let job = Job::new(params, cache, plan, index / heads.kv, index % heads.kv);
        vectorized!(cpu.isa, simd => job.run(simd, &qkv, &cells));
    });
    out
}

/// Applies the norms and RoPE in place, and writes the keys and values to their slots.
fn rotate_and_store<T: Block>(
    cpu: &Cpu,
    qkv: Rows,
    params: &Attention<Vec<f32>>,
    cache: &mut Pages<T>,
    plan: &Plan,
) -> Rows {
    let heads = params.heads;
    let writer = cache.writer(plan.slots_needed);
    qkv.update(&cpu.pool, |row, all| {
        vectorized!(cpu.isa, simd => {
            let (queries, entries) = all.split_at_mut(heads.query_width());
            let (keys, values) = entries.split_at_mut(entries.len() / 2);
            for (part, norm) in [(&mut *queries, &params.query_norm), (&mut *keys, &params.key_norm)] {
                if let Some(norm) = norm {
                    math::normalize(part, norm);
                }
                if let Some(table) = params.rotary {
                    let angles = plan.angles[table].row(row);
                    let (cos, sin) = angles.split_at(angles.len() / 2);
                    for head in part.chunks_exact_mut(heads.size) {
                        math::rotate(head, cos, sin);
                    }
                }
            }
            if let Some(scaling) = params.query_scaling {
                math::scale(queries, scaling.factor(plan.rows[row].position));
            }
            if let Some(norm) = &params.value_norm {
                math::normalize(values, norm);
            }
            if T::TYPE.is_quantized() {
                prepare_for_blocks(simd, T::TYPE, params, [queries, keys, values]);
            }
            // The mask hides a NaN key but not a NaN value, which would reach unrelated rows. So an
            // overflow is moved from the values to the keys.
            if !values.iter().fold(true, |fit, value| fit & (value.abs() <= T::MAX)) {
                values.fill(0.0);
                keys.fill(f32::NAN);
            }
            for (index, head) in entries.chunks_exact(heads.size).enumerate() {
                // SAFETY: the plan has checked that each row has a slot of its own.
                unsafe { writer.write(simd, plan.rows[row].slot, index, head) };
            }
        })
    })
}

/// Brings a row to the form in which llama.cpp multiplies its queries and quantizes the rest.
#[inline(always)]
fn prepare_for_blocks<S: Simd>(
    simd: S,
    kv: KvType,
    params: &Attention<Vec<f32>>,
    [queries, keys, values]: [&mut [f32]; 3],
) {
    let (size, pairs) = (params.heads.size, params.interleaved_pairs);
    let mut halves = Buffer::<f32>::for_overwrite(2 * pairs);
    for head in queries.chunks_exact_mut(size).chain(keys.chunks_exact_mut(size)) {
        halves.copy_from_slice(&head[..2 * pairs]);
        let (low, high) = halves.split_at(pairs);
        for ((pair, &low), &high) in head.as_chunks_mut().0.iter_mut().zip(low).zip(high) {
            *pair = [low, high];
        }
    }
    if let Some(hadamard) = kv.hadamard(size) {
        math::hadamard(queries, hadamard.keys);
        math::hadamard(keys, hadamard.keys);
        math::hadamard(values, Hadamard::VALUES);
    }
    for block in queries.as_chunks_mut::<KV_BLOCK>().0 {
        let scale = math::reduce(block, LEAST_QUERY, f32::abs, math::larger) / 127.0;
        let (gain, stored) = (scale.recip(), simd.store_f16(simd.splat(scale)));
        let scale = simd.store(simd.load_f16(&stored))[0];
        for value in block {
            *value = (*value * gain + math::ROUNDER - math::ROUNDER) * scale;
        }
    }
}

/// The attention of one group for one KV head. Query `i` is head `i % queries_per_kv` of the
/// group's row `i / queries_per_kv`.
struct Job<'a, T> {
    params: &'a Attention<Vec<f32>>,
    cache: &'a Pages<T>,
    group: &'a RowGroup,
    rows: &'a [Row],
    kv_head: usize,
    /// Keys before this are outside every row's window.
    first_key: usize,
}

impl<'a, T: Block> Job<'a, T> {
    fn new(
        params: &'a Attention<Vec<f32>>,
        cache: &'a Pages<T>,
        plan: &'a Plan,
        group: usize,
        kv_head: usize,
    ) -> Self {
        let group = &plan.groups[group];
        let rows = &plan.rows[group.rows.clone()];
        let oldest = rows.iter().map(|row| oldest_visible(params, row)).min();
        Self {
            params,
            cache,
            group,
            rows,
            kv_head,
            first_key: group.positions.partition_point(|&key| Some(key) < oldest),
        }
    }

    #[inline(always)]
    fn run<S: Simd>(&self, simd: S, qkv: &Rows, out: &DisjointRows) {
        let (size, per_kv) = (self.params.heads.size, self.params.heads.queries_per_kv());
        let count = self.rows.len() * per_kv;
        let columns = self.kv_head * per_kv * size..(self.kv_head + 1) * per_kv * size;
        let mut queries = Buffer::<f32>::for_overwrite(count * size);
        for (row, queries) in self.group.rows.clone().zip(queries.chunks_exact_mut(per_kv * size)) {
            queries.copy_from_slice(&qkv.row(row)[columns.clone()]);
        }

        let mut scores = self.scores(simd, &queries, count);
        let stride = scores.len() / count;
        let mut totals = Buffer::<f32>::for_overwrite(count);
        for (query, scores) in scores.chunks_exact_mut(stride).enumerate() {
            totals[query] = self.exponentiate(query, scores);
        }

        for start in (0..size).step_by(STRIP) {
            let width = STRIP.min(size - start);
            let sums = self.weighted_values(simd, &scores, count, start / LANES);
            for (query, (sums, total)) in sums.iter().zip(&*totals).enumerate() {
                let row = self.group.rows.start + query / per_kv;
                let column = columns.start + query % per_kv * size + start;
                // SAFETY: this job alone has these rows and heads.
                let out = unsafe { out.part(row, column..column + width) };
                let share = total.recip();
                for (out, sum) in out.iter_mut().zip(sums.as_flattened()) {
                    *out = sum * share;
                }
                if T::TYPE.hadamard(size).is_some() {
                    const { assert!(STRIP.is_multiple_of(Hadamard::VALUES)) };
                    math::hadamard(out, Hadamard::VALUES);
                }
            }
        }
    }

    /// Returns one row of scores for each query, padded to whole strips of keys.
    #[inline(always)]
    fn scores<S: Simd>(&self, simd: S, queries: &[f32], count: usize) -> Buffer<f32> {
        let size = self.params.heads.size;
        let slots = &self.group.slots[self.first_key..];
        let stride = slots.len().next_multiple_of(STRIP);
        let mut scores = Buffer::for_overwrite(count * stride);
        let mut keys = Buffer::<Sums>::zeroed(size.next_multiple_of(LANES));
        let mut sums = Buffer::<Sums>::for_overwrite(count);
        for (strip, slots) in slots.chunks(STRIP).enumerate() {
            for (panel, slots) in slots.chunks(LANES).enumerate() {
                let mut entries = [self.cache.entry(slots[0], self.kv_head); LANES];
                for (entry, &slot) in entries.iter_mut().zip(slots) {
                    *entry = self.cache.entry(slot, self.kv_head);
                }
                for (line, keys) in keys.as_chunks_mut::<LANES>().0.iter_mut().enumerate() {
                    let mut square = [simd.splat(0.0); LANES];
                    for lane in 0..LANES {
                        square[lane] = entries[lane][line / T::LINES].load(simd, line % T::LINES);
                    }
                    for (keys, vector) in keys.iter_mut().zip(simd.transpose(square)) {
                        keys[panel] = simd.store(vector);
                    }
                }
            }
            bytemuck::fill_zeroes(&mut sums);
            let panels = slots.len().div_ceil(LANES);
            add_product(simd, queries, size, &keys[..size], panels, &mut sums);
            for (scores, sums) in scores.chunks_exact_mut(stride).zip(&*sums) {
                scores[strip * STRIP..][..STRIP].copy_from_slice(sums.as_flattened());
            }
        }
        scores
    }

    /// Turns one query's scores into softmax numerators, and returns their sum.
    #[inline(always)]
    fn exponentiate(&self, query: usize, padded: &mut [f32]) -> f32 {
        let (params, per_kv) = (self.params, self.params.heads.queries_per_kv());
        let (row, bit) = (&self.rows[query / per_kv], 1 << (query / per_kv));
        let positions = &self.group.positions[self.first_key..];
        let seen_by = &self.group.seen_by[self.first_key..];
        // Whole vectors spare the loops below a scalar tail.
        let padded = &mut padded[..positions.len().next_multiple_of(LANES)];
        let (scores, padding) = padded.split_at_mut(positions.len());
        padding.fill(f32::NEG_INFINITY);

        for score in &mut *scores {
            *score *= params.scale;
        }
        if let Some(cap) = params.soft_cap {
            math::soft_cap(scores, cap);
        }
        let head = self.kv_head * per_kv + query % per_kv;
        if let Some(slopes) = &params.slopes {
            let slope = slopes[head];
            for (score, &position) in scores.iter_mut().zip(positions) {
                *score -= slope * (row.position as i32 - position as i32) as f32;
            }
        }
        let oldest = oldest_visible(params, row);
        for ((score, &position), &seen_by) in scores.iter_mut().zip(positions).zip(seen_by) {
            let visible = (seen_by & bit != 0) & (position >= oldest);
            *score = if visible { *score } else { f32::NEG_INFINITY };
        }

        let sink = params.sinks.as_ref().map_or(f32::NEG_INFINITY, |sinks| sinks[head]);
        let max = math::larger(math::max(padded), sink);
        for line in padded.as_chunks_mut::<LANES>().0 {
            for score in line {
                *score = math::exp(*score - max);
            }
        }
        unordered_sum(padded) + math::exp(sink - max)
    }

    /// Returns each query's weighted sum of one strip of the values, from line `first`.
    #[inline(always)]
    fn weighted_values<S: Simd>(
        &self,
        simd: S,
        weights: &[f32],
        count: usize,
        first: usize,
    ) -> Buffer<Sums> {
        let heads = self.params.heads;
        let panels = PANELS.min(heads.size.div_ceil(LANES) - first);
        let mut sums = Buffer::<Sums>::zeroed(count);
        let mut values = Buffer::<Sums>::for_overwrite(STRIP);
        for (strip, slots) in self.group.slots[self.first_key..].chunks(STRIP).enumerate() {
            for (values, &slot) in values.iter_mut().zip(slots) {
                let entry = &self.cache.entry(slot, heads.kv + self.kv_head)[first / T::LINES..];
                for panel in 0..PANELS {
                    values[panel] = simd.store(match entry.get(panel / T::LINES) {
                        Some(block) => block.load(simd, panel % T::LINES),
                        None => simd.splat(0.0),
                    });
                }
            }
            let (left, stride) = (&weights[strip * STRIP..], weights.len() / count);
            add_product(simd, left, stride, &values[..slots.len()], panels, &mut sums);
        }
        sums
    }
}

#[inline(always)]
fn oldest_visible<V>(params: &Attention<V>, row: &Row) -> u32 {
    params.window.map_or(0, |window| (row.position + 1).saturating_sub(window))
}

/// Sums values between 0 and 1 as multiples of 2⁻⁴², so that their order does not matter.
#[inline(always)]
fn unordered_sum(values: &[f32]) -> f32 {
    const ANCHOR: f64 = 1024.0;
    let mut units = 0u64;
    for &value in values {
        units = units.wrapping_add((f64::from(value) + ANCHOR).to_bits() - ANCHOR.to_bits());
    }
    (units as f64 * (ANCHOR * f64::EPSILON)) as f32
}

/// Adds `left · right` to the first `panels` panels of `sums`. Rows of `left` lie `stride` apart.
#[inline(always)]
fn add_product<S: Simd>(
    simd: S,
    left: &[f32],
    stride: usize,
    right: &[[Line; PANELS]],
    panels: usize,
    sums: &mut [Sums],
) {
    for (tile, sums) in sums.chunks_mut(TILE_ROWS).enumerate() {
        let left = &left[tile * TILE_ROWS * stride..];
        add_tile(&Product { simd, left, stride, right, panels }, sums);
    }
}

struct Product<'a, S> {
    simd: S,
    left: &'a [f32],
    stride: usize,
    right: &'a [[Line; PANELS]],
    panels: usize,
}

impl<S: Simd> Tile for Product<'_, S> {
    const ACCUMULATORS: usize = S::ACCUMULATORS;

    fn features(&self) -> impl Features {
        self.simd
    }

    #[inline(always)]
    fn add<const ROWS: usize, const WIDTH: usize>(&self, first: usize, sums: &mut [Sums; ROWS]) {
        match self.panels.saturating_sub(first) {
            0 => {}
            1 => self.add_panels::<ROWS, 1>(first, sums),
            2 if WIDTH > 2 => self.add_panels::<ROWS, 2>(first, sums),
            3 if WIDTH > 3 => self.add_panels::<ROWS, 3>(first, sums),
            _ => self.add_panels::<ROWS, WIDTH>(first, sums),
        }
    }
}

impl<S: Simd> Product<'_, S> {
    #[inline(always)]
    fn add_panels<const ROWS: usize, const WIDTH: usize>(
        &self,
        first: usize,
        sums: &mut [Sums; ROWS],
    ) {
        let Self { simd, right, .. } = *self;
        let mut left = [self.left; ROWS];
        for row in 0..ROWS {
            left[row] = &self.left[row * self.stride..][..right.len()];
        }
        let mut registers = Registers::<S, ROWS, WIDTH>::load(simd, sums, first);
        for depth in 0..right.len() {
            let mut vectors = [simd.splat(0.0); WIDTH];
            for panel in 0..WIDTH {
                vectors[panel] = simd.load(&right[depth][first + panel]);
            }
            for row in 0..ROWS {
                registers.add(simd, row, left[row][depth], &vectors);
            }
        }
        registers.store(simd, sums, first);
    }
}
