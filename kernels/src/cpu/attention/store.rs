//! The steps before attention's products: norms, RoPE, and writing the cache.

use crate::cpu::Cpu;
use crate::cpu::cache::{Block, Pages};
use crate::cpu::isa::vectorized;
use crate::cpu::math;
use crate::cpu::memory::Buffer;
use crate::cpu::plan::Plan;
use crate::cpu::rows::Rows;
use crate::cpu::simd::Simd;
use crate::kv::{Hadamard, KV_BLOCK, LEAST_QUERY};
use crate::{Attention, KvType};

/// Applies the norms and RoPE in place, and writes the keys and values to their slots.
pub fn rotate_and_store<T: Block>(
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
