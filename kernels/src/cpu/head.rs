//! The LM head, fused with its log-softmax.
//!
//! Each strip of 64 logits shrinks to its maximum, its sum of exponentials and its best token while
//! it is still in cache. A row's strips then merge in order of index. A draw keeps a summary of its
//! own for each strip, at its temperature.

use bytemuck::{Pod, Zeroable};

use super::Cpu;
use super::isa::vectorized;
use super::math;
use super::matmul::{InputRows, Matrix, Patch};
use super::memory::{Buffer, Disjoint};
use super::rows::Rows;
use super::tile::STRIP;
use crate::draw::{self, inverse_cdf};
use crate::{Draw, LogitsRequest, Prediction};

const _: () = assert!(STRIP == draw::STRIP);

/// What is kept of one row's logits for one strip.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Summary {
    max: f32,
    /// The sum of `exp(logit - max)`.
    mass: f32,
    /// The most likely token, or the one that a draw would take.
    best: u32,
}

pub fn predict(
    cpu: &Cpu,
    x: &Rows,
    matrix: &Matrix,
    soft_cap: Option<f32>,
    requests: &[LogitsRequest],
) -> Vec<Prediction> {
    let strips = matrix.strip_count();
    let mut summaries = Buffer::<Summary>::for_overwrite(requests.len() * strips);
    let mut predictions = Vec::from_iter(requests.iter().map(|request| Prediction {
        logprobs: vec![f32::NAN; request.targets.len()],
        ..Prediction::default()
    }));
    let mut draw_summaries = Vec::from_iter(
        requests.iter().map(|request| vec![Summary::zeroed(); request.draws.len() * strips]),
    );

    let summary_cells = Disjoint::new(&mut summaries);
    let draw_cells = Vec::from_iter(draw_summaries.iter_mut().map(|row| Disjoint::new(row)));
    let target_cells =
        Vec::from_iter(predictions.iter_mut().map(|p| Disjoint::new(&mut p.logprobs)));
    let write_row = &|row, out: &mut [f32]| out.copy_from_slice(x.row(row));
    matrix.multiply(cpu, InputRows::new(x.count(), x.width(), write_row), &|patch: Patch| {
        vectorized!(cpu.isa, {
            for (row, logits) in patch.rows.zip(patch.sums) {
                if let Some(cap) = soft_cap {
                    math::soft_cap(logits, cap);
                }
                logits[patch.outputs.len()..].fill(f32::NEG_INFINITY);
                for (index, &target) in requests[row].targets.iter().enumerate() {
                    if patch.outputs.contains(&(target as usize)) {
                        // SAFETY: one patch holds this row's logit for the target.
                        let cell = unsafe { target_cells[row].part(index..index + 1) };
                        cell[0] = logits[target as usize - patch.outputs.start];
                    }
                }
                for (index, draw) in requests[row].draws.iter().enumerate() {
                    let index = index * strips + patch.strip;
                    // SAFETY: one patch holds this strip of this row.
                    let cell = unsafe { draw_cells[row].part(index..index + 1) };
                    cell[0] = sample_in_strip(logits, patch.outputs.start as u32, draw);
                }
                let index = row * strips + patch.strip;
                // SAFETY: one patch holds this strip of this row.
                let cell = unsafe { summary_cells.part(index..index + 1) };
                cell[0] = summarize(logits, patch.outputs.start as u32);
            }
        })
    });

    let (summaries, cells) = (&*summaries, Disjoint::new(&mut predictions));
    cpu.pool.run(requests.len(), |row| {
        // SAFETY: each row is one job.
        let prediction = &mut unsafe { cells.part(row..row + 1) }[0];
        vectorized!(cpu.isa, {
            merge(&summaries[row * strips..][..strips], prediction);
            for (strips, draw) in draw_summaries[row].chunks(strips).zip(&requests[row].draws) {
                prediction.drawn.push(sample_across_strips(strips, draw));
            }
        });
    });
    predictions
}

#[inline(always)]
fn summarize(logits: &mut [f32; STRIP], first_token: u32) -> Summary {
    let max = math::max(logits);
    let mut best = STRIP as u32;
    for (index, logit) in logits.iter_mut().enumerate() {
        best = best.min(if *logit == max { index } else { STRIP } as u32);
        *logit = math::exp(*logit - max);
    }
    Summary { max, mass: math::sum(logits), best: first_token + best }
}

/// Summarizes a strip at the draw's temperature, with the token that the draw takes if it picks
/// this strip.
#[inline(always)]
fn sample_in_strip(logits: &[f32; STRIP], first_token: u32, draw: &Draw) -> Summary {
    let (max, mut masses) = (math::max(logits), *logits);
    for logit in &mut masses {
        *logit = math::exp((*logit - max) / draw.temperature);
    }
    let best = first_token + inverse_cdf(masses.iter().copied(), draw.token_uniform) as u32;
    Summary { max, mass: math::sum(&masses), best }
}

/// Picks a strip by its mass, and returns the token that was sampled in it.
#[inline(always)]
fn sample_across_strips(strips: &[Summary], draw: &Draw) -> u32 {
    let max = strips.iter().map(|strip| strip.max).fold(f32::NEG_INFINITY, math::larger);
    let mut masses = Vec::with_capacity(strips.len());
    for strip in strips {
        masses.push(strip.mass * math::exp((strip.max - max) / draw.temperature));
    }
    strips[inverse_cdf(masses.iter().copied(), draw.strip_uniform)].best
}

/// Turns the targets' logits into log-probabilities.
#[inline(always)]
fn merge(strips: &[Summary], prediction: &mut Prediction) {
    let mut top = strips[0];
    for strip in strips {
        if strip.max > top.max {
            top = *strip;
        }
    }
    let mut mass = 0.0;
    for strip in strips {
        mass += f64::from(strip.mass * math::exp(strip.max - top.max));
    }
    let log_total = f64::from(top.max) + mass.ln();
    for logprob in &mut prediction.logprobs {
        *logprob = (f64::from(*logprob) - log_total) as f32;
    }
    prediction.best = top.best;
    prediction.finite = log_total.is_finite() && prediction.logprobs.iter().all(|p| p.is_finite());
}
