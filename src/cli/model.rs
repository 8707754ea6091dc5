//! The options of every command that loads a model.

use std::num::NonZeroUsize;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::Args;
use clap::builder::RangedU64ValueParser;
use corvid_kernels::Isa;
use corvid_models::{Kernels, Loaded, Model, Precision, notice, refuse};
use indicatif::HumanBytes;

use crate::engine::{Engine, Limits};
use crate::machine;
use crate::run::Settings;

const MIB: usize = 1 << 20;

/// The default KV budget is half the weights' size, but no less than this.
const MIN_KV_BYTES: usize = 320 * MIB;

pub const MODEL_HELP: &str = "A hub id (org/name or org/name@revision) or a folder";

#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct ModelOptions {
    #[arg(long, help = MODEL_HELP)]
    pub model: String,
    /// The type that weights run in: auto (the checkpoint's own), f32, f16 or bf16
    #[arg(long, default_value = "auto")]
    pub precision: Precision,
    /// Where the model runs: auto or cpu
    #[arg(long, default_value = "auto")]
    device: String,
    /// The arithmetic: auto (the fastest), portable (plain candle), or an instruction set such as avx2
    #[arg(long, default_value = "auto")]
    kernels: String,
    /// Threads for the arithmetic [default: the physical cores]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=1024))]
    threads: Option<usize>,
    /// The most tokens in one forward pass
    #[arg(long, value_name = "N", default_value = "512")]
    batch_tokens: NonZeroUsize,
    /// Memory for keys and values [default: half the weights' size, at least 320]
    #[arg(long, value_name = "MIB")]
    kv_memory: Option<NonZeroUsize>,
}

/// A model that is ready to answer.
pub struct Runner {
    pub model: Model,
    pub loaded: Loaded,
    pub settings: Settings,
    pub load_seconds: f64,
    limits: Limits,
}

impl Runner {
    pub fn engine(&mut self) -> Engine<'_> {
        Engine::new(&self.model, &mut *self.loaded.decoder, self.limits)
    }
}

impl ModelOptions {
    pub fn load(&self) -> Result<Runner> {
        let start = Instant::now();
        let threads = self.threads.unwrap_or_else(machine::usable_cores);
        let kernels = self.choose_kernels(threads)?;
        rayon::ThreadPoolBuilder::new()
            .num_threads(threads)
            .build_global()
            .with_context(|| format!("cannot start {threads} threads; pass a smaller --threads"))?;
        let model = Model::open(&self.model)?;
        let loaded = model.load(self.precision, kernels)?;

        let kv_bytes = self.kv_budget(loaded.weight_bytes);
        let limits = Limits {
            batch_tokens: self.batch_tokens.get(),
            kv_tokens: kv_bytes / model.architecture.kv_bytes_per_token(loaded.kv),
            kv_is_strict: self.kv_memory.is_some(),
        };
        let settings = Settings {
            device: "cpu".into(),
            kernels: loaded.kernels.clone(),
            threads,
            batch_tokens: limits.batch_tokens,
            kv_tokens: limits.kv_tokens,
            sampling: "greedy".into(),
        };
        notice(format!(
            "{}: {} at {}, on the CPU with {} kernels and {threads} threads",
            self.model,
            HumanBytes(loaded.weight_bytes as u64),
            loaded.precision,
            loaded.kernels
        ));
        Ok(Runner { model, loaded, settings, limits, load_seconds: start.elapsed().as_secs_f64() })
    }

    fn kv_budget(&self, weight_bytes: usize) -> usize {
        self.kv_memory
            .map_or((weight_bytes / 2).max(MIN_KV_BYTES), |mib| mib.get().saturating_mul(MIB))
    }

    fn choose_kernels(&self, threads: usize) -> Result<Kernels> {
        if !["auto", "cpu"].contains(&self.device.as_str()) {
            refuse!("this build has no device '{}'; pass --device cpu", self.device);
        }
        let available = Isa::available();
        let wanted = self.kernels.as_str();
        match available.iter().find(|isa| wanted == "auto" || wanted == isa.name()) {
            Some(&isa) => Ok(Kernels::Tuned { isa, threads }),
            None if wanted == "auto" || wanted == "portable" => Ok(Kernels::Portable),
            None => {
                let names =
                    String::from_iter(available.iter().map(|isa| format!("{}, ", isa.name())));
                refuse!(
                    "this CPU has no kernels '{wanted}'; pass --kernels with one of auto, {names}portable"
                )
            }
        }
    }
}
