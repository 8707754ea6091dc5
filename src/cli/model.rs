//! The options of every command that loads a model.

use std::num::NonZeroUsize;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::Args;
use clap::builder::RangedU64ValueParser;
use corvid_kernels::Isa;
use corvid_models::{Footprint, Kernels, Loaded, Model, OpenOptions, Precision, notice, refuse};
use indicatif::HumanBytes;

use crate::engine::{Engine, Limits};
use crate::machine;
use crate::memory::{MIB, Memory};
use crate::run::Settings;

pub const MODEL_HELP: &str =
    "A hub id (org/name, org/name@revision, org/name:Q4_K_M), a folder or a .gguf file";

#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct ModelOptions {
    #[arg(long, help = MODEL_HELP)]
    pub model: String,
    /// The type that weights run in: auto (the checkpoint's own), f32, f16, bf16, q8_0, q6_k, q5_k_m,
    /// q5_k_s, q5_0, q4_k_m, q4_k_s or q4_0
    #[arg(long, default_value = "auto")]
    precision: Precision,
    /// A Jinja file, vicuna or transcript, in place of the model's own chat template
    #[arg(long, value_name = "TEMPLATE")]
    chat_template: Option<String>,
    /// Make up the weights from the config, for speed tests and sizing; answers then mean nothing
    #[arg(long)]
    random_weights: bool,
    /// Show the first prompt, whether the longest fits, and the memory needed; fetch no weights
    #[arg(long)]
    pub dry_run: bool,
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
    /// Its name and precision, and a warning if its weights are random.
    pub label: String,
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
    /// The model without its weights, and what they will take.
    pub fn open(&self) -> Result<(Model, Footprint)> {
        let options = OpenOptions {
            chat_template: self.chat_template.clone(),
            random_weights: self.random_weights,
        };
        let model = Model::open(&self.model, &options)?;
        let footprint = model.footprint(self.precision)?;
        Ok((model, footprint))
    }

    pub fn load(&self) -> Result<Runner> {
        let start = Instant::now();
        let threads = self.threads.unwrap_or_else(machine::usable_cores);
        let kernels = self.choose_kernels(threads)?;
        rayon::ThreadPoolBuilder::new()
            .num_threads(threads)
            .build_global()
            .with_context(|| format!("cannot start {threads} threads; pass a smaller --threads"))?;
        let (model, estimate) = self.open()?;
        self.memory().check(&model, &estimate)?;
        let loaded = model.load(self.precision, kernels)?;

        let (limits, label) =
            (self.limits(&model, &loaded.footprint), self.label(&loaded.footprint));
        let settings = Settings {
            device: "cpu".into(),
            kernels: loaded.kernels.clone(),
            threads,
            batch_tokens: limits.batch_tokens,
            kv_tokens: limits.kv_tokens,
            sampling: "greedy, unless the task samples".into(),
        };
        let size = HumanBytes(loaded.footprint.weight_bytes as u64);
        notice(format!(
            "{label}: {size} on the CPU, {} kernels, {threads} threads",
            loaded.kernels
        ));
        Ok(Runner {
            model,
            loaded,
            label,
            settings,
            limits,
            load_seconds: start.elapsed().as_secs_f64(),
        })
    }

    pub fn memory(&self) -> Memory {
        Memory {
            total: machine::usable_memory(),
            kv: self.kv_memory.map(|mib| mib.get().saturating_mul(MIB)),
        }
    }

    pub fn limits(&self, model: &Model, footprint: &Footprint) -> Limits {
        Limits {
            batch_tokens: self.batch_tokens.get(),
            kv_tokens: self.memory().kv_budget(footprint)
                / model.architecture.kv_bytes_per_token(footprint.kv),
            kv_is_strict: self.kv_memory.is_some(),
        }
    }

    pub fn label(&self, Footprint { precision, stored_precision, .. }: &Footprint) -> String {
        let remark = if self.random_weights {
            " with random weights, whose answers mean nothing".into()
        } else if precision != stored_precision && stored_precision.starts_with('q') {
            format!(", converted from {stored_precision}")
        } else {
            String::new()
        };
        format!("{} at {precision}{remark}", self.model)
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
