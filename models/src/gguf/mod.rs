//! Models in GGUF: one file or several, with the network, tokenizer and template inside.
//!
//! A file means what llama.cpp takes it to mean. Each departure is announced, and is listed in
//! `docs/models.md`.

mod copy;
mod header;
pub mod names;
mod network;
mod stock;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::Result;
use corvid_diagnostics::{Monitor, OrRefuse, abridged, refuse};
use corvid_kernels::WeightType;

pub use self::copy::GgufCopy;
pub use self::network::{apply_rotary_factors, family};
use crate::checkpoint::{Checkpoint, Index, damaged};
use crate::config::Config;
use crate::files::Files;

/// This is raised when the same file may give other answers than before, so that a run folder is
/// not resumed across the change.
pub const READER_VERSION: u32 = 1;

/// The name of each `general.file_type` that can run.
#[rustfmt::skip]
const FILE_TYPES: [(u32, &str); 32] = [
    (0, "f32"), (1, "f16"), (2, "q4_0"), (3, "q4_1"), (7, "q8_0"), (8, "q5_0"), (9, "q5_1"),
    (10, "q2_k"), (11, "q3_k_s"), (12, "q3_k_m"), (13, "q3_k_l"), (14, "q4_k_s"), (15, "q4_k_m"),
    (16, "q5_k_s"), (17, "q5_k_m"), (18, "q6_k"), (19, "iq2_xxs"), (20, "iq2_xs"), (21, "q2_k_s"),
    (22, "iq3_xs"), (23, "iq3_xxs"), (24, "iq1_s"), (25, "iq4_nl"), (26, "iq3_s"), (27, "iq3_m"),
    (28, "iq2_s"), (29, "iq2_m"), (30, "iq4_xs"), (31, "iq1_m"), (32, "bf16"), (38, "mxfp4_moe"),
    (39, "nvfp4"),
];

pub struct Gguf {
    pub metadata: Config,
    pub checkpoint: Checkpoint,
}

/// Returns whether the file starts as a GGUF does, whatever its name.
pub fn starts_as_gguf(path: &Path) -> io::Result<bool> {
    let mut start = Vec::new();
    File::open(path)?.take(header::MAGIC.len() as u64).read_to_end(&mut start)?;
    Ok(start == header::MAGIC)
}

impl Gguf {
    /// Reads the headers alone. `name` may be any part of a split model.
    pub fn open(files: &Files, name: &str, monitor: &Monitor) -> Result<Self> {
        let (metadata, tensors) = read_part(files, name, monitor)?;
        let count = metadata.or("split.count", 1)?;
        if count > 1 {
            return Self::open_parts(files, name, count, monitor);
        }
        let mut checkpoint = Checkpoint::default();
        checkpoint.add(name.into(), tensors);
        Self { metadata, checkpoint }.of_a_model()?.with_tensor_scales(monitor)
    }

    fn open_parts(files: &Files, name: &str, count: usize, monitor: &Monitor) -> Result<Self> {
        let parts = names::parts(name);
        if parts.len() != count {
            refuse!(
                "{name} of {files} is one part of several; keep their names, which end like -00001-of-{count:05}.gguf"
            );
        }
        let (mut first, mut checkpoint, mut listed) = (None, Checkpoint::default(), 0);
        for (index, part) in parts.into_iter().enumerate() {
            let (metadata, tensors) = read_part(files, &part, monitor)?;
            if (metadata.or("split.no", index)?, metadata.or("split.count", count)?)
                != (index, count)
            {
                refuse!(
                    "{} is not part {} of {count}, as its name says; fetch the parts again",
                    metadata.origin(),
                    index + 1
                );
            }
            listed += tensors.len();
            checkpoint.add(part, tensors);
            first.get_or_insert(metadata);
        }
        let metadata = first.expect("a split model has several parts");
        if [checkpoint.names().count(), metadata.or("split.tensors.count", listed)?] != [listed; 2]
        {
            refuse!(
                "{} and the other parts repeat or lack tensors, so they are not of one split; fetch the parts again",
                metadata.origin()
            );
        }
        Self { metadata, checkpoint }.of_a_model()?.with_tensor_scales(monitor)
    }

    /// The format also holds adapters and importance matrices.
    fn of_a_model(self) -> Result<Self> {
        let origin = self.metadata.origin();
        match self.metadata.or("general.type", String::new())?.as_str() {
            "adapter" => refuse!(
                "{origin} is a LoRA adapter, not a model; merge it into its base with llama-export-lora"
            ),
            "imatrix" => refuse!("{origin} is an importance matrix, not a model; pass the model"),
            _ => Ok(self),
        }
    }

    /// Joins each NVFP4 tensor with its factor, and sets aside the scales of its activations.
    fn with_tensor_scales(mut self, monitor: &Monitor) -> Result<Self> {
        let is_gemma4 = self.metadata.or("general.architecture", String::new())? == "gemma4";
        let checkpoint = &mut self.checkpoint;
        let is_nvfp4 = |name: &&str| matches!(checkpoint.dtype(name), Ok(WeightType::Nvfp4));
        let stems =
            checkpoint.names().filter(is_nvfp4).filter_map(|own| own.strip_suffix(".weight"));
        let mut rounds_activations = false;
        for stem in Vec::from_iter(stems.map(String::from)) {
            // Gemma 4's network applies this one itself, whatever the type.
            if !(is_gemma4 && stem.ends_with("ffn_down_exps")) {
                checkpoint.scale_by(format!("{stem}.weight"), &format!("{stem}.scale"));
            }
            let input_scale = format!("{stem}.input_scale");
            rounds_activations |= checkpoint.has(&input_scale);
            checkpoint.remove(&input_scale);
        }
        if rounds_activations {
            monitor.note(format!(
                "{} holds scales by which a GPU server rounds the activations; they are not applied, so that loss is not measured",
                self.metadata.origin()
            ));
        }
        Ok(self)
    }

    /// Returns the name of the file's mix of types, such as `q4_k_m`.
    pub fn precision(&self) -> Result<Option<String>> {
        let code = self.metadata.get("general.file_type")?;
        Ok(FILE_TYPES
            .iter()
            .find(|(known, _)| Some(*known) == code)
            .map(|(_, name)| (*name).into()))
    }

    /// Returns the Jinja template. Some files hold only the name of a format that is built into
    /// llama.cpp, which as a template would be the whole prompt of every chat.
    pub fn chat_template(&self, monitor: &Monitor) -> Result<Option<String>> {
        let template = self.metadata.or("tokenizer.chat_template", String::new())?;
        let is_jinja = template.contains('{');
        if !is_jinja && !template.is_empty() {
            monitor.warn(format!(
                "{} names the chat format '{}' but holds no template; pass --chat-template for chats",
                self.metadata.origin(),
                abridged(&template)
            ));
        }
        Ok(is_jinja.then_some(template))
    }
}

fn read_part(files: &Files, name: &str, monitor: &Monitor) -> Result<(Config, Index)> {
    let (shown, header) = (format!("{name} of {files}"), header::read(files.stream(name)?));
    // A cancelled read fails too, and that is no damage to the file.
    monitor.check()?;
    let header = header.or_refuse(|cause| damaged(&shown, &cause))?;
    Ok((Config::new(shown, header.metadata), header.tensors))
}
