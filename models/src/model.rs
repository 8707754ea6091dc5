//! A model before and after its weights are loaded.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use corvid_kernels::{Backend, Cpu, Isa, KvType, Portable, WeightType, type_name};
use rayon::prelude::*;
use sha2::{Digest, Sha256};

use crate::architecture::{Architecture, Role, Term};
use crate::checkpoint::Checkpoint;
use crate::decoder::{Decoder, Forward};
use crate::family::{self, Family};
use crate::files::{self, Files};
use crate::hub::{Hub, Repository};
use crate::name::ModelName;
use crate::{ChatFormat, Precision, Tokenizer, refuse};

/// Everything about a model but its weights.
pub struct Model {
    pub architecture: Architecture,
    pub tokenizer: Tokenizer,
    pub chat: ChatFormat,
    layout: crate::layout::Layout,
    files: Files,
}

#[derive(Debug, Clone, Copy)]
pub enum Kernels {
    Tuned { isa: Isa, threads: usize },
    Portable,
}

pub struct Loaded {
    pub decoder: Box<dyn Forward>,
    pub kernels: String,
    /// What `auto` came to.
    pub precision: String,
    pub kv: KvType,
    pub weight_bytes: usize,
    /// The type that each matrix runs in.
    pub tensor_types: BTreeMap<String, String>,
    paths: Vec<PathBuf>,
}

fn locate(name: &str) -> Result<Files> {
    Ok(match ModelName::parse(name)? {
        ModelName::Folder(folder) => Files::Folder(folder),
        ModelName::Hub { id, revision, variant: None } => {
            Files::Hub(Box::new(Repository::open(Hub::from_env()?, &id, &revision)?))
        }
        _ => refuse!("{name} is a GGUF; pass a model in the transformers layout"),
    })
}

impl Model {
    pub fn open(name: &str) -> Result<Self> {
        let files = locate(name)?;
        files.require("config.json")?;
        let (config, settings) = (files.json("config.json")?, files.json("tokenizer_config.json")?);
        let Family { architecture, layout } = family::read(&config)?;
        let tokenizer = Tokenizer::read(&files, &settings, &config)?;
        let chat = ChatFormat::new(ChatFormat::find(&files, &settings)?, &tokenizer);
        Ok(Self { architecture, tokenizer, chat, layout, files })
    }

    /// The tokenizer alone, of any architecture.
    pub fn open_tokenizer(name: &str) -> Result<Tokenizer> {
        let files = locate(name)?;
        Tokenizer::read(&files, &files.json("tokenizer_config.json")?, &files.json("config.json")?)
    }

    /// The hub commit, for a model from there.
    pub fn revision(&self) -> Option<&str> {
        self.files.revision()
    }

    pub fn load(&self, precision: Precision, kernels: Kernels) -> Result<Loaded> {
        match kernels {
            Kernels::Tuned { isa, threads } => self.load_on(Cpu::new(isa, threads)?, precision),
            Kernels::Portable => self.load_on(Portable::new(candle_core::Device::Cpu), precision),
        }
    }

    fn load_on<B: Backend>(&self, backend: B, precision: Precision) -> Result<Loaded> {
        let (architecture, layout) = (&self.architecture, &self.layout);
        let checkpoint = Checkpoint::fetch(&self.files)?;
        let stored = layout.read(&checkpoint, architecture, Role::Embedding, Term::Weight)?.dtype();
        let main_type = precision.matrix_type(stored);
        let kv = if main_type == WeightType::F32 { KvType::F32 } else { KvType::F16 };
        let (kernels, mut weight_bytes, mut tensor_types) = (backend.name(), 0, BTreeMap::new());
        let decoder = Decoder::load(backend, architecture, kv, &mut |role, term| {
            let mut weights = layout.read(&checkpoint, architecture, role, term)?;
            if term == Term::Weight && !role.is_norm() {
                let dtype = precision.matrix_type(weights.dtype());
                weights = weights.convert(dtype)?;
                tensor_types.insert(layout.name(role, term), type_name(dtype));
            }
            weight_bytes += weights.bytes().len();
            Ok(weights)
        })?;
        Ok(Loaded {
            decoder: Box::new(decoder),
            kernels,
            precision: type_name(main_type),
            kv,
            weight_bytes,
            tensor_types,
            paths: checkpoint.paths().to_vec(),
        })
    }

    /// A SHA-256 over the files that decide the model's answers.
    pub fn fingerprint(&self, loaded: &Loaded) -> Result<String> {
        let mut paths = loaded.paths.clone();
        for name in
            ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"]
        {
            paths.extend(self.files.fetch(name)?);
        }
        let hashes =
            paths.par_iter().map(|path| files::sha256(path)).collect::<Result<Vec<_>>>()?;
        Ok(format!("{:x}", Sha256::digest(hashes.concat())))
    }
}
