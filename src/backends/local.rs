//! Loads a local model onto its devices, within their memory.

use std::fmt::Display;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use corvid_diagnostics::Monitor;
use corvid_models::{
    Footprint, Kernels, KvPrecision, Loaded, Model, OpenOptions, Placement, Precision,
};
use indicatif::HumanBytes;
use itertools::Itertools;
use rayon::ThreadPool;
use serde::{Deserialize, Serialize};

use super::answerer::Usage;
use super::driver::{Workload, drive};
use super::engine::{Engine, Limits, SPARE_STATES};
use super::gpu_meter::GpuMeter;
use super::memory::{GpuBudget, GpuSpace, MIB, MemoryPlan};
use super::settings::LocalSettings;
use super::thinking::{ThinkFirst, Thinking};
use super::{device, replicas};
use crate::context::JobContext;
use crate::machine;

/// This many rows for each thread keep a small model's activations in that thread's cache.
const TOKENS_PER_THREAD: usize = 96;

/// Experts need a larger batch for their products to be as dense, and this bounds its activations.
const MAX_USUAL_BATCH: usize = 2048;

/// Up to this many rows, a CPU spends a step mostly on reading the weights.
const THIN_BATCH: usize = 4;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LocalSpec {
    /// A hub id, a folder or a GGUF file.
    pub name: String,
    pub precision: Precision,
    pub load: LoadOptions,
    pub runtime: RuntimeOptions,
    pub thinking: Option<Thinking>,
}

/// The options that all the models of one job share. Each means what its flag does.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LoadOptions {
    pub adapter: Option<String>,
    pub chat_template: Option<String>,
    pub random_weights: bool,
    pub device: String,
    pub split: bool,
    pub kernels: String,
    pub kv_precision: KvPrecision,
    pub kv_memory_mib: Option<NonZeroUsize>,
    pub state_memory_mib: Option<NonZeroUsize>,
}

impl Default for LoadOptions {
    fn default() -> Self {
        Self {
            adapter: None,
            chat_template: None,
            random_weights: false,
            device: device::AUTO.into(),
            split: false,
            kernels: device::AUTO.into(),
            kv_precision: KvPrecision::Auto,
            kv_memory_mib: None,
            state_memory_mib: None,
        }
    }
}

impl LoadOptions {
    pub fn with_kv(&self, kv_precision: KvPrecision) -> Self {
        Self { kv_precision, ..self.clone() }
    }
}

/// Returns what a label gains for a KV cache of this type.
pub fn kv_remark(kv: Option<impl Display>) -> String {
    kv.map(|kv| format!(", {kv} cache")).unwrap_or_default()
}

/// The options that change the speed, and with the tuned kernels no result.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct RuntimeOptions {
    pub threads: Option<usize>,
    pub batch_tokens: Option<NonZeroUsize>,
}

/// A local model with its weights in memory.
pub struct LoadedModel {
    /// Its name and precision, with a warning if its weights are random.
    pub label: String,
    pub model: Model,
    /// The copy on the first device, and its limits.
    pub loaded: Loaded,
    pub limits: Limits,
    pub settings: LocalSettings,
    pub load_seconds: f64,
    pub threads: Arc<ThreadPool>,
    pub gpus: GpuMeter,
    pub thinking: Option<Thinking>,
    /// The copies on the other devices.
    replicas: Vec<(Loaded, Limits)>,
}

impl LoadedModel {
    /// Answers the whole workload with a fresh engine on each copy, and returns what that took.
    pub fn answer(&mut self, workload: &mut dyn Workload) -> Result<Usage> {
        let (model, threads) = (&self.model, &*self.threads);
        let workload = &mut ThinkFirst::new(workload, self.thinking, &model.monitor);
        let mut first = Engine::new(model, &mut *self.loaded.decoder, self.limits, threads);
        if self.replicas.is_empty() {
            return drive(&mut first, workload, &model.monitor);
        }
        let others = (self.replicas.iter_mut())
            .map(|(loaded, limits)| Engine::new(model, &mut *loaded.decoder, *limits, threads));
        replicas::with_shared_queue(model, [first].into_iter().chain(others).collect(), |queue| {
            drive(queue, workload, &model.monitor)
        })
    }
}

impl LocalSpec {
    pub fn new(
        name: &str,
        precision: Precision,
        load: &LoadOptions,
        runtime: RuntimeOptions,
    ) -> Self {
        Self { name: name.into(), precision, load: load.clone(), runtime, thinking: None }
    }

    /// Reads all of the model but its weights.
    pub fn open(&self, context: &JobContext) -> Result<Model> {
        let options = OpenOptions {
            adapter: self.load.adapter.clone(),
            chat_template: self.load.chat_template.clone(),
            random_weights: self.load.random_weights,
            kv_precision: self.load.kv_precision,
            monitor: context.monitor.clone(),
            template_check: context.template_check(),
        };
        let model = Model::open(&self.name, &options)?;
        if self.thinking.is_some() {
            model.chat.trace_format()?;
        }
        Ok(model)
    }

    pub fn load(&self, context: &JobContext) -> Result<LoadedModel> {
        let (start, monitor) = (Instant::now(), &context.monitor);
        let placement = self.placement(monitor)?;
        let model = self.open(context)?;
        let estimate = model.footprint(self.precision)?;
        let mut replicas = Vec::new();
        for (placement, memory) in self.replica_placements(&placement, &estimate)? {
            memory.check(&model, &estimate)?;
            let mut loaded = model.load(self.precision, &placement)?;
            let limits = self.reserve_memory(&placement, memory, &model, &mut loaded)?;
            replicas.push((loaded, limits));
        }
        let (loaded, limits) = replicas.remove(0);
        let is_split = loaded.layers_by_device.len() > 1;
        let settings = LocalSettings {
            device: device::names(&placement.devices),
            layers_by_device: if is_split { loaded.layers_by_device.clone() } else { Vec::new() },
            replicas: (!replicas.is_empty()).then_some(replicas.len() + 1),
            kernels: loaded.kernels.clone(),
            kernel_fallbacks: loaded.fallbacks.clone(),
            threads: self.threads(),
            batch_tokens: limits.batch_tokens,
            kv_tokens: limits.kv_tokens,
            recurrent_states: limits.states,
            state_budget_bytes: limits.states.map(|count| count * loaded.footprint.state_bytes),
        };
        if limits.states.is_none() && self.load.state_memory_mib.is_some() {
            monitor.note("--state-memory has no effect on a model without recurrent layers");
        }
        let label = self.label(&model, &loaded.footprint);
        announce(&label, &loaded.footprint, &settings, monitor);
        Ok(LoadedModel {
            label,
            model,
            loaded,
            limits,
            settings,
            load_seconds: start.elapsed().as_secs_f64(),
            threads: placement.threads,
            gpus: GpuMeter::new(placement.devices),
            thinking: self.thinking,
            replicas,
        })
    }

    /// Each device gets its own copy if the model fits them all. Otherwise they share one.
    fn replica_placements(
        &self,
        all: &Placement,
        footprint: &Footprint,
    ) -> Result<Vec<(Placement, MemoryPlan)>> {
        let mut apart = Vec::new();
        for placement in all.one_by_one() {
            let mut memory = self.memory(&placement)?;
            if memory.gpus == 0 {
                memory.total /= all.devices.len();
            }
            apart.push((placement, memory));
        }
        let fits = apart.iter().all(|(_, memory)| memory.needed(footprint) <= memory.total);
        Ok(if fits && !self.load.split { apart } else { vec![(all.clone(), self.memory(all)?)] })
    }

    pub fn threads(&self) -> usize {
        self.runtime.threads.unwrap_or_else(machine::usable_cores)
    }

    /// Tells whether the model will run on the CPU, as far as is known without waking a GPU.
    pub fn is_for_the_cpu(&self) -> bool {
        self.load.device.starts_with("cpu") || cfg!(not(any(feature = "cuda", feature = "metal")))
    }

    pub fn placement(&self, monitor: &Monitor) -> Result<Placement> {
        let placement =
            device::choose(&self.load.device, &self.load.kernels, self.threads(), monitor)?;
        if self.load.split && placement.devices.len() == 1 {
            monitor.note("--split has no effect on one device; list several in --device");
        }
        Ok(placement)
    }

    pub fn memory(&self, placement: &Placement) -> Result<MemoryPlan> {
        let free = free_gpu_memory(placement)?;
        let bytes = |mib: NonZeroUsize| mib.get().saturating_mul(MIB);
        Ok(MemoryPlan {
            total: if free.is_empty() { machine::usable_memory() } else { free.iter().sum() },
            gpus: free.len(),
            kv: self.load.kv_memory_mib.map(bytes),
            states: self.load.state_memory_mib.map(bytes),
        })
    }

    /// Returns the limits on the CPU, or those that are known of a GPU before the weights are in.
    pub fn limits(&self, memory: MemoryPlan, model: &Model, footprint: &Footprint) -> Limits {
        let usual_batch = TOKENS_PER_THREAD * self.threads().clamp(2, 8);
        let usual_batch =
            MAX_USUAL_BATCH.min(usual_batch * model.architecture.tokens_per_expert_row());
        Limits {
            batch_tokens: self.runtime.batch_tokens.map_or(usual_batch, usize::from),
            kv_tokens: memory.kv_budget(footprint)
                / model.architecture.kv_bytes_per_token(footprint.kv),
            kv_is_strict: memory.kv_is_strict(),
            states: memory.state_count(footprint),
            overlap: false,
            thin_batch: 0,
        }
    }

    /// Fixes the limits once the weights are in. On GPUs it also allocates the KV cache and states.
    fn reserve_memory(
        &self,
        placement: &Placement,
        memory: MemoryPlan,
        model: &Model,
        loaded: &mut Loaded,
    ) -> Result<Limits> {
        let Some(platform) = placement.devices[0].platform() else {
            // Other kernels' bits depend on the batch, and each further row reads other experts.
            let guesses = matches!(placement.kernels, Kernels::Tuned { .. })
                && model.architecture.tokens_per_expert_row() == 1;
            let thin_batch = if guesses { THIN_BATCH } else { 0 };
            return Ok(Limits { thin_batch, ..self.limits(memory, model, &loaded.footprint) });
        };
        let (architecture, kv) = (&model.architecture, loaded.footprint.kv);
        let entries =
            (0..architecture.layer_count()).map(|own| architecture.kv_bytes_in(own..own + 1, kv));
        let budget = GpuBudget {
            platform,
            entry_bytes: entries.fold(1, usize::max),
            row_bytes: architecture.activation_bytes_per_token(),
            batch_tokens: self.runtime.batch_tokens.map(usize::from),
            kv: memory.kv,
            states: memory.states,
        };
        let gpus = free_gpu_memory(placement)?.into_iter().zip(&loaded.layers_by_device);
        let mut layers = 0..0;
        let limits = budget.limits(&Vec::from_iter(gpus.map(|(free, count)| {
            layers = layers.end..layers.end + count;
            GpuSpace {
                free,
                kv_bytes: architecture.kv_bytes_in(layers.clone(), kv),
                state_bytes: architecture.state_bytes_in(layers.clone()),
            }
        })))?;
        let advice = "the model does not run on the GPU; see `corvid doctor`, or lower --kv-memory";
        let states = limits.states.map_or(0, |count| count + SPARE_STATES);
        loaded.warm_up(limits.kv_tokens, states).context(advice)?;
        Ok(limits)
    }

    pub fn label(&self, model: &Model, footprint: &Footprint) -> String {
        let Footprint { precision, stored_precision, .. } = footprint;
        let remark = if self.load.random_weights {
            " with random weights, whose answers mean nothing".into()
        } else if precision != stored_precision
            && !["f32", "f16", "bf16"].contains(&&**stored_precision)
        {
            format!(", converted from {stored_precision}")
        } else {
            String::new()
        };
        let (kv, thinking) = (kv_remark(footprint.unusual_kv()), Thinking::remark(self.thinking));
        format!("{} at {precision}{remark}{kv}{thinking}", model.full_name())
    }
}

/// Returns the free bytes of each GPU, and so nothing for the CPU.
fn free_gpu_memory(placement: &Placement) -> Result<Vec<usize>> {
    let memories = placement.devices.iter().filter_map(|device| device.memory().transpose());
    memories.map(|memory| Ok(memory?.free)).collect()
}

fn announce(label: &str, footprint: &Footprint, settings: &LocalSettings, monitor: &Monitor) {
    let size = HumanBytes(footprint.weight_bytes as u64);
    let LocalSettings { device, kernels, threads, batch_tokens, kv_tokens, .. } = settings;
    let place = match &settings.layers_by_device[..] {
        [] if settings.replicas.is_some() => format!("each of {device}"),
        [] if device == "cpu" => "the CPU".into(),
        [] => device.clone(),
        layers => format!("{device} with {} layers", layers.iter().join(" and ")),
    };
    let means = if device.starts_with("cpu") {
        format!("{threads} threads")
    } else {
        format!("batches of {batch_tokens}, KV for {kv_tokens} tokens")
    };
    let states = settings.recurrent_states.map(|count| format!(", up to {count} recurrent states"));
    let states = states.unwrap_or_default();
    monitor.info(format!("{label}: {size} on {place}, {kernels} kernels, {means}{states}"));
    for fallback in &settings.kernel_fallbacks {
        monitor
            .warn(format!("{fallback}, so the slower plain kernel stands in; see `corvid doctor`"));
    }
}
