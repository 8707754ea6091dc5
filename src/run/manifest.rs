//! `manifest.json`: what was run, on what, and how fast.

use std::collections::BTreeMap;

use corvid_tasks::Source;
use serde::{Deserialize, Serialize};

use crate::engine::Usage;
use crate::machine::Machine;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Manifest {
    pub format_version: u32,
    pub model: ModelRecord,
    pub seed: u64,
    pub tasks: BTreeMap<String, TaskRecord>,
    /// One for each time that the command worked on this folder.
    pub launches: Vec<Launch>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ModelRecord {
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
    pub tensor_types: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TaskRecord {
    pub version: u32,
    pub source: Source,
    pub limit: usize,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Settings {
    pub device: String,
    pub kernels: String,
    pub threads: usize,
    pub batch_tokens: usize,
    pub kv_tokens: usize,
    pub sampling: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Launch {
    pub corvid_version: String,
    pub settings: Settings,
    pub machine: Machine,
    pub load_seconds: f64,
    /// Absent, and the usage zero, if it was interrupted.
    pub seconds: Option<f64>,
    #[serde(flatten)]
    pub usage: Usage,
}

impl Manifest {
    pub const FORMAT_VERSION: u32 = 1;

    /// Takes in a later launch, or names what would make its trials incomparable.
    pub fn continue_with(&mut self, later: Self) -> Result<(), String> {
        let (old, new) = (&self.model, &later.model);
        let differs = |what: &str, old: &dyn ToString, new: &dyn ToString| {
            let (old, new) = (old.to_string(), new.to_string());
            if old == new { Ok(()) } else { Err(format!("{what} {old:.16}, not {new:.16}")) }
        };
        differs("random weights", &old.random_weights, &new.random_weights)?;
        differs("a model whose weights, config and tokenizer hash to", &old.sha256, &new.sha256)?;
        differs("the precision", &old.precision, &new.precision)?;
        differs(
            "a chat template that hashes to",
            &old.chat_template_sha256,
            &new.chat_template_sha256,
        )?;
        differs("the seed", &self.seed, &later.seed)?;
        for (name, new) in later.tasks {
            let old = self.tasks.entry(name.clone()).or_insert(new.clone());
            differs(&format!("{name} at version"), &old.version, &new.version)?;
            differs(&format!("{name} from the source"), &old.source.name(), &new.source.name())?;
            old.limit = old.limit.max(new.limit);
        }
        self.launches.extend(later.launches);
        Ok(())
    }
}
