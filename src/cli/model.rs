//! The options of every command that loads a model.

use std::error::Error;
use std::num::NonZeroUsize;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::Args;
use clap::builder::RangedU64ValueParser;
use corvid_models::{Footprint, Loaded, Model, OpenOptions, Placement, Precision};
use indicatif::HumanBytes;

use crate::answerer::Answerer;
use crate::engine::{Engine, Limits};
use crate::memory::{MIB, Memory, Pool, Room};
use crate::run::Settings;
use crate::text::notice;
use crate::{device, machine, replicas};

/// So many rows a thread keep a small model's activations in its own cache.
const TOKENS_A_THREAD: usize = 96;

pub const MODEL_HELP: &str =
    "A hub id (org/name, org/name@revision, org/name:Q4_K_M), a folder or a .gguf file";
pub const PRECISION_HELP: &str = "The type that weights run in: auto (the checkpoint's own), f32, f16, bf16, q8_0, q6_k, q5_k_m, q5_k_s, q5_0, q4_k_m, q4_k_s or q4_0";
pub const THREADS_HELP: &str = "Threads for the arithmetic [default: the physical cores]";
pub const BATCH_HELP: &str = "The most tokens in one forward pass [default: 192 to 768 on the CPU, by its threads, and up to 8192 on a GPU]";

#[derive(Args, Clone)]
#[command(next_help_heading = "Model")]
pub struct ModelOptions {
    #[arg(long, help = MODEL_HELP)]
    pub model: String,
    #[arg(long, default_value = "auto", help = PRECISION_HELP)]
    pub precision: Precision,
    /// Show the first prompt, whether the longest fits, and the memory needed; fetch no weights
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub loading: Loading,
    #[command(flatten)]
    pub effort: Effort,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Model")]
pub struct Loading {
    /// A Jinja file, vicuna or transcript, in place of the model's own chat template
    #[arg(long, value_name = "TEMPLATE")]
    chat_template: Option<String>,
    /// Make up the weights from the config, for speed tests and sizing; answers then mean nothing
    #[arg(long)]
    random_weights: bool,
    /// Where the model runs: auto (a GPU if there is one), cpu, cuda, cuda:N or metal; a list such as
    /// cuda:0,cuda:1 runs a replica on each, or splits a model that is too large for one
    #[arg(long, default_value = "auto")]
    device: String,
    /// Split the model over the devices by layers, even if it fits one
    #[arg(long)]
    split: bool,
    /// The arithmetic: auto (the fastest), portable (plain candle), cuda, or an instruction set such as avx2
    #[arg(long, default_value = "auto")]
    kernels: String,
    /// Memory for the KV cache, in MiB [default: half the weights' size, at least 320; on a GPU, most of what is free]
    #[arg(long, value_name = "MIB")]
    kv_memory: Option<NonZeroUsize>,
}

#[derive(Args, Clone, Copy)]
#[command(next_help_heading = "Model")]
pub struct Effort {
    #[arg(long, value_name = "N", value_parser = thread_count(), help = THREADS_HELP)]
    pub threads: Option<usize>,
    #[arg(long, value_name = "N", help = BATCH_HELP)]
    pub batch_tokens: Option<NonZeroUsize>,
}

pub fn thread_count() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=1024)
}

impl Loading {
    /// With every other option at its default.
    pub fn on(device: &str) -> Self {
        let (device, kernels) = (device.into(), "auto".into());
        Self {
            chat_template: None,
            random_weights: false,
            device,
            split: false,
            kernels,
            kv_memory: None,
        }
    }

    pub fn of(&self, model: &str, precision: Precision, effort: Effort) -> ModelOptions {
        ModelOptions {
            model: model.into(),
            precision,
            dry_run: false,
            loading: self.clone(),
            effort,
        }
    }
}

/// A process has one pool, however many models it loads.
pub fn start_threads(threads: usize) -> Result<()> {
    match rayon::ThreadPoolBuilder::new().num_threads(threads).build_global() {
        // An error without a source says that the pool is there already.
        Err(error) if error.source().is_some() => Err(error)
            .with_context(|| format!("cannot start {threads} threads; pass a smaller --threads")),
        _ => Ok(()),
    }
}

/// A model that is ready to answer.
pub struct Runner {
    pub model: Model,
    pub loaded: Loaded,
    /// Its name and precision, and a warning if its weights are random.
    pub label: String,
    pub settings: Settings,
    pub load_seconds: f64,
    pub limits: Limits,
    /// The copies on the other devices.
    replicas: Vec<(Loaded, Limits)>,
}

impl Runner {
    pub fn lend<T>(&mut self, work: impl FnOnce(&mut dyn Answerer) -> Result<T>) -> Result<T> {
        let mut first = Engine::new(&self.model, &mut *self.loaded.decoder, self.limits);
        if self.replicas.is_empty() {
            return work(&mut first);
        }
        let others = self.replicas.iter_mut();
        let others =
            others.map(|(loaded, limits)| Engine::new(&self.model, &mut *loaded.decoder, *limits));
        replicas::together(&self.model, [first].into_iter().chain(others).collect(), work)
    }
}

impl ModelOptions {
    /// The model without its weights, and what they will take.
    pub fn open(&self) -> Result<(Model, Footprint)> {
        let options = OpenOptions {
            chat_template: self.loading.chat_template.clone(),
            random_weights: self.loading.random_weights,
            monitor: crate::text::monitor(),
            template_check: super::TEMPLATE_CHECK.get().cloned(),
        };
        let model = Model::open(&self.model, &options)?;
        let footprint = model.footprint(self.precision)?;
        Ok((model, footprint))
    }

    pub fn load(&self) -> Result<Runner> {
        let start = Instant::now();
        let (threads, placement) = (self.threads(), self.placement()?);
        start_threads(threads)?;
        let (model, estimate) = self.open()?;
        let mut replicas = Vec::new();
        for (place, memory) in self.places(&placement, &estimate)? {
            memory.check(&model, &estimate)?;
            let mut loaded = model.load(self.precision, &place)?;
            let limits = self.settle(&place, memory, &model, &mut loaded)?;
            replicas.push((loaded, limits));
        }
        let (loaded, limits) = replicas.remove(0);
        let label = self.label(&loaded.footprint);
        let settings = Settings {
            device: device::names(&placement.devices),
            layers_by_device: if loaded.layers_by_device.len() > 1 {
                loaded.layers_by_device.clone()
            } else {
                Vec::new()
            },
            replicas: (!replicas.is_empty()).then_some(replicas.len() + 1),
            kernels: loaded.kernels.clone(),
            kernel_fallbacks: loaded.fallbacks.clone(),
            threads,
            batch_tokens: limits.batch_tokens,
            kv_tokens: limits.kv_tokens,
        };
        announce(&label, &loaded, &settings);
        Ok(Runner {
            model,
            loaded,
            label,
            settings,
            limits,
            replicas,
            load_seconds: start.elapsed().as_secs_f64(),
        })
    }

    /// Each device by itself if the model fits them all, and otherwise all of them as one.
    fn places(&self, all: &Placement, size: &Footprint) -> Result<Vec<(Placement, Memory)>> {
        let mut apart = Vec::new();
        for place in all.one_by_one() {
            let mut memory = self.memory(&place)?;
            if memory.gpus == 0 {
                memory.total /= all.devices.len();
            }
            apart.push((place, memory));
        }
        let fits = apart.iter().all(|(_, memory)| memory.needed(size) <= memory.total);
        Ok(if fits && !self.loading.split { apart } else { vec![(all.clone(), self.memory(all)?)] })
    }

    pub fn threads(&self) -> usize {
        self.effort.threads.unwrap_or_else(machine::usable_cores)
    }

    /// As far as can be told without waking a GPU.
    pub fn is_for_the_cpu(&self) -> bool {
        self.loading.device.starts_with("cpu")
            || cfg!(not(any(feature = "cuda", feature = "metal")))
    }

    pub fn placement(&self) -> Result<Placement> {
        device::choose(&self.loading.device, &self.loading.kernels, self.threads())
    }

    pub fn memory(&self, placement: &Placement) -> Result<Memory> {
        let free = free_memory(placement)?;
        Ok(Memory {
            total: if free.is_empty() { machine::usable_memory() } else { free.iter().sum() },
            gpus: free.len(),
            kv: self.loading.kv_memory.map(|mib| mib.get().saturating_mul(MIB)),
        })
    }

    /// The limits on the CPU, and those that are known of a GPU before the weights are in.
    pub fn limits(&self, memory: Memory, model: &Model, footprint: &Footprint) -> Limits {
        Limits {
            batch_tokens: self
                .effort
                .batch_tokens
                .map_or(TOKENS_A_THREAD * self.threads().clamp(2, 8), usize::from),
            kv_tokens: memory.kv_budget(footprint)
                / model.architecture.kv_bytes_per_token(footprint.kv),
            kv_is_strict: memory.kv_is_strict(),
            overlap: false,
        }
    }

    /// On GPUs, this also takes the memory that it plans for.
    fn settle(
        &self,
        placement: &Placement,
        memory: Memory,
        model: &Model,
        loaded: &mut Loaded,
    ) -> Result<Limits> {
        let Some(platform) = placement.devices[0].platform() else {
            return Ok(self.limits(memory, model, &loaded.footprint));
        };
        let pool = Pool {
            platform,
            entry_bytes: 2 * model.architecture.heads.kv_width() * loaded.footprint.kv.bytes(),
            row_bytes: model.architecture.activation_bytes_per_token(),
            batch_tokens: self.effort.batch_tokens.map(usize::from),
            kv: memory.kv,
        };
        let rooms = free_memory(placement)?.into_iter().zip(&loaded.layers_by_device);
        let limits =
            pool.limits(&Vec::from_iter(rooms.map(|(free, &layers)| Room { free, layers })))?;
        let advice = "the model does not run on the GPU; see `corvid doctor`, or lower --kv-memory";
        loaded.warm_up(limits.kv_tokens).context(advice)?;
        Ok(limits)
    }

    pub fn label(&self, Footprint { precision, stored_precision, .. }: &Footprint) -> String {
        let remark = if self.loading.random_weights {
            " with random weights, whose answers mean nothing".into()
        } else if precision != stored_precision && stored_precision.starts_with('q') {
            format!(", converted from {stored_precision}")
        } else {
            String::new()
        };
        format!("{} at {precision}{remark}", self.model)
    }
}

/// Of each GPU.
fn free_memory(placement: &Placement) -> Result<Vec<usize>> {
    let memories = placement.devices.iter().filter_map(|device| device.memory().transpose());
    memories.map(|memory| Ok(memory?.free)).collect()
}

fn announce(label: &str, loaded: &Loaded, settings: &Settings) {
    let size = HumanBytes(loaded.footprint.weight_bytes as u64);
    let shares = Vec::from_iter(loaded.layers_by_device.iter().map(usize::to_string)).join(" and ");
    let Settings { device, kernels, threads, batch_tokens, kv_tokens, .. } = settings;
    let place = match &loaded.layers_by_device[..] {
        [_] if settings.replicas.is_some() => format!("each of {device}"),
        [_] if device == "cpu" => "the CPU".into(),
        [_] => device.clone(),
        _ => format!("{device} with {shares} layers"),
    };
    let means = if device.starts_with("cpu") {
        format!("{threads} threads")
    } else {
        format!("batches of {batch_tokens}, KV for {kv_tokens} tokens")
    };
    notice(format!("{label}: {size} on {place}, {kernels} kernels, {means}"));
    for fallback in &loaded.fallbacks {
        notice(format!("note: {fallback}, so candle's operations stand in"));
    }
}
