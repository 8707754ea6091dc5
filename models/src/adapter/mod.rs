//! A LoRA adapter as PEFT saves it, which is merged into its base's tensors as they are read.
//!
//! This file finds the adapter, its base and its files. `settings` reads its config, `changes` sorts
//! its tensors, and `lora` lays them over the base's checkpoint.

mod changes;
mod lora;
mod settings;

use anyhow::{Context, Result};
use corvid_diagnostics::{Monitor, abridged, refuse};
use corvid_hub::file_sha256;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub use self::changes::bare;
use self::lora::Lora;
use self::settings::Settings;
use crate::checkpoint::Checkpoint;
use crate::checkpoint::adapter::{CONFIG, WEIGHTS, is_alone, refuse_as_base};
use crate::config::Config;
use crate::family::Family;
use crate::files::Files;
use crate::findings::{Findings, listed};
use crate::name::{ModelName, resolved_short_name};
use crate::source::{Need, Source};

const VOCABULARIES: [&str; 3] = ["tokenizer.json", "tokenizer.model", "vocab.json"];
const BESIDE_VOCABULARY: [&str; 4] =
    ["merges.txt", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"];

/// Trainers save these beside an adapter. They may change answers, and peft does not read them.
const UNREAD: [&str; 5] = [
    "config.json",
    "generation_config.json",
    "new_embeddings.safetensors",
    "non_lora_trainables.bin",
    "trainable_params.bin",
];

/// How a manifest knows an adapter again.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AdapterRecord {
    pub name: String,
    /// The hub's commit.
    pub revision: Option<String>,
    /// The hash of its config, its weights and any tokenizer of its own.
    pub sha256: String,
}

/// A model's name and files, and those of its adapter.
pub struct Located {
    pub name: String,
    pub source: Source,
    pub adapter: Option<AdapterFiles>,
}

pub struct AdapterFiles {
    name: String,
    pub files: Files,
    config: Config,
}

pub struct Adapter {
    pub record: AdapterRecord,
    lora: Lora,
}

impl Located {
    /// If `name` is an adapter, the model is the base that its config names.
    pub fn find(name: &str, adapter: Option<&str>, need: Need, monitor: &Monitor) -> Result<Self> {
        let source = Source::open(name, need, monitor)?;
        let located = match (adapter, source.gguf.is_none() && is_alone(&source.files)?) {
            (None, false) => return Ok(Self { name: name.into(), source, adapter: None }),
            (Some(_), true) => refuse!(
                "{name} is an adapter itself, and only one is merged; pass its base as --model, or leave out --adapter"
            ),
            (Some(adapter), false) => {
                let adapter = AdapterFiles::open(adapter, monitor)?;
                adapter.note_other_base(name, monitor)?;
                Self { name: name.into(), source, adapter: Some(adapter) }
            }
            (None, true) => {
                let adapter = AdapterFiles::new(name, source.files)?;
                let base = adapter.base()?;
                let source = Source::open(&base, need, monitor).with_context(|| {
                    format!("{name} is an adapter whose base cannot be opened; pass that as --model, with --adapter {name}")
                })?;
                if is_alone(&source.files)? && source.gguf.is_none() {
                    refuse_as_base(&source.files)?;
                }
                Self { name: base, source, adapter: Some(adapter) }
            }
        };
        if located.source.gguf.is_some() {
            refuse!(
                "{} is a GGUF, into which no adapter is merged; pass the base in the transformers layout, \
                 which --precision quantizes after merging",
                located.name
            );
        }
        Ok(located)
    }
}

impl AdapterFiles {
    fn open(name: &str, monitor: &Monitor) -> Result<Self> {
        let files = match ModelName::parse(name) {
            Ok(ModelName::Folder(folder)) => Files::Folder(folder),
            Ok(ModelName::Hub { id, revision, variant: None }) => {
                Files::on_hub(&id, &revision, monitor)?
            }
            _ => refuse!(
                "no adapter at '{name}'; pass a hub id or the folder that holds {CONFIG}, and no file or GGUF"
            ),
        };
        Self::new(name, files)
    }

    fn new(name: &str, files: Files) -> Result<Self> {
        if files.fetch(CONFIG)?.is_none() {
            refuse!("{files} has no {CONFIG}; pass what PEFT's save_pretrained() wrote");
        }
        Ok(Self { name: name.into(), config: files.json(CONFIG)?, files })
    }

    fn stated_base(&self) -> Result<Option<String>> {
        let base = self.config.get::<String>("base_model_name_or_path")?;
        Ok(base.filter(|base| !base.is_empty()))
    }

    /// As in peft, a relative path starts from the working folder.
    fn base(&self) -> Result<String> {
        let Some(mut base) = self.stated_base()? else {
            refuse!(
                "{} lacks 'base_model_name_or_path'; pass the base as --model, with --adapter {}",
                self.config.origin(),
                self.name
            );
        };
        // GPT-2 still goes by its ids from before the hub had owners.
        let is_gpt2 = ["gpt2", "gpt2-medium", "gpt2-large", "gpt2-xl"].contains(&&*base);
        if is_gpt2 && ModelName::parse(&base).is_err() {
            base = format!("openai-community/{base}");
        }
        Ok(match (ModelName::parse(&base), self.config.get::<String>("revision")?) {
            (Ok(ModelName::Hub { .. }), Some(revision)) => format!("{base}@{revision}"),
            _ => base,
        })
    }

    /// Models of one shape take each other's adapters without complaint.
    fn note_other_base(&self, model: &str, monitor: &Monitor) -> Result<()> {
        let stem = |name: &str| {
            let name = name.split_once('@').map_or(name, |(id, _)| id);
            resolved_short_name(name).to_lowercase()
        };
        if let Some(base) = self.stated_base()?.filter(|base| stem(base) != stem(model)) {
            monitor.warn(format!(
                "{} was trained on {}, and is merged into {model}; check that those are the same weights",
                self.files,
                abridged(&base)
            ));
        }
        Ok(())
    }

    /// An adapter that was saved with a tokenizer was trained with it.
    pub fn has_tokenizer(&self) -> Result<bool> {
        for name in VOCABULARIES {
            if self.files.fetch(name)?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Fetches the adapter's weights, and gives the family what they change of its shape.
    pub fn read(&self, family: &mut Family, findings: &Findings) -> Result<Adapter> {
        let Self { name, files, config } = self;
        let settings = Settings::read(config)?;
        let Some(weights) = Checkpoint::first_of(files, &WEIGHTS, findings)? else {
            refuse!("{files} has no {}; check that it is a whole adapter", WEIGHTS.join(" or "));
        };
        self.note_unread_files(&weights, findings)?;
        let sha256 = self.hash(&weights, findings.monitor())?;
        findings.mark(format!("adapter {sha256}"));
        let lora = Lora::new(settings, weights, family).with_context(|| unmergeable(name))?;
        let revision = files.revision().map(String::from);
        Ok(Adapter { record: AdapterRecord { name: name.clone(), revision, sha256 }, lora })
    }

    fn note_unread_files(&self, weights: &Checkpoint, findings: &Findings) -> Result<()> {
        let mut unread = Vec::from_iter(UNREAD.into_iter().chain(WEIGHTS));
        if !self.has_tokenizer()? {
            unread.extend(BESIDE_VOCABULARY);
        }
        let present = self.files.list().unwrap_or_else(|_| self.files.local_names());
        let is_among = |names: &[String], name: &str| names.iter().any(|own| own == name);
        unread.retain(|name| is_among(&present, name) && !is_among(weights.file_names(), name));
        if let Some(names) = listed(unread) {
            findings.note(format!("{} holds {names}, which merging does not read", self.files));
        }
        Ok(())
    }

    fn hash(&self, weights: &Checkpoint, monitor: &Monitor) -> Result<String> {
        let mut paths = weights.paths();
        paths.push(self.files.require(CONFIG)?);
        if self.has_tokenizer()? {
            for name in VOCABULARIES.into_iter().chain(BESIDE_VOCABULARY) {
                paths.extend(self.files.fetch(name)?);
            }
        }
        let hashes = paths.iter().map(|path| file_sha256(path, monitor));
        Ok(format!("{:x}", Sha256::digest(hashes.collect::<Result<String>>()?)))
    }
}

impl Adapter {
    /// Makes a checkpoint of the base give merged tensors.
    pub fn lay_over(&self, checkpoint: &mut Checkpoint, findings: &Findings) -> Result<()> {
        self.lora.lay_over(checkpoint, findings).with_context(|| unmergeable(&self.record.name))
    }
}

fn unmergeable(adapter: &str) -> String {
    format!("cannot merge the adapter {adapter}")
}

/// Names a model with its adapter, if it has one.
pub fn with_adapter(model: &str, adapter: Option<&str>) -> String {
    adapter.map_or_else(|| model.into(), |adapter| format!("{model} + {adapter}"))
}
