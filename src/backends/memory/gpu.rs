//! Shares what the weights leave of each GPU between the batch and the KV cache.

use anyhow::Result;
use corvid_diagnostics::refuse;
use corvid_kernels::Platform;
use indicatif::HumanBytes;

use super::{GPU_WORKING_BYTES, MIB};
use crate::backends::engine::Limits;

/// This is four times the engine's window. A larger cache would stand empty.
const MOST_SLOTS: usize = 1 << 18;
const FEWEST_SLOTS: usize = 256;

/// Metal's kernels index with 32 bits, and an entry may be as small as 2 bytes.
const MAX_LAYER_BYTES: usize = 2 * i32::MAX as usize;

/// One GPU, with its weights loaded.
#[derive(Debug, Clone, Copy)]
pub struct GpuSpace {
    pub free: usize,
    pub layers: usize,
}

#[derive(Debug, Clone, Copy)]
pub struct GpuBudget {
    pub platform: Platform,
    /// One token's keys and values in one layer.
    pub entry_bytes: usize,
    /// One token's activations at their widest.
    pub row_bytes: usize,
    /// The batch size that the user asked for, and the bytes of KV.
    pub batch_tokens: Option<usize>,
    pub kv: Option<usize>,
}

impl GpuBudget {
    pub fn limits(self, gpus: &[GpuSpace]) -> Result<Limits> {
        let least_free = gpus.iter().map(|gpu| gpu.free).min().unwrap_or(0);
        let largest = if self.platform == Platform::Cuda { 8192 } else { 1024 };
        let filling = 1 << (least_free / 4 / self.row_bytes).clamp(64, largest).ilog2();
        let batch_tokens = self.batch_tokens.unwrap_or(filling);
        let working = batch_tokens.saturating_mul(self.row_bytes).saturating_add(GPU_WORKING_BYTES);
        let layer_bytes =
            gpus.iter().map(|gpu| (gpu.free - working.min(gpu.free / 2)) / gpu.layers);
        let mut layer_bytes = layer_bytes.min().unwrap_or(0).clamp(1, MAX_LAYER_BYTES);
        if self.platform == Platform::Metal {
            // candle rounds each buffer up to a power of two.
            layer_bytes = 1 << layer_bytes.ilog2();
        }
        let most = layer_bytes / self.entry_bytes;
        let token_bytes = self.entry_bytes * gpus.iter().map(|gpu| gpu.layers).sum::<usize>();
        let kv_tokens = match (self.kv, self.platform) {
            (Some(bytes), _) => (bytes / token_bytes).max(1),
            (None, Platform::Cuda) => (most * 9 / 10).clamp(FEWEST_SLOTS, MOST_SLOTS),
            // Its memory is also every other program's.
            (None, Platform::Metal) => (most / 2).clamp(FEWEST_SLOTS, MOST_SLOTS / 4),
        };
        if kv_tokens > most {
            let fix = match self.kv {
                Some(_) => format!("lower --kv-memory to {} or less", most * token_bytes / MIB),
                None => "pass a smaller --precision, or more GPUs in --device".into(),
            };
            let space = HumanBytes((most * token_bytes) as u64);
            refuse!("beside the weights there is only {space} for keys and values; {fix}");
        }
        Ok(Limits { batch_tokens, kv_tokens, kv_is_strict: true, overlap: true })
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
    };

    #[test]
    fn the_batch_and_the_pool_fit_every_device() {
        for (platform, free) in [Platform::Cuda, Platform::Metal]
            .into_iter()
            .flat_map(|p| [1, 3, 8, 20, 64].map(|f| (p, f)))
        {
            let gpus = [
                GpuSpace { free: 70 * GIB, layers: 12 },
                GpuSpace { free: free * GIB, layers: 20 },
            ];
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
        let space = |free| [GpuSpace { free, layers: 32 }];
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
