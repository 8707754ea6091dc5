//! Weight files of any format, as one index of tensors that are mapped one at a time.

pub mod finite;
mod pickle;
pub mod random;
mod safetensors;
mod torch;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use corvid_diagnostics::{BadInput, OrRefuse, refuse};
use corvid_kernels::{WeightType, Weights};

use crate::error::unsupported;
use crate::files::Files;

#[derive(Clone, Default)]
pub struct Checkpoint {
    file_names: Vec<String>,
    /// The files' paths, which are empty until the files are fetched.
    paths: Vec<PathBuf>,
    /// Each tensor by its name, with the index of its file.
    tensors: BTreeMap<String, (usize, Entry)>,
}

/// A contiguous tensor within a file.
#[derive(Debug, Clone)]
pub struct Entry {
    /// The error is the name of a type that has no kernels, which matters only if the tensor is
    /// read.
    pub dtype: Result<WeightType, String>,
    pub shape: Vec<usize>,
    pub offset: u64,
    pub column_major: bool,
}

impl Entry {
    /// Returns the offset at which the tensor ends. A type without kernels counts as taking no
    /// bytes.
    pub fn end(&self) -> u64 {
        let Ok(dtype) = self.dtype else { return self.offset };
        let values = self.shape.iter().fold(1, |all, &length| (length as u64).saturating_mul(all));
        let blocks = values / dtype.block_size() as u64;
        blocks.saturating_mul(dtype.type_size() as u64).saturating_add(self.offset)
    }
}

pub type Index = Vec<(String, Entry)>;
type Indexer = fn(&Path) -> Result<Index>;

/// The formats of the transformers layout, the preferred first.
const FORMATS: [(&str, Indexer); 2] =
    [("model.safetensors", safetensors::index), ("pytorch_model.bin", torch::index)];

impl Checkpoint {
    /// Fetches the weights of the transformers layout, in one format only, sharded or not.
    pub fn discover(files: &Files) -> Result<Self> {
        for (name, indexer) in FORMATS {
            let names = if files.fetch(name)?.is_some() {
                BTreeSet::from([name.to_owned()])
            } else {
                let index = files.json(&format!("{name}.index.json"))?;
                let Some(shards) = index.get::<BTreeMap<String, String>>("weight_map")? else {
                    continue;
                };
                shards.into_values().collect()
            };
            let mut checkpoint = Self::default();
            for name in names {
                let path = files.require(&name)?;
                match indexer(&path) {
                    Err(error) if error.is::<BadInput>() => return Err(error),
                    index => checkpoint
                        .add(name, index.or_refuse(|cause| damaged(&path.display(), &cause))?),
                }
            }
            return checkpoint.fetch(files);
        }
        Err(files.missing(&format!("weights ({})", FORMATS.map(|(name, _)| name).join(" or "))))
    }

    pub fn add(&mut self, file_name: String, index: Index) {
        let file = self.file_names.len();
        self.tensors.extend(index.into_iter().map(|(name, entry)| (name, (file, entry))));
        self.file_names.push(file_name);
    }

    /// Brings the files to this machine, so that tensors can be read.
    pub fn fetch(mut self, files: &Files) -> Result<Self> {
        self.paths =
            self.file_names.iter().map(|name| files.require(name)).collect::<Result<_>>()?;
        let sizes = self.paths.iter().map(|path| Ok(path.metadata()?.len()));
        let sizes = sizes.collect::<Result<Vec<_>>>()?;
        // A short file is refused now, and not after minutes of loading the tensors before its end.
        for (name, (file, entry)) in &self.tensors {
            if entry.end() > sizes[*file] {
                return Err(incomplete(&self.paths[*file], name));
            }
        }
        Ok(self)
    }

    pub fn file_names(&self) -> &[String] {
        &self.file_names
    }

    pub fn paths(&self) -> &[PathBuf] {
        &self.paths
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.tensors.keys().map(String::as_str)
    }

    pub fn entry(&self, name: &str) -> Option<&Entry> {
        self.tensors.get(name).map(|(_, entry)| entry)
    }

    pub fn has(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    pub fn dtype(&self, name: &str) -> Result<WeightType> {
        let Some((file, entry)) = self.tensors.get(name) else {
            let files = self.file_names.join(", ");
            refuse!("the weights ({files}) lack '{name}'; check that they belong to the config");
        };
        entry.dtype.clone().map_err(|dtype| {
            unsupported(format!("{} stores '{name}' as {dtype}", self.file_names[*file]))
        })
    }

    /// Maps one tensor, which must have the given shape; a vector is one column.
    pub fn read(&self, name: &str, shape @ [rows, columns]: [usize; 2]) -> Result<Weights> {
        let dtype = self.dtype(name)?;
        let (file, entry) = &self.tensors[name];
        let (path, shown) = (&self.paths[*file], self.paths[*file].display());
        if entry.shape != shape && (entry.shape != [rows] || columns != 1) {
            refuse!(
                "{shown}: '{name}' has the shape {:?}, where the config calls for {shape:?}; check that the two belong together",
                entry.shape
            );
        }
        let file = File::open(path).with_context(|| format!("cannot open {shown}"))?;
        let available = file.metadata()?.len().saturating_sub(entry.offset);
        let Some(size) = Weights::size_of(dtype, shape).filter(|&size| size as u64 <= available)
        else {
            return Err(incomplete(path, name));
        };
        #[allow(unsafe_code)]
        // SAFETY: the range lies within the file, and the map lives only while this tensor is
        // converted. Like every loader that maps weights, we rely on nobody rewriting it meanwhile.
        let bytes =
            unsafe { memmap2::MmapOptions::new().offset(entry.offset).len(size).map(&file) };
        let bytes = bytes.with_context(|| format!("cannot map {shown}"))?;
        if entry.column_major {
            Weights::new(dtype, [columns, rows], bytes)?.transposed()
        } else {
            Weights::new(dtype, shape, bytes)
        }
    }
}

/// Reads the type of the matrices in a single safetensors file from its header alone.
pub fn peek_type(files: &Files) -> Option<WeightType> {
    let (index, _) = safetensors::header(files.stream(FORMATS[0].0).ok()?).ok()?;
    index.into_iter().find(|(_, entry)| entry.shape.len() == 2)?.1.dtype.ok()
}

fn incomplete(path: &Path, tensor: &str) -> anyhow::Error {
    BadInput(damaged(&path.display(), &format!("it does not hold all of '{tensor}'"))).into()
}

pub fn damaged(file: &dyn Display, cause: &str) -> String {
    format!("{file} is damaged or cut short: {cause}; fetch it again")
}
