//! A copy of a GGUF with other tensor types, laid out byte for byte as `llama-quantize` lays it out.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, Result};
use corvid_kernels::{WeightType, Weights};

use super::stock::{self, StoredTensor};
use super::{FILE_TYPES, header};
use crate::checkpoint::{Checkpoint, finite};
use crate::original::{Mix, Original};
use crate::precision::Precision;

const VERSION: u32 = 3;
const QUANTIZATION_VERSION: (&str, u32) = ("general.quantization_version", 2);
const FILE_TYPE: &str = "general.file_type";

/// A copy is one file, whatever its source is.
const SPLIT_KEYS: [&str; 3] = ["split.no", "split.count", "split.tensors.count"];

pub struct GgufCopy<'a> {
    original: &'a Original<'a>,
    checkpoint: &'a Checkpoint,
    /// The bytes of each key that is kept, with its value.
    metadata: Vec<Vec<u8>>,
    alignment: usize,
    tensors: Vec<StoredTensor<'a>>,
}

impl<'a> GgufCopy<'a> {
    /// The original must be a GGUF.
    pub fn of(original: &'a Original) -> Result<Self> {
        let checkpoint = original.checkpoint.as_ref().context("the model has no files")?;
        let first = &checkpoint.paths()[0];
        let header = header::read(File::open(first)?)?;
        let mut start = vec![0; header.spans.last().map_or(0, |span| span.end)];
        File::open(first)?.read_exact(&mut start)?;
        let is_kept = |key: &str| {
            ![QUANTIZATION_VERSION.0, FILE_TYPE].contains(&key) && !SPLIT_KEYS.contains(&key)
        };
        let kept = header.metadata.keys().zip(header.spans).filter(|(key, _)| is_kept(key));
        let metadata = kept.map(|(_, span)| start[span].to_vec()).collect();
        let (alignment, tensors) = (header.alignment as usize, stock::tensors(checkpoint)?);
        Ok(Self { original, checkpoint, metadata, alignment, tensors })
    }

    /// Lists the files that it is read from.
    pub fn sources(&self) -> Vec<PathBuf> {
        self.checkpoint.paths()
    }

    /// Returns the types that `llama-quantize` would give, also to the matrices that never run.
    pub fn stock(&self, precision: Precision) -> Result<Mix> {
        stock::mix(self.original, &self.tensors, precision)
    }

    /// Returns the room that a tensor of so many bytes takes in the file.
    pub fn padded(&self, bytes: usize) -> usize {
        bytes.next_multiple_of(self.alignment)
    }

    pub fn file_size(&self, mix: &Mix) -> usize {
        self.offsets(mix)[self.tensors.len()]
    }

    /// Lists where each tensor starts in the file, and then where the file ends.
    pub fn offsets(&self, mix: &Mix) -> Vec<usize> {
        let mut offsets = vec![self.header(mix, Precision::Auto).len()];
        for (index, tensor) in self.tensors.iter().enumerate() {
            offsets.push(offsets[index] + self.room(tensor, mix));
        }
        offsets
    }

    /// Returns all that comes before the tensors' data. It names the file's mix as `declared`.
    pub fn header(&self, mix: &Mix, declared: Precision) -> Vec<u8> {
        const U32: u32 = 4;
        let text = |text: &str| [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat();
        let declared = declared.to_string();
        let file_type = FILE_TYPES.iter().find(|(_, name)| *name == declared);
        let added = [QUANTIZATION_VERSION, (FILE_TYPE, file_type.map_or(0, |&(code, _)| code))];

        let mut bytes = [header::MAGIC, VERSION.to_le_bytes()].concat();
        for count in [self.tensors.len(), self.metadata.len() + added.len()] {
            bytes.extend((count as u64).to_le_bytes());
        }
        self.metadata.iter().for_each(|entry| bytes.extend_from_slice(entry));
        for (key, value) in added {
            bytes.extend(text(key));
            bytes.extend([U32, value].map(u32::to_le_bytes).concat());
        }
        let mut offset = 0;
        for tensor in &self.tensors {
            bytes.extend(text(tensor.name));
            bytes.extend((tensor.shape.len() as u32).to_le_bytes());
            bytes.extend(tensor.shape.iter().rev().flat_map(|&size| (size as u64).to_le_bytes()));
            bytes.extend(
                type_in(mix, tensor)
                    .ggml_id()
                    .expect("a GGUF's types and a mix's have ids")
                    .to_le_bytes(),
            );
            bytes.extend((offset as u64).to_le_bytes());
            offset += self.room(tensor, mix);
        }
        bytes.resize(self.padded(bytes.len()), 0);
        bytes
    }

    /// Converts one tensor on the caller's threads, and writes it with its padding.
    pub fn write_tensor(
        &self,
        index: usize,
        mix: &Mix,
        write: &mut impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let (tensor, mut written) = (&self.tensors[index], 0);
        for rows in self.checkpoint.runs_of_rows(tensor.name, tensor.as_matrix())? {
            self.original.model.monitor.check()?;
            let rows = finite::convert(rows?, type_in(mix, tensor), tensor.name)?;
            write(rows.bytes())?;
            written += rows.bytes().len();
        }
        write(&vec![0; self.padded(written) - written])
    }

    fn room(&self, tensor: &StoredTensor, mix: &Mix) -> usize {
        self.padded(Weights::size_of(type_in(mix, tensor), tensor.as_matrix()).unwrap_or(0))
    }
}

fn type_in(mix: &Mix, tensor: &StoredTensor) -> WeightType {
    mix.get(tensor.name).copied().unwrap_or(tensor.dtype)
}
