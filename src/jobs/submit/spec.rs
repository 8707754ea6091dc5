//! What a sweep runs, and what it asks of Slurm. Each field means what its flag does.

use std::ffi::{OsStr, OsString};
use std::num::{NonZeroU16, NonZeroUsize};
use std::path::PathBuf;

use anyhow::Result;
use corvid_diagnostics::BadInput;
use corvid_models::Precision;
use corvid_tasks::option_arguments;
use serde::{Deserialize, Serialize};

use super::options::SbatchOption;
use crate::backends::{LoadOptions, RuntimeOptions, Thinking, device};
use crate::jobs::items::{ItemOptions, ItemSpec};

/// Each model runs at each precision.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SubmitSpec {
    pub models: Vec<String>,
    pub precisions: Vec<Precision>,
    pub items: ItemSpec,
    pub thinking: Option<Thinking>,
    pub load: LoadOptions,
    pub runtime: RuntimeOptions,
    pub cluster: ClusterSpec,
    /// The default is a folder under `runs/`, named after the models and the items.
    pub out: Option<PathBuf>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ClusterSpec {
    pub shards: NonZeroU16,
    pub max_running: Option<NonZeroUsize>,
    pub partition: Option<String>,
    pub account: Option<String>,
    pub time: Option<String>,
    pub mem: Option<String>,
    pub cpus: Option<NonZeroUsize>,
    pub gpus: Option<String>,
    pub sbatch: Vec<SbatchOption>,
    pub merge_sbatch: Vec<SbatchOption>,
    pub program: Option<PathBuf>,
}

impl SubmitSpec {
    /// Returns the options of `sbatch` for each task. Without `cpus`, it asks for a CPU a thread.
    pub(super) fn task_options(&self) -> Result<Vec<SbatchOption>> {
        let cluster = &self.cluster;
        let cpus = cluster.cpus.map(usize::from).or(self.runtime.threads);
        let named = [
            ("partition", cluster.partition.clone()),
            ("account", cluster.account.clone()),
            ("time", cluster.time.clone()),
            ("mem", cluster.mem.clone()),
            ("cpus-per-task", cpus.map(|cpus| cpus.to_string())),
            // Unlike --gpus, this is understood by every selection plugin.
            ("gres", cluster.gpus.as_ref().map(|gpus| format!("gpu:{gpus}"))),
        ];
        let mut options = Vec::new();
        for (name, value) in named.iter().filter(|(_, value)| value.is_some()) {
            options.push(SbatchOption::new(name, value.as_deref()).map_err(BadInput)?);
        }
        options.extend(cluster.sbatch.iter().cloned());
        Ok(options)
    }

    /// Spells what all the runs share as arguments of `corvid run`, which the scripts call.
    pub fn run_arguments(&self) -> Vec<OsString> {
        // These patterns are exhaustive, so that a new option cannot be left out of the scripts.
        let ItemSpec { tasks, limit, options } = &self.items;
        let ItemOptions { seed, source, materials, chat, shots, truncate, datasets, task_options } =
            options;
        let LoadOptions {
            adapter,
            chat_template,
            random_weights,
            device,
            split,
            kernels,
            kv_precision,
            kv_memory_mib,
            state_memory_mib,
        } = &self.load;
        let RuntimeOptions { threads, batch_tokens } = self.runtime;

        let unless_auto = |name: &String| (name != device::AUTO).then(|| name.clone());
        let number = |number: Option<NonZeroUsize>| number.map(|number| number.to_string());
        let values = [
            ("limit", number(*limit)),
            ("seed", (*seed != 0).then(|| seed.to_string())),
            ("source", source.map(|source| source.name().into())),
            ("shots", shots.map(|shots| shots.to_string())),
            ("adapter", adapter.clone()),
            ("thinking", self.thinking.map(|_| "on".into())),
            ("reasoning-tokens", number(self.thinking.map(|own| own.reasoning_tokens))),
            ("chat-template", chat_template.clone()),
            ("device", unless_auto(device)),
            ("kernels", unless_auto(kernels)),
            ("kv-precision", kv_precision.fixed().map(|kv| kv.to_string())),
            ("kv-memory", number(*kv_memory_mib)),
            ("state-memory", number(*state_memory_mib)),
            ("threads", threads.map(|threads| threads.to_string())),
            ("batch-tokens", number(batch_tokens)),
        ];
        let switches = [
            ("--chat", chat),
            ("--truncate", truncate),
            ("--random-weights", random_weights),
            ("--split", split),
        ];

        let mut arguments = Vec::from_iter(tasks.iter().map(|task| argument("task", task)));
        arguments.extend(materials.iter().map(|path| argument("materials", path)));
        arguments.extend(datasets.iter().map(|path| argument("datasets", path)));
        arguments.extend(values.into_iter().filter_map(|(name, own)| Some(argument(name, own?))));
        arguments.extend(switches.iter().filter(|(_, is_on)| **is_on).map(|(flag, _)| flag.into()));
        arguments.extend(option_arguments(task_options).into_iter().map(OsString::from));
        arguments
    }
}

/// In one word, a value that starts with a dash is still a value.
fn argument(name: &str, value: impl AsRef<OsStr>) -> OsString {
    OsString::from_iter([format!("--{name}=").as_ref(), value.as_ref()])
}
