//! Keeps within `ulimit -v`, which many clusters set. Past that limit an allocation fails, which aborts.

use anyhow::Result;
use corvid_diagnostics::refuse;
use corvid_kernels::process;
use corvid_models::{Footprint, Model};
use indicatif::HumanBytes;

use super::WORKING_BYTES;

/// The tokens of a KV page, which is taken whole, and of a usual batch.
const PAGE_TOKENS: usize = 128;
const BATCH_TOKENS: usize = 256;

/// A tensor is mapped, converted and then packed, perhaps beside its twin.
const COPIES_AT_LOAD: usize = 4;

/// Limits the allocator's reserves to an eighth. A front calls this before it starts any thread.
pub fn spare_address_space() {
    if let Some(limit) = process::address_space() {
        process::limit_allocator_reserves(limit / 8);
    }
}

/// Returns what the allocator, the program and its threads' stacks leave, if there is a limit.
pub fn available() -> Option<usize> {
    process::address_space().map(|limit| limit / 4 * 3)
}

/// `cache_bytes` is the budget for keys, values and recurrent states.
pub fn check(model: &Model, footprint: &Footprint, cache_bytes: usize) -> Result<()> {
    let Some(available) = available() else { return Ok(()) };
    let (architecture, weights) = (&model.architecture, footprint.weight_bytes);
    let running = weights.saturating_add(cache_bytes).min(usize::MAX / 2)
        + PAGE_TOKENS * architecture.kv_bytes_per_token(footprint.kv)
        + BATCH_TOKENS * architecture.activation_bytes_per_token();
    let largest =
        weights as f64 * architecture.largest_tensor() as f64 / architecture.parameters() as f64;
    let needed = running.max(COPIES_AT_LOAD * largest as usize) + WORKING_BYTES;
    if needed > available {
        let [needed, limit] = [needed, available].map(|bytes| HumanBytes(bytes as u64 / 3 * 4));
        refuse!(
            "the model needs {needed} of address space at {}, and `ulimit -v` allows {limit}; \
             raise that, or pass a smaller --precision or --kv-memory",
            footprint.precision
        );
    }
    Ok(())
}
