//! Tells whether a model fits this machine, before its weights are fetched.

mod address_space;
mod gpu;

use std::num::NonZeroUsize;

use anyhow::Result;
use corvid_diagnostics::refuse;
use corvid_models::{Footprint, Model, Precision};
use indicatif::HumanBytes;

pub use self::address_space::spare_address_space;
pub use self::gpu::{GpuBudget, GpuSpace};
use super::engine::FEWEST_STATES;

pub const MIB: usize = 1 << 20;

/// The default KV budget is half the weights' size where there is room, and never less than this.
const MIN_KV_BYTES: usize = 320 * MIB;

/// By default there are at least so many recurrent states where there is room, and so many where
/// there is not.
const USUAL_STATES: usize = 32;
const MIN_DEFAULT_STATES: usize = 4;

/// More states would gain little, and each batch ranks them all.
const MOST_DEFAULT_STATES: usize = 1024;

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
    /// The user's budget for recurrent states.
    pub states: Option<usize>,
}

impl MemoryPlan {
    /// On GPUs this is the least that will do, since [`GpuBudget`] decides once the weights are in.
    pub fn kv_budget(self, footprint: &Footprint) -> usize {
        if self.gpus > 0 {
            return self.kv.unwrap_or(MIN_KV_BYTES);
        }
        self.kv.unwrap_or((footprint.weight_bytes.min(self.spare(footprint)) / 2).max(MIN_KV_BYTES))
    }

    /// Returns how many recurrent states can be kept, if the model has any. On GPUs this too is the
    /// least that will do.
    pub fn state_count(self, footprint: &Footprint) -> Option<usize> {
        let size = NonZeroUsize::new(footprint.state_bytes)?;
        let wanted = (footprint.weight_bytes / 2 / size).clamp(USUAL_STATES, MOST_DEFAULT_STATES);
        let room = if self.gpus > 0 { 0 } else { self.spare(footprint) / 4 / size };
        Some(self.states.map_or(wanted.min(room).max(MIN_DEFAULT_STATES), |bytes| bytes / size))
    }

    fn state_budget(self, footprint: &Footprint) -> usize {
        self.state_count(footprint).unwrap_or(0).saturating_mul(footprint.state_bytes)
    }

    /// Returns what the weights and the work on them leave of the machine's memory.
    fn spare(self, footprint: &Footprint) -> usize {
        let total = address_space::available().map_or(self.total, |space| space.min(self.total));
        total.saturating_sub(footprint.weight_bytes.saturating_add(WORKING_BYTES))
    }

    fn cache_budget(self, footprint: &Footprint) -> usize {
        self.kv_budget(footprint).saturating_add(self.state_budget(footprint))
    }

    /// Tells whether a sequence beyond the KV budget is refused, and not run alone.
    pub fn kv_is_strict(self) -> bool {
        self.kv.is_some() || (self.gpus == 0 && address_space::available().is_some())
    }

    /// Returns the most that the keys and values of one sequence may take on the CPU.
    pub fn kv_ceiling(self, footprint: &Footprint) -> usize {
        let spare = self.spare(footprint).saturating_sub(self.state_budget(footprint));
        self.kv_budget(footprint).max(if self.kv_is_strict() { 0 } else { spare })
    }

    pub fn needed(self, footprint: &Footprint) -> usize {
        footprint
            .weight_bytes
            .saturating_add(self.cache_budget(footprint))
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
        let states = self.state_count(footprint).map_or(String::new(), |count| {
            let size = HumanBytes(self.state_budget(footprint) as u64);
            format!(", {bound} {size} for {count} recurrent states")
        });
        format!(
            "{needed} at {} ({weights} of weights, {bound} {kv} of KV{states}), and {supply}",
            footprint.precision
        )
    }

    /// Refuses a model that cannot fit, naming the most exact precision that would.
    pub fn check(self, model: &Model, footprint: &Footprint) -> Result<()> {
        if self.state_count(footprint).is_some_and(|count| count < FEWEST_STATES) {
            refuse!(
                "the model needs room for {FEWEST_STATES} recurrent states of {}; raise --state-memory to {} or more",
                HumanBytes(footprint.state_bytes as u64),
                footprint.state_bytes.saturating_mul(FEWEST_STATES).div_ceil(MIB)
            );
        }
        if self.needed(footprint) <= self.total {
            return match self.gpus {
                0 => address_space::check(model, footprint, self.cache_budget(footprint)),
                _ => Ok(()),
            };
        }
        let mut fix =
            "not even q4_0 fits, so use a smaller model, or serve it elsewhere and pass --endpoint"
                .to_owned();
        if model.quantization().is_some() {
            fix = "use --precision auto or a smaller model, or serve it and pass --endpoint".into();
        }
        for (name, precision) in Precision::NAMED.into_iter().rev() {
            // A quantized checkpoint takes few of them.
            let Ok(footprint) = model.footprint(precision) else { continue };
            let needed = self.needed(&footprint);
            if precision != Precision::Auto && needed <= self.total {
                fix = format!("pass --precision {name}, which needs {}", HumanBytes(needed as u64));
            }
        }
        if self.kv.is_some() && (Self { kv: None, ..self }).needed(footprint) <= self.total {
            fix = "lower --kv-memory".into();
        } else if self.states.is_some()
            && (Self { kv: None, states: None, ..self }).needed(footprint) <= self.total
        {
            fix = "lower --state-memory".into();
        }
        if self.gpus > 0 {
            fix +=
                "; or split it over more GPUs, as in --device cuda:0,cuda:1, or pass --device cpu";
        }
        refuse!("the model needs {}; {fix}", self.describe(footprint))
    }
}
