//! `manifest.json`: what was run, on what, and how fast.

use std::collections::BTreeMap;
use std::fmt::Display;

use corvid_models::Signature;
use corvid_tasks::{Options, Outline, OwnTask, Source, Task};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Settings;
use crate::engine::Usage;
use crate::machine::Machine;
use crate::remote::ServerSettings;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Manifest {
    pub format_version: u32,
    pub model: Subject,
    pub seed: u64,
    pub tasks: BTreeMap<String, TaskRecord>,
    /// One for each time that a model worked on this folder.
    pub launches: Vec<Launch>,
}

/// Who answered.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Subject {
    Local(Box<LocalModel>),
    /// Nothing more is known of it than its name. Each launch records the address.
    Served {
        name: String,
        reasoning_tokens: usize,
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
    /// Over the weights, the config and the tokenizer.
    pub sha256: String,
    pub family: String,
    pub parameters: usize,
    /// The weights were made up, so the scores mean nothing.
    pub random_weights: bool,
    pub precision: String,
    pub stored_precision: String,
    pub weight_bytes: usize,
    pub kv_precision: String,
    /// The tokens put before every prompt, such as BOS.
    pub opening_tokens: Vec<u32>,
    pub chat_format: String,
    pub chat_template_sha256: String,
    /// It is a reasoning model, whose thinking was switched off.
    pub thinking_switched_off: bool,
    pub signature: Signature,
    pub tensor_types: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TaskRecord {
    pub version: u32,
    pub source: Source,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub materials_sha256: Option<String>,
    /// Present for a user's own task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub own: Option<Outline>,
    pub options: Options,
    pub limit: usize,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Launch {
    pub corvid_version: String,
    pub settings: LaunchSettings,
    pub machine: Machine,
    pub load_seconds: f64,
    /// Absent, and the usage zero, if it was interrupted.
    pub seconds: Option<f64>,
    /// The most memory that the process held. A GPU's is not counted.
    pub peak_bytes: Option<usize>,
    #[serde(flatten)]
    pub usage: Usage,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum LaunchSettings {
    Local(Settings),
    Served(ServerSettings),
}

impl Manifest {
    pub const FORMAT_VERSION: u32 = 1;

    /// Its tasks, in the order that results are shown.
    pub fn known_tasks(&self) -> Vec<Box<dyn Task>> {
        let is_built_in = |task: &dyn Task| {
            self.tasks.get(&task.info().name).is_some_and(|record| record.own.is_none())
        };
        let built_in = corvid_tasks::catalogue().into_iter().filter(|task| is_built_in(&**task));
        let own = self.tasks.values().filter_map(|record| record.own.clone());
        built_in.chain(own.map(|outline| Box::new(OwnTask::from(outline)) as _)).collect()
    }

    /// Takes in a later launch, or names what would make its trials incomparable.
    pub fn continue_with(&mut self, later: Self) -> Result<(), String> {
        self.model.check_same(&later.model)?;
        same("the seed", self.seed, later.seed)?;
        for (name, new) in later.tasks {
            let old = self.tasks.entry(name.clone()).or_insert(new.clone());
            same(&format!("{name} at version"), old.version, new.version)?;
            same(&format!("{name} from the source"), old.source.name(), new.source.name())?;
            let [before, after] =
                [&*old, &new].map(|task| short(task.materials_sha256.as_deref().unwrap_or("")));
            same(&format!("{name} from materials that hash to"), before, after)?;
            same(&format!("{name} under the options"), json!(old.options), json!(new.options))?;
            old.limit = old.limit.max(new.limit);
        }
        self.launches.extend(later.launches);
        Ok(())
    }
}

impl Subject {
    pub fn check_same(&self, later: &Self) -> Result<(), String> {
        let (Self::Local(old), Self::Local(new)) = (self, later) else {
            return same("answers from", self.describe(), later.describe());
        };
        same("random weights", old.random_weights, new.random_weights)?;
        let what = "a model whose weights, config and tokenizer hash to";
        same(what, short(&old.sha256), short(&new.sha256))?;
        same("the precision", &old.precision, &new.precision)?;
        let [before, after] = [old, new].map(|model| short(&model.chat_template_sha256));
        same("a chat template that hashes to", before, after)
    }

    fn describe(&self) -> String {
        match self {
            Self::Local(model) => format!("the local model {}", model.name),
            Self::Served { name, reasoning_tokens } => {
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
