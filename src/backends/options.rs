//! Finds the options of a job that none of its models would act on.

use anyhow::Result;
use corvid_diagnostics::{Monitor, refuse};
use corvid_models::Precision;

use super::handle::ModelSpec;
use super::local::{LoadOptions, RuntimeOptions};
use super::served::ServerOptions;

/// All that a job was given for its local models, and for its served ones.
pub struct ModelOptions<'a> {
    pub precision: Precision,
    pub load: &'a LoadOptions,
    pub runtime: RuntimeOptions,
    pub server: ServerOptions,
}

impl ModelOptions<'_> {
    /// Refuses an unused option that is meant to change the answers, and notes one that is meant
    /// to change only the speed.
    pub fn check_used_by(&self, models: &[ModelSpec], monitor: &Monitor) -> Result<()> {
        let is_local = |model: &ModelSpec| matches!(model, ModelSpec::Local(_));
        if models.iter().all(is_local) {
            if self.server.reasoning_tokens > 0 {
                refuse!(
                    "--reasoning-tokens by itself is only for a served model; leave it out, or let a local one think with `corvid run --thinking on`"
                );
            } else if self.server != ServerOptions::DEFAULT {
                monitor.note(
                    "--concurrency, --retries and --timeout have no effect without --endpoint",
                );
            }
        } else if !models.iter().any(is_local) {
            if self.precision != Precision::Auto || *self.load != LoadOptions::default() {
                refuse!(
                    "a server loads its own model, so --precision, --chat-template, --device and the like cannot act; leave them out"
                );
            } else if self.runtime != RuntimeOptions::default() {
                monitor.note("--threads and --batch-tokens have no effect on a served model");
            }
        }
        Ok(())
    }
}
