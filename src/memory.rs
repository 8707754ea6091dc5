//! Whether a model fits this machine, known before its weights are fetched.

use anyhow::Result;
use corvid_models::{Footprint, Model, Precision, refuse};
use indicatif::HumanBytes;

pub const MIB: usize = 1 << 20;

/// The default KV budget is half the weights' size where there is room, and never less than this.
const MIN_KV_BYTES: usize = 320 * MIB;

/// Activations, the tokenizer, and the tensor that is being converted.
const WORKING_BYTES: usize = 256 * MIB;

#[derive(Debug, Clone, Copy)]
pub struct Memory {
    /// What the machine has, or its container allows.
    pub total: usize,
    /// The user's budget for keys and values.
    pub kv: Option<usize>,
}

impl Memory {
    pub fn kv_budget(self, footprint: &Footprint) -> usize {
        let room = self.total.saturating_sub(footprint.weight_bytes.saturating_add(WORKING_BYTES));
        self.kv.unwrap_or((footprint.weight_bytes.min(room) / 2).max(MIN_KV_BYTES))
    }

    pub fn needed(self, footprint: &Footprint) -> usize {
        footprint
            .weight_bytes
            .saturating_add(self.kv_budget(footprint))
            .saturating_add(WORKING_BYTES)
    }

    pub fn describe(self, footprint: &Footprint) -> String {
        let [needed, weights, kv, total] =
            [self.needed(footprint), footprint.weight_bytes, self.kv_budget(footprint), self.total]
                .map(|bytes| HumanBytes(bytes as u64));
        format!(
            "{needed} at {} ({weights} of weights, up to {kv} of KV), and this machine has {total}",
            footprint.precision
        )
    }

    /// Refuses a model that cannot fit, naming the most exact precision that would.
    pub fn check(self, model: &Model, footprint: &Footprint) -> Result<()> {
        if self.needed(footprint) <= self.total {
            return Ok(());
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
        refuse!("the model needs {}; {fix}", self.describe(footprint))
    }
}
