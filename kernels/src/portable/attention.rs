//! What attention does before and after its products: the norms, RoPE, and what a quantized cache
//! needs.

use anyhow::Result;
use candle_core::{DType, Tensor};

use super::cache::Cache;
use super::checked::{Checked, Reduction};
use super::plan::Plan;
use super::{Portable, normalize};
use crate::Attention;
use crate::kv::{Hadamard, KV_BLOCK, LEAST_QUERY};

pub(super) fn attend(
    backend: &Portable,
    qkv: &Tensor,
    params: &Attention<Tensor>,
    cache: &mut Cache,
    plan: &Plan,
) -> Result<Tensor> {
    let device = &backend.device.candle;
    cache.hold(plan.batch.slots_needed, device)?;
    let hadamard = cache.kv.hadamard(params.heads.size);
    let transform = |x: Tensor, size: Option<usize>| {
        let Some(size) = size else { return anyhow::Ok(x) };
        let matrix = backend.tables.borrow_mut().hadamard(size, device)?;
        Ok(x.contiguous()?.reshape(((), size))?.checked_matmul(&matrix)?.reshape(x.shape())?)
    };
    let (of_keys, of_values) = (hadamard.map(|own| own.keys), hadamard.map(|_| Hadamard::VALUES));

    let is_quantized = cache.kv.is_quantized();
    let pairs = if is_quantized { params.interleaved_pairs } else { 0 };
    let like_keys = |x| transform(interleave(x, params.heads.size, pairs)?, of_keys);

    let (queries, entries) = split(qkv, params, plan)?;
    if let Some([keys, values]) = entries {
        let entries = [like_keys(keys)?, transform(values, of_values)?];
        cache.write(&Tensor::cat(&entries, 1)?.flatten_from(1)?, plan)?;
    }
    let queries = if is_quantized { round_to_q8_0(&like_keys(queries)?)? } else { queries };
    let passes = plan.passes.iter().map(|tiles| tiles.attend(&queries, params, cache, &plan.batch));
    transform(Tensor::cat(&passes.collect::<Result<Vec<_>>>()?, 0)?, of_values)
}

/// Puts element `i + pairs` of each head after element `i`.
fn interleave(x: Tensor, size: usize, pairs: usize) -> Result<Tensor> {
    if pairs == 0 {
        return Ok(x);
    }
    let heads = x.reshape(((), size))?;
    let halves = heads.narrow(1, 0, 2 * pairs)?.reshape(((), 2, pairs))?;
    let mut parts = vec![halves.t()?.flatten_from(1)?];
    if size > 2 * pairs {
        parts.push(heads.narrow(1, 2 * pairs, size - 2 * pairs)?);
    }
    Ok(Tensor::cat(&parts, 1)?.reshape(x.shape())?)
}

fn round_to_q8_0(x: &Tensor) -> Result<Tensor> {
    let blocks = x.reshape(((), KV_BLOCK))?;
    let scales = (blocks.abs()?.reduce(Reduction::Max)?.maximum(LEAST_QUERY)? / 127.0)?;
    let levels = blocks.broadcast_div(&scales)?.round()?;
    Ok(levels.broadcast_mul(&scales.cast(DType::F16)?.cast(DType::F32)?)?.reshape(x.shape())?)
}

/// Returns the rows' queries, and their keys and values if they have any, after the norms and RoPE.
fn split(
    qkv: &Tensor,
    params: &Attention<Tensor>,
    plan: &Plan,
) -> Result<(Tensor, Option<[Tensor; 2]>)> {
    let heads = params.heads;
    let qkv = qkv.reshape((plan.batch.rows, (), heads.size))?;
    let part = |first: usize, count: usize, norm: &Option<_>, rotary: Option<usize>| {
        let mut x = qkv.narrow(1, first, count)?;
        if let Some(norm) = norm {
            x = normalize(&x, norm)?;
        }
        match rotary {
            Some(table) => rotate(&x, &plan.batch.angles[table]),
            None => Ok(x),
        }
    };
    let mut entries = None;
    if !params.reuses_kv {
        let keys = part(heads.query, heads.kv, &params.key_norm, params.rotary)?;
        let values = part(heads.query + heads.kv, heads.kv, &params.value_norm, None)?;
        entries = Some([keys, values]);
    }
    let queries = part(0, heads.query, &params.query_norm, params.rotary)?.flatten_from(1)?;
    let Some(scaling) = params.query_scaling else { return Ok((queries.contiguous()?, entries)) };
    let factors = plan.positions.iter().map(|&position| scaling.factor(position));
    let factors = Tensor::from_iter(factors, qkv.device())?.unsqueeze(1)?;
    Ok((queries.broadcast_mul(&factors)?, entries))
}

fn rotate(x: &Tensor, angles: &[Tensor; 2]) -> Result<Tensor> {
    let (rotated, size) = (2 * angles[0].dim(1)?, x.dim(2)?);
    let mut parts = vec![x.narrow(2, 0, rotated)?.contiguous()?.rope(angles)?];
    if size > rotated {
        parts.push(x.narrow(2, rotated, size - rotated)?);
    }
    Ok(Tensor::cat(&parts, 2)?)
}
