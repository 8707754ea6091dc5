//! Attention over the prefix tree.
//!
//! A job is one group of rows and one KV head. It takes the group's keys one *span* of 64 positions
//! at a time. Each span is two small matrix products with a softmax between them, and its result is
//! merged into a running one. A mask hides each key from the rows that do not descend from it.
//!
//! The batch decides which rows share a group, so no result may depend on the grouping. Spans start at
//! fixed positions. A score sums over the head's elements in order. An output sums over a span's keys
//! in order of position or in integers, and a hidden key adds an exact zero. A span's softmax
//! denominator is a sum of integers.

mod arithmetic;
mod job;
mod product;
#[cfg(target_arch = "x86_64")]
pub(super) mod shorts;
mod span;
mod store;

use self::arithmetic::{Arithmetic, Floats};
use self::job::Job;
use super::Cpu;
use super::cache::{Block, Cache, Pages};
use super::isa::with_simd;
use super::plan::Plan;
use super::rows::Rows;
use super::simd::Features;
use crate::Attention;

/// The number of positions in a span, and so the most keys of it that a row sees.
const SPAN: u32 = 64;

/// Stores the batch's keys and values, and returns each row's weighted values.
pub fn attend(
    cpu: &Cpu,
    qkv: Rows,
    params: &Attention<Vec<f32>>,
    cache: &mut Cache,
    plan: &Plan,
) -> Rows {
    let layer = Layer { cpu, params, plan };
    match cache {
        Cache::F32(pages) => layer.in_floats(qkv, pages),
        Cache::F16(pages) => layer.in_floats(qkv, pages),
        Cache::Q8_0(pages) => layer.in_floats(qkv, pages),
        Cache::Q4_0(pages) => layer.in_floats(qkv, pages),
        #[cfg(target_arch = "x86_64")]
        Cache::Shorts(pages) => {
            super::isa::with_dot!(cpu.isa, dot => layer.run(shorts::Shorts(dot), qkv, pages))
        }
    }
}

#[derive(Clone, Copy)]
struct Layer<'a> {
    cpu: &'a Cpu,
    params: &'a Attention<Vec<f32>>,
    plan: &'a Plan,
}

impl Layer<'_> {
    fn in_floats<T: Block>(self, qkv: Rows, cache: &mut Pages<T>) -> Rows {
        with_simd!(self.cpu.isa, simd => self.run(Floats(simd), qkv, cache))
    }

    fn run<A: Arithmetic, T: Block>(self, arithmetic: A, qkv: Rows, cache: &mut Pages<T>) -> Rows {
        let (Self { cpu, params, plan }, heads) = (self, self.params.heads);
        let qkv = store::rotate_and_store(cpu, qkv, params, cache, plan);
        let mut out = Rows::for_overwrite(qkv.count(), heads.query_width());
        let mut groups = Vec::from_iter(&plan.groups);
        if params.only_logits_rows {
            groups.retain(|group| plan.logits_rows.iter().any(|row| group.rows.contains(row)));
            out.values_mut().fill(0.0);
        }
        let cells = out.disjoint();
        // Neighbouring jobs share a head, so one finds the keys that the last has read.
        cpu.pool.run(groups.len() * heads.kv, |index| {
            let group = groups[index % groups.len()];
            let rows = &plan.rows[group.rows.clone()];
            let job = Job { arithmetic, params, group, rows, kv_head: index / groups.len() };
            arithmetic.features().enable(
                #[inline(always)]
                || job.run(cache, &qkv, &cells),
            );
        });
        out
    }
}
