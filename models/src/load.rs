//! Sizing a model's weights, and loading them into a decoder.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use corvid_kernels::{
    Batch, KvType, LogitsRequest, OutOfMemory, Row, Slot, WeightType, Weights, type_name,
};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rayon::prelude::*;
use sha2::{Digest, Sha256};

use crate::architecture::{Architecture, Part, Role, Term};
use crate::checkpoint::{Checkpoint, finite, random};
use crate::decoder::Network;
use crate::layout::Layout;
use crate::placement::Assembled;
use crate::{Head, Model, Placement, Precision, files, gguf, refuse};

/// What a model takes at one precision.
#[derive(Debug, Clone)]
pub struct Footprint {
    /// What `auto` comes to, or the precision asked for.
    pub precision: String,
    /// The precision of the files.
    pub stored_precision: String,
    pub kv: KvType,
    pub weight_bytes: usize,
    /// What the first device and the last hold beside their layers.
    pub(crate) embedding_bytes: usize,
    pub(crate) output_bytes: usize,
    /// The type that each matrix runs in.
    pub tensor_types: BTreeMap<String, String>,
}

pub struct Loaded {
    pub decoder: Box<dyn Network>,
    pub kernels: String,
    /// Each CUDA kernel that gave way to the portable one, and why.
    pub fallbacks: Vec<String>,
    /// How many layers each device holds.
    pub shares: Vec<usize>,
    pub footprint: Footprint,
    /// With what only the weights tell.
    pub architecture: Architecture,
    paths: Vec<PathBuf>,
}

impl Loaded {
    /// Takes a GPU's KV pool, and runs a batch of each size that has kernels of its own. Those load
    /// on first use, which would otherwise count as the model's time.
    pub fn warm_up(&mut self, slots: usize) -> Result<()> {
        self.decoder.reserve(slots)?;
        for count in [1, 8, 64].map(|count| slots.min(count)) {
            let rows = Vec::from_iter((0..count as u32).map(|slot| Row {
                token: 0,
                position: 0,
                slot: Slot(slot),
            }));
            let queries = Vec::from_iter((0..count).map(|row| LogitsRequest {
                row,
                targets: vec![0],
                draws: Vec::new(),
            }));
            self.decoder.forward(&Batch {
                rows: &rows,
                logits_requests: &queries,
                parents: &vec![None; count],
            })?;
        }
        Ok(())
    }
}

/// Decides each tensor's type.
struct Recipe<'a> {
    architecture: &'a Architecture,
    layout: &'a Layout,
    /// Without one, every tensor counts as stored in `assumed`.
    checkpoint: Option<&'a Checkpoint>,
    assumed: WeightType,
    precision: Precision,
    /// The name of a GGUF's mix.
    mix: Option<&'a str>,
}

impl Recipe<'_> {
    fn stored(&self, role: Role) -> Result<WeightType> {
        let Some(checkpoint) = self.checkpoint else { return Ok(self.assumed) };
        checkpoint.dtype(&self.layout.full_name(checkpoint, &self.layout.name(role, Term::Weight)))
    }

    fn dtype(&self, role: Role, term: Term) -> Result<WeightType> {
        if term == Term::Bias || role.is_norm() {
            return Ok(WeightType::F32);
        }
        // A file that is in the precision asked for runs as it is.
        let precision = if self.mix == Some(&self.precision.to_string()) {
            Precision::Auto
        } else {
            self.precision
        };
        let fused = self.layout.is_fused(self.architecture, Part::Value);
        Ok(precision.matrix_type(self.architecture, role, fused, self.stored(role)?))
    }

    /// Without a checkpoint, the tensor is made up.
    fn read(&self, checkpoint: Option<&Checkpoint>, role: Role, term: Term) -> Result<Weights> {
        let Self { architecture, layout, .. } = self;
        let dtype = self.dtype(role, term)?;
        let Some(checkpoint) = checkpoint else {
            return random::tensor(role, term, architecture.shape(role, term), dtype);
        };
        let stored = layout.read(checkpoint, architecture, role, term)?;
        finite::convert(stored, dtype, &layout.name(role, term))
    }

    fn size(&self, role: Role, term: Term) -> Result<usize> {
        Ok(Weights::size_of(self.dtype(role, term)?, self.architecture.shape(role, term))
            .unwrap_or(0))
    }

    fn check_types(&self, placement: &Placement) -> Result<()> {
        for (role, term) in self.architecture.tensors() {
            let dtype = self.dtype(role, term)?;
            if let Some(device) = placement.devices.iter().find(|device| !device.supports(dtype)) {
                let other = if dtype == WeightType::BF16 { "f16" } else { "q8_0" };
                refuse!(
                    "{device} cannot run {} weights; pass --precision {other}",
                    type_name(dtype)
                );
            }
        }
        Ok(())
    }

    fn footprint(&self) -> Result<Footprint> {
        let (mut weight_bytes, mut tensor_types) = (0usize, BTreeMap::new());
        for (role, term) in self.architecture.tensors() {
            weight_bytes = weight_bytes.saturating_add(self.size(role, term)?);
            if term == Term::Weight && !role.is_norm() {
                tensor_types
                    .insert(self.layout.name(role, term), type_name(self.dtype(role, term)?));
            }
        }
        let typical = Role::Layer(0, Part::Up);
        let stored_precision = self.mix.map_or(type_name(self.stored(typical)?), String::from);
        Ok(Footprint {
            precision: match self.precision {
                Precision::Auto => stored_precision.clone(),
                asked => asked.to_string(),
            },
            stored_precision,
            kv: if self.dtype(typical, Term::Weight)? == WeightType::F32 {
                KvType::F32
            } else {
                KvType::F16
            },
            weight_bytes,
            embedding_bytes: self.size(Role::Embedding, Term::Weight)?,
            output_bytes: self.size(
                if self.architecture.tied { Role::Embedding } else { Role::Output },
                Term::Weight,
            )?,
            tensor_types,
        })
    }
}

impl Model {
    /// An estimate that needs no weights: exact for a GGUF, and otherwise as true as the config.
    pub fn footprint(&self, precision: Precision) -> Result<Footprint> {
        self.recipe(&self.architecture, None, precision).footprint()
    }

    fn recipe<'a>(
        &'a self,
        architecture: &'a Architecture,
        fetched: Option<&'a Checkpoint>,
        precision: Precision,
    ) -> Recipe<'a> {
        let checkpoint = fetched.or(self.source.gguf.as_ref().map(|gguf| &gguf.checkpoint));
        let declared = self.declared_precision.as_deref();
        let assumed = match declared {
            Some("f32") => WeightType::F32,
            Some("bf16") => WeightType::BF16,
            _ => WeightType::F16,
        };
        let mix = declared.filter(|_| self.source.gguf.is_some());
        Recipe { architecture, layout: &self.layout, checkpoint, assumed, precision, mix }
    }

    pub fn load(&self, precision: Precision, placement: &Placement) -> Result<Loaded> {
        let (architecture, fetched) = self.fetch()?;
        let recipe = self.recipe(&architecture, fetched.as_ref(), precision);
        let footprint = recipe.footprint()?;
        recipe.check_types(placement)?;
        let shares = placement.share(architecture.layers.len(), &footprint)?;
        let style = ProgressStyle::with_template("loading weights {wide_bar} {eta} left")?;
        let progress = ProgressBar::new(architecture.tensors().count() as u64)
            .with_style(style)
            .with_finish(ProgressFinish::AndClear);
        let assembled =
            placement.assemble(&architecture, footprint.kv, &shares, &mut |role, term| {
                progress.inc(1);
                recipe.read(fetched.as_ref(), role, term)
            });
        if assembled.as_ref().is_err_and(OutOfMemory::caused) {
            refuse!(
                "the weights do not fit the GPU; pass a smaller --precision, or more GPUs in --device"
            );
        }
        let Assembled { decoder, kernels, fallbacks } = assembled?;
        let paths = fetched.map(|checkpoint| checkpoint.paths().to_vec()).unwrap_or_default();
        Ok(Loaded { decoder, kernels, fallbacks, shares, footprint, architecture, paths })
    }

    pub fn load_head(&self, precision: Precision, placement: &Placement) -> Result<Head> {
        let (architecture, fetched) = self.fetch()?;
        let recipe = self.recipe(&architecture, fetched.as_ref(), precision);
        let role = if architecture.tied { Role::Embedding } else { Role::Output };
        placement.head(&architecture, recipe.read(fetched.as_ref(), role, Term::Weight)?)
    }

    /// With what only the weights tell, which this fetches.
    pub fn whole_architecture(&self) -> Result<Architecture> {
        Ok(self.fetch()?.0)
    }

    fn fetch(&self) -> Result<(Architecture, Option<Checkpoint>)> {
        let mut architecture = self.architecture.clone();
        let fetched =
            (!self.random_weights).then(|| self.fetch_weights(&mut architecture)).transpose()?;
        Ok((architecture, fetched))
    }

    /// Also completes the description with what only the weights tell.
    fn fetch_weights(&self, architecture: &mut Architecture) -> Result<Checkpoint> {
        let files = &self.source.files;
        if let Some(file) = &self.source.gguf {
            let checkpoint = file.checkpoint.clone().fetch(files)?;
            gguf::apply_rotary_factors(&checkpoint, architecture)?;
            return Ok(checkpoint);
        }
        let checkpoint = Checkpoint::discover(files)?;
        let output =
            self.layout.full_name(&checkpoint, &self.layout.name(Role::Output, Term::Weight));
        // As in transformers, a stored output layer that is no copy of the embedding is used.
        if architecture.tied && checkpoint.has(&output) {
            let read = |role| self.layout.read(&checkpoint, architecture, role, Term::Weight);
            architecture.tied = read(Role::Embedding)?.bytes() == read(Role::Output)?.bytes();
        }
        Ok(checkpoint)
    }

    /// A SHA-256 over the files that decide the model's answers.
    pub fn fingerprint(&self, loaded: &Loaded) -> Result<String> {
        self.fingerprint_with(loaded.paths.clone())
    }

    /// The same, for a model that is not in memory.
    pub fn fingerprint_unloaded(&self) -> Result<String> {
        self.fingerprint_with(self.fetch()?.1.map(|own| own.paths().to_vec()).unwrap_or_default())
    }

    fn fingerprint_with(&self, mut paths: Vec<PathBuf>) -> Result<String> {
        if self.source.gguf.is_none() {
            let files = &self.source.files;
            for name in
                ["config.json", "generation_config.json", "tokenizer_config.json", "tokenizer.json"]
            {
                paths.extend(files.fetch(name)?);
            }
            if files.fetch("tokenizer.json")?.is_none() {
                paths.extend(files.fetch("tokenizer.model")?);
            }
        }
        let mut hashes =
            paths.par_iter().map(|path| files::sha256(path)).collect::<Result<Vec<_>>>()?;
        hashes.extend(self.random_weights.then(|| format!("{:?}", self.architecture)));
        Ok(format!("{:x}", Sha256::digest(hashes.concat())))
    }
}
