//! Tells whether a model fits this machine, before its weights are fetched.

mod address_space;
mod gpu;

use anyhow::Result;
use corvid_diagnostics::refuse;
use corvid_models::{Footprint, Model, Precision};
use indicatif::HumanBytes;

pub use self::address_space::spare_address_space;
pub use self::gpu::{GpuBudget, GpuSpace};

pub const MIB: usize = 1 << 20;

/// The default KV budget is half the weights' size where there is room, and never less than this.
const MIN_KV_BYTES: usize = 320 * MIB;

/// This covers activations, the tokenizer, and the tensor that is being converted.
const WORKING_BYTES: usize = 256 * MIB;

/// On each GPU, this covers logits, the libraries' own memory, and the activations of a small batch.
const GPU_WORKING_BYTES: usize = 1024 * MIB;

#[derive(Debug, Clone, Copy)]
pub struct MemoryPlan {
    /// The bytes that the machine has or its container allows, or that its GPUs have free.
    pub total: usize,
    /// The number of GPUs that share the model.
    pub gpus: usize,
    /// The user's budget for keys and values.
    pub kv: Option<usize>,
}

impl MemoryPlan {
    /// On GPUs this is the least that will do, since [`GpuBudget`] decides once the weights are in.
    pub fn kv_budget(self, footprint: &Footprint) -> usize {
        if self.gpus > 0 {
            return self.kv.unwrap_or(MIN_KV_BYTES);
        }
        let total = address_space::available().map_or(self.total, |space| space.min(self.total));
        let spare = total.saturating_sub(footprint.weight_bytes.saturating_add(WORKING_BYTES));
        self.kv.unwrap_or((footprint.weight_bytes.min(spare) / 2).max(MIN_KV_BYTES))
    }

    /// Tells whether a sequence beyond the KV budget is refused, and not run alone.
    pub fn kv_is_strict(self) -> bool {
        self.kv.is_some() || (self.gpus == 0 && address_space::available().is_some())
    }

    pub fn needed(self, footprint: &Footprint) -> usize {
        footprint
            .weight_bytes
            .saturating_add(self.kv_budget(footprint))
            .saturating_add(WORKING_BYTES.max(self.gpus * GPU_WORKING_BYTES))
    }

    pub fn describe(self, footprint: &Footprint) -> String {
        let [needed, weights, kv, total] =
            [self.needed(footprint), footprint.weight_bytes, self.kv_budget(footprint), self.total]
                .map(|bytes| HumanBytes(bytes as u64));
        let (bound, supply) = match self.gpus {
            0 => ("up to", format!("this machine has {total}")),
            1 => ("at least", format!("the GPU has {total} free")),
            gpus => ("at least", format!("the {gpus} GPUs have {total} free")),
        };
        format!(
            "{needed} at {} ({weights} of weights, {bound} {kv} of KV), and {supply}",
            footprint.precision
        )
    }

    /// Refuses a model that cannot fit, naming the most exact precision that would.
    pub fn check(self, model: &Model, footprint: &Footprint) -> Result<()> {
        if self.needed(footprint) <= self.total {
            return match self.gpus {
                0 => address_space::check(model, footprint, self.kv_budget(footprint)),
                _ => Ok(()),
            };
        }
        let mut fix =
            "not even q4_0 fits, so use a smaller model, or serve it elsewhere and pass --endpoint"
                .to_owned();
        for (name, precision) in Precision::NAMED.into_iter().rev() {
            let needed = self.needed(&model.footprint(precision)?);
            if precision != Precision::Auto && needed <= self.total {
                fix = format!("pass --precision {name}, which needs {}", HumanBytes(needed as u64));
            }
        }
        if self.kv.is_some() && (Self { kv: None, ..self }).needed(footprint) <= self.total {
            fix = "lower --kv-memory".into();
        }
        if self.gpus > 0 {
            fix +=
                "; or split it over more GPUs, as in --device cuda:0,cuda:1, or pass --device cpu";
        }
        refuse!("the model needs {}; {fix}", self.describe(footprint))
    }
}
