//! `manifest.json`: what was run, on what, and how fast.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs;
use std::path::Path;

use corvid_diagnostics::{OrRefuse, refuse};
use corvid_models::{AdapterRecord, QuantizationRecord, Signature, with_adapter};
use corvid_tasks::{Info, Options, OwnTask, OwnTaskRecord, Source, Task, catalogue, standard};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{MANIFEST, Shard};
use crate::backends::{LaunchSettings, Thinking, Usage, kv_remark};
use crate::machine::Machine;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Manifest {
    pub format_version: u32,
    pub model: ModelRecord,
    pub seed: u64,
    #[serde(default, skip_serializing_if = "Shard::is_whole")]
    pub shard: Shard,
    pub tasks: BTreeMap<String, TaskRecord>,
    /// The number of trials in the folder. It is absent until the run has ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trials: Option<usize>,
    /// A launch is one time that a model worked on this folder.
    pub launches: Vec<Launch>,
    /// The notes and warnings of every job that has worked on this folder.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<String>,
}

/// The model that answered.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum ModelRecord {
    Local(Box<LocalModel>),
    /// Nothing more is known of it than its name. Each launch records the address.
    Served {
        name: String,
        /// The tokens that were added to each limit, or else those of `thinking`.
        reasoning_tokens: usize,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        thinking: Option<Thinking>,
    },
    /// The answers were made elsewhere, and only graded here.
    Recorded {
        name: String,
    },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LocalModel {
    pub name: String,
    /// The hub's commit.
    pub revision: Option<String>,
    /// The hash of the weights, the config and the tokenizer, and of any adapter.
    pub sha256: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adapter: Option<AdapterRecord>,
    /// The version of the rules that a GGUF was read by. Other formats, and the first release,
    /// have 0.
    #[serde(default)]
    pub gguf_reader_version: u32,
    pub family: String,
    pub parameters: usize,
    /// The weights were made up, so the scores mean nothing.
    pub random_weights: bool,
    pub precision: String,
    pub stored_precision: String,
    /// Only a quantized checkpoint in the transformers layout has this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quantization: Option<QuantizationRecord>,
    pub weight_bytes: usize,
    pub kv_precision: String,
    /// The cache's type is not the one that `auto` gives, so labels name it.
    #[serde(default, rename = "unusual_kv", skip_serializing_if = "std::ops::Not::not")]
    pub has_unusual_kv: bool,
    /// The first release lacks this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kv_bytes_per_token: Option<usize>,
    /// The tokens put before every prompt, such as BOS.
    #[serde(rename = "opening_tokens")]
    pub bos_tokens: Vec<u32>,
    pub chat_format: String,
    pub chat_template_sha256: String,
    /// A chat's prompt keeps the model from thinking, by the template's switch or an empty trace.
    pub thinking_switched_off: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub thinking: Option<Thinking>,
    pub signature: Signature,
    pub tensor_types: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TaskRecord {
    pub version: u32,
    pub source: Source,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub materials_sha256: Option<String>,
    /// Only a user's own task has this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub own: Option<OwnTaskRecord>,
    pub options: Options,
    pub limit: usize,
    /// The number of episodes that the task has, unless it can draw more without end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub available: Option<usize>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Launch {
    pub corvid_version: String,
    /// The time is in UTC.
    #[serde(default)]
    pub started: String,
    pub settings: LaunchSettings,
    #[serde(default)]
    pub host: String,
    pub machine: Machine,
    pub load_seconds: f64,
    /// An interrupted launch has no time, and a usage of zero.
    pub seconds: Option<f64>,
    /// The most memory that the process held. A GPU's is not counted.
    pub peak_bytes: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_peak_bytes: Option<usize>,
    /// The energy that the GPUs drew during those `seconds`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub joules: Option<f64>,
    #[serde(flatten)]
    pub usage: Usage,
}

impl TaskRecord {
    /// Tells whether any of the task's prompts are messages.
    pub fn has_chats(&self, info: &Info) -> bool {
        !info.completion
            || self.options.chat
            || self.own.as_ref().is_some_and(|own| own.has_messages)
    }
}

impl Manifest {
    pub const FORMAT_VERSION: u32 = 1;

    /// Describes a whole run that no model has worked on yet.
    pub fn new(model: ModelRecord, seed: u64, tasks: BTreeMap<String, TaskRecord>) -> Self {
        let (format_version, shard) = (Self::FORMAT_VERSION, Shard::WHOLE);
        let (trials, launches, notices) = Default::default();
        Self { format_version, model, seed, shard, tasks, trials, launches, notices }
    }

    pub fn add_notices(&mut self, notices: Vec<String>) {
        self.notices = self.notices.drain(..).chain(notices).unique().collect();
    }

    /// Lists the notices of several runs. One that they do not all have opens with its runs' names.
    pub fn labelled_notices<'a>(
        runs: impl Iterator<Item = (&'a str, &'a Self)> + Clone,
    ) -> Vec<String> {
        let labelled = |notice: &String| {
            let (with, without): (Vec<_>, Vec<_>) =
                runs.clone().partition(|(_, manifest)| manifest.notices.contains(notice));
            let names = with.iter().map(|(name, _)| name).join(", ");
            format!("{}: {notice}.", if without.is_empty() { "Note" } else { &names })
        };
        runs.clone().flat_map(|(_, manifest)| &manifest.notices).unique().map(labelled).collect()
    }

    /// Reads the manifest in the `folder`, if there is one.
    pub fn read(folder: &Path) -> anyhow::Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Versioned {
            format_version: u32,
        }
        let path = folder.join(MANIFEST);
        if !path.exists() {
            return Ok(None);
        }
        let shown = path.display();
        let unreadable =
            |cause| format!("{shown} is not a run's manifest ({cause}); pass another --out");
        let bytes = fs::read(&path).or_refuse(unreadable)?;
        let Versioned { format_version } = serde_json::from_slice(&bytes).or_refuse(unreadable)?;
        if format_version > Self::FORMAT_VERSION {
            refuse!(
                "{shown} has format version {format_version}, which is newer than this Corvid; upgrade it"
            );
        }
        serde_json::from_slice(&bytes).or_refuse(unreadable)
    }

    /// Returns its tasks, in the order that results are shown.
    pub fn known_tasks(&self) -> Vec<Box<dyn Task>> {
        let is_built_in = |task: &dyn Task| {
            self.tasks.get(&task.info().name).is_some_and(|record| record.own.is_none())
        };
        let benchmarks = self.tasks.keys().filter_map(|name| standard::named(name));
        let built_in =
            catalogue().into_iter().chain(benchmarks).filter(|task| is_built_in(&**task));
        let own = self.tasks.values().filter_map(|record| record.own.clone());
        built_in.chain(own.map(|outline| Box::new(OwnTask::from(outline)) as _)).collect()
    }

    /// Tells whether both runs send messages, which go through the chat template.
    pub fn both_have_chats(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.chat_tasks(), other.chat_tasks());
        // An earlier manifest does not say that a task file has chats among its plain items.
        let is_shared = |name| self.tasks.contains_key(name) && other.tasks.contains_key(name);
        !(ours.is_empty() || theirs.is_empty()) || ours.iter().chain(&theirs).any(is_shared)
    }

    fn chat_tasks(&self) -> Vec<String> {
        let is_chat =
            |info: &Info| self.tasks.get(&info.name).is_some_and(|own| own.has_chats(info));
        let infos = self.known_tasks().into_iter().map(|task| task.info());
        infos.filter(is_chat).map(|info| info.name).collect()
    }

    /// Takes in later launches, or names what would make their trials incomparable.
    pub fn continue_with(&mut self, later: Self) -> Result<(), String> {
        self.check_comparable(&later)?;
        same("the shard", self.shard, later.shard)?;
        if self.chat_tasks().is_empty() {
            self.model.take_chat_rules(&later.model);
        }
        for (name, new) in later.tasks {
            let limit = self.tasks.get(&name).map_or(0, |old| old.limit).max(new.limit);
            self.tasks.insert(name, TaskRecord { limit, ..new });
        }
        // A merge that is repeated brings the same launches.
        let known = Vec::from_iter(self.launches.iter().map(|launch| json!(launch)));
        let is_new = |launch: &Launch| !known.contains(&json!(launch));
        self.launches.extend(later.launches.into_iter().filter(is_new));
        self.add_notices(later.notices);
        self.trials = None;
        Ok(())
    }

    /// Names what keeps the two from being shards of one run.
    pub fn check_same_run(&self, other: &Self) -> Result<(), String> {
        self.check_comparable(other)?;
        if !self.shard.is_sibling_of(other.shard) {
            return Err(format!("--shard {}, which does not go with {}", self.shard, other.shard));
        }
        same("the tasks", self.tasks.keys().join(", "), other.tasks.keys().join(", "))?;
        self.tasks.iter().zip(other.tasks.values()).try_for_each(|((name, own), other)| {
            same(&format!("{name} up to the limit"), own.limit, other.limit)
        })
    }

    fn check_comparable(&self, later: &Self) -> Result<(), String> {
        self.model.check_same(&later.model)?;
        if self.both_have_chats(later) {
            self.model.check_same_chats(&later.model)?;
        }
        same("the seed", self.seed, later.seed)?;
        for (name, new) in &later.tasks {
            let Some(old) = self.tasks.get(name) else { continue };
            same(&format!("{name} at version"), old.version, new.version)?;
            same(&format!("{name} from the source"), old.source.name(), new.source.name())?;
            let [before, after] =
                [old, new].map(|task| short(task.materials_sha256.as_deref().unwrap_or("")));
            same(&format!("{name} from materials that hash to"), before, after)?;
            same(&format!("{name} under the options"), json!(old.options), json!(new.options))?;
        }
        Ok(())
    }
}

impl LocalModel {
    /// Returns its name, with its adapter's.
    pub fn full_name(&self) -> String {
        with_adapter(&self.name, self.adapter.as_ref().map(|adapter| &*adapter.name))
    }
}

impl ModelRecord {
    /// The name of recorded answers that were given none.
    pub const UNNAMED: &str = "recorded answers";

    pub fn local(&self) -> Option<&LocalModel> {
        if let Self::Local(model) = self { Some(model) } else { None }
    }

    pub fn thinking(&self) -> Option<Thinking> {
        match self {
            Self::Local(model) => model.thinking,
            Self::Served { thinking, .. } => *thinking,
            Self::Recorded { .. } => None,
        }
    }

    /// Names how the later model's thinking differs.
    pub fn check_same_thinking(&self, later: &Self) -> Result<(), String> {
        let [old, new] = [self, later].map(|model| Thinking::describe(model.thinking()));
        if old == new { Ok(()) } else { Err(format!("{old}, not {new}")) }
    }

    pub fn check_same(&self, later: &Self) -> Result<(), String> {
        self.check_same_thinking(later)?;
        let (Self::Local(old), Self::Local(new)) = (self, later) else {
            return same("answers from", self.describe(), later.describe());
        };
        same("random weights", old.random_weights, new.random_weights)?;
        let [before, after] = [old, new].map(|model| match &model.adapter {
            Some(adapter) => format!("an adapter that hashes to {}", short(&adapter.sha256)),
            None => "no adapter".into(),
        });
        same("a model with", before, after)?;
        let what = "a model whose weights, config and tokenizer hash to";
        same(what, short(&old.sha256), short(&new.sha256))?;
        same("the GGUF reader at version", old.gguf_reader_version, new.gguf_reader_version)?;
        same("the precision", &old.precision, &new.precision)?;
        same("the KV cache in", &old.kv_precision, &new.kv_precision)?;
        let [before, after] = [old, new].map(|model| short(&model.chat_template_sha256));
        same("a chat template that hashes to", before, after)
    }

    /// Names how an earlier Corvid put chats to the same model in another way.
    pub fn check_same_chats(&self, later: &Self) -> Result<(), String> {
        let (Self::Local(old), Self::Local(new)) = (self, later) else { return Ok(()) };
        let difference = old.signature.chat.difference(&new.signature.chat);
        difference.map_or(Ok(()), |what| Err(format!("another Corvid's rules for chats ({what})")))
    }

    fn take_chat_rules(&mut self, later: &Self) {
        if let (Self::Local(old), Self::Local(new)) = (self, later) {
            old.signature.chat = new.signature.chat.clone();
            old.thinking_switched_off = new.thinking_switched_off;
        }
    }

    /// Returns what its label says of the KV cache. Beside a model with an unusual one, every
    /// label names its own.
    pub fn kv_remark<'a>(&'a self, beside: impl IntoIterator<Item = &'a Self>) -> String {
        let mut all = beside.into_iter().chain([self]).filter_map(Self::local);
        let is_named = all.any(|model| model.has_unusual_kv);
        kv_remark(self.local().filter(|_| is_named).map(|model| &model.kv_precision))
    }

    pub fn label<'a>(&'a self, beside: impl IntoIterator<Item = &'a Self>) -> String {
        let name = match self {
            Self::Local(model) if model.random_weights => {
                format!("{} with random weights at {}", model.name, model.precision)
            }
            Self::Local(model) => format!("{} at {}", model.full_name(), model.precision),
            Self::Served { name, .. } => format!("{name}, served"),
            Self::Recorded { name } => name.clone(),
        };
        name + &self.kv_remark(beside) + &Thinking::remark(self.thinking())
    }

    fn describe(&self) -> String {
        match self {
            Self::Local(model) => format!("the local model {}", model.full_name()),
            Self::Served { name, reasoning_tokens, .. } => {
                format!("the served model {name}, with {reasoning_tokens} reasoning tokens")
            }
            Self::Recorded { name } => format!("the recording '{name}'"),
        }
    }
}

fn same<T: PartialEq + Display>(what: &str, old: T, new: T) -> Result<(), String> {
    if old == new { Ok(()) } else { Err(format!("{what} {old}, not {new}")) }
}

fn short(hash: &str) -> String {
    format!("{hash:.16}")
}
