//! Shares what the weights leave of each GPU among the batch, the recurrent states and the KV cache.

use anyhow::Result;
use corvid_diagnostics::refuse;
use corvid_kernels::Platform;
use indicatif::HumanBytes;

use super::{GPU_WORKING_BYTES, MIB, MIN_DEFAULT_STATES, MOST_DEFAULT_STATES};
use crate::backends::engine::{FEWEST_STATES, Limits, SPARE_STATES};

/// This is four times the engine's window. A larger cache would stand empty.
const MOST_SLOTS: usize = 1 << 18;
const FEWEST_SLOTS: usize = 256;

/// Metal's kernels index with 32 bits, and an entry may be as small as 2 bytes.
const MAX_LAYER_BYTES: usize = 2 * i32::MAX as usize;

const NO_ROOM: &str = "pass a smaller --precision, or more GPUs in --device";

/// One GPU, with its weights loaded.
#[derive(Debug, Clone, Copy)]
pub struct GpuSpace {
    pub free: usize,
    /// The size of one token's keys and values in its layers, and of one recurrent state there.
    pub kv_bytes: usize,
    pub state_bytes: usize,
}

#[derive(Debug, Clone, Copy)]
pub struct GpuBudget {
    pub platform: Platform,
    /// One token's keys and values in the layer where they are largest.
    pub entry_bytes: usize,
    /// One token's activations at their widest.
    pub row_bytes: usize,
    /// The batch size that the user asked for, and the bytes of KV and of states.
    pub batch_tokens: Option<usize>,
    pub kv: Option<usize>,
    pub states: Option<usize>,
}

impl GpuBudget {
    pub fn limits(self, gpus: &[GpuSpace]) -> Result<Limits> {
        let least_free = gpus.iter().map(|gpu| gpu.free).min().unwrap_or(0);
        let largest = if self.platform == Platform::Cuda { 8192 } else { 1024 };
        let filling = 1 << (least_free / 4 / self.row_bytes).clamp(64, largest).ilog2();
        let batch_tokens = self.batch_tokens.unwrap_or(filling);
        let working = batch_tokens.saturating_mul(self.row_bytes).saturating_add(GPU_WORKING_BYTES);
        let left = |gpu: &GpuSpace| GpuSpace { free: gpu.free - working.min(gpu.free / 2), ..*gpu };
        let gpus = Vec::from_iter(gpus.iter().map(left));
        let states = self.state_count(&gpus)?;
        let reserved = states.map_or(0, |count| count + SPARE_STATES);
        let layer_bytes = gpus.iter().filter_map(|gpu| {
            let free = gpu.free - reserved * gpu.state_bytes;
            free.saturating_mul(self.entry_bytes).checked_div(gpu.kv_bytes)
        });
        let mut layer_bytes = layer_bytes.min().unwrap_or(0).clamp(1, MAX_LAYER_BYTES);
        if self.platform == Platform::Metal {
            // candle rounds each buffer up to a power of two.
            layer_bytes = 1 << layer_bytes.ilog2();
        }
        let most = layer_bytes / self.entry_bytes;
        let token_bytes = gpus.iter().map(|gpu| gpu.kv_bytes).sum::<usize>();
        let kv_tokens = match (self.kv, self.platform) {
            (Some(bytes), _) => (bytes / token_bytes).max(1),
            (None, Platform::Cuda) => (most * 9 / 10).clamp(FEWEST_SLOTS, MOST_SLOTS),
            // Its memory is also every other program's.
            (None, Platform::Metal) => (most / 2).clamp(FEWEST_SLOTS, MOST_SLOTS / 4),
        };
        if kv_tokens > most {
            let fix = match self.kv {
                Some(_) => format!("lower --kv-memory to {} or less", most * token_bytes / MIB),
                None if states.and(self.states).is_some() => "lower --state-memory".into(),
                None => NO_ROOM.into(),
            };
            let space = HumanBytes((most * token_bytes) as u64);
            refuse!("beside the weights there is only {space} for keys and values; {fix}");
        }
        Ok(Limits {
            batch_tokens,
            kv_tokens,
            kv_is_strict: true,
            states,
            overlap: true,
            thin_batch: 0,
        })
    }

    /// Returns how many recurrent states to keep, if the model has any.
    fn state_count(self, gpus: &[GpuSpace]) -> Result<Option<usize>> {
        let fitting = gpus.iter().filter_map(|gpu| gpu.free.checked_div(gpu.state_bytes)).min();
        let Some(most) = fitting.map(|count| count.saturating_sub(SPARE_STATES)) else {
            return Ok(None);
        };
        let size = gpus.iter().map(|gpu| gpu.state_bytes).sum::<usize>();
        let share = if self.platform == Platform::Cuda { most / 2 } else { most / 8 };
        let count = match self.states {
            Some(bytes) => bytes / size,
            None => share.clamp(MIN_DEFAULT_STATES, MOST_DEFAULT_STATES),
        };
        if count > most {
            let fix = match most {
                FEWEST_STATES.. => {
                    format!("lower --state-memory to {} or less", (most * size).div_ceil(MIB))
                }
                _ => NO_ROOM.into(),
            };
            refuse!("beside the weights there is room for only {most} recurrent states; {fix}");
        }
        Ok(Some(count))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: usize = 1024 * MIB;

    /// These are Llama-3.1-8B's sizes.
    const BUDGET: GpuBudget = GpuBudget {
        platform: Platform::Cuda,
        entry_bytes: 4096,
        row_bytes: 360_448,
        batch_tokens: None,
        kv: None,
        states: None,
    };

    fn dense(free: usize, layers: usize) -> GpuSpace {
        GpuSpace { free, kv_bytes: layers * BUDGET.entry_bytes, state_bytes: 0 }
    }

    /// These are the sizes of a Qwen3.5 of 27B, of whose 64 layers 16 have keys and values.
    #[test]
    fn states_and_keys_share_each_device() {
        let whole = GpuSpace { free: 24 * GIB, kv_bytes: 16 * 4096, state_bytes: 150 * MIB };
        let only_states = GpuSpace { free: 3 * GIB, kv_bytes: 0, state_bytes: 9 * MIB };
        for gpus in [&[whole][..], &[only_states, whole]] {
            let limits = BUDGET.limits(gpus).unwrap();
            let states = limits.states.unwrap();
            assert!(states > 50 && limits.kv_tokens > 100_000, "{limits:?}");
            for gpu in gpus {
                let cache =
                    (states + SPARE_STATES) * gpu.state_bytes + limits.kv_tokens * gpu.kv_bytes;
                assert!(cache + limits.batch_tokens * BUDGET.row_bytes < gpu.free, "{limits:?}");
            }
        }
        let asking = |mib: usize| GpuBudget { states: Some(mib * MIB), ..BUDGET }.limits(&[whole]);
        assert_eq!(asking(1000).unwrap().states, Some(6));
        assert!(asking(24_000).unwrap_err().to_string().contains("lower --state-memory"));
    }

    #[test]
    fn the_batch_and_the_pool_fit_every_device() {
        for (platform, free) in [Platform::Cuda, Platform::Metal]
            .into_iter()
            .flat_map(|p| [1, 3, 8, 20, 64].map(|f| (p, f)))
        {
            let gpus = [dense(70 * GIB, 12), dense(free * GIB, 20)];
            let limits = GpuBudget { platform, ..BUDGET }.limits(&gpus).unwrap();
            let layer = limits.kv_tokens * BUDGET.entry_bytes;
            let layer = if platform == Platform::Metal { layer.next_power_of_two() } else { layer };
            let used = 20 * layer + limits.batch_tokens * BUDGET.row_bytes;
            assert!(
                used < free * GIB && limits.kv_tokens >= limits.batch_tokens,
                "{limits:?} in {free}"
            );
        }
    }

    #[test]
    fn a_large_gpu_gets_a_large_batch_and_a_full_one_is_refused() {
        let space = |free| [dense(free, 32)];
        let limits = BUDGET.limits(&space(64 * GIB)).unwrap();
        assert_eq!((limits.batch_tokens, limits.kv_tokens), (8192, MOST_SLOTS));
        let refusal =
            |budget: GpuBudget, free| budget.limits(&space(free)).unwrap_err().to_string();
        assert!(refusal(BUDGET, 20 * MIB).contains("smaller --precision"));
        assert!(
            refusal(GpuBudget { kv: Some(9 * GIB), ..BUDGET }, 8 * GIB)
                .contains("lower --kv-memory")
        );
    }
}
