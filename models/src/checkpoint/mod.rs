//! Weight files of any format, as one index of tensors that are read one at a time.

pub mod adapter;
mod discover;
mod file;
pub mod finite;
pub mod packed;
pub mod patch;
pub mod random;
mod rows;
mod safetensors;
mod tensor_scale;
mod torch;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use corvid_diagnostics::{BadInput, refuse};
use corvid_kernels::{WeightType, Weights};

use self::file::WeightFile;
use self::packed::ReadPacked;
use self::patch::Patch;
use crate::error::unsupported;
use crate::files::Files;

#[derive(Clone, Default)]
pub struct Checkpoint {
    file_names: Vec<String>,
    /// This is empty until the files are fetched.
    files: Vec<WeightFile>,
    /// Each tensor by its name, with the index of its file.
    tensors: BTreeMap<String, (usize, Entry)>,
    /// What becomes of a tensor as it is read, with the weights of the adapter that does it.
    patches: BTreeMap<String, (Arc<Checkpoint>, Patch)>,
    /// How to read each tensor that the files hold as several.
    packed: BTreeMap<String, ReadPacked>,
    /// The tensor of factors of each NVFP4 tensor that has one, with the index of its file.
    tensor_scales: BTreeMap<String, (usize, Entry)>,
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
    /// Tells whether it can be read as such a matrix. Its outer dimensions count as one, as those of
    /// stacked experts do, and a vector may be a column, or a row for each expert.
    fn has_shape(&self, [rows, columns]: [usize; 2]) -> bool {
        let Some((&last, outer)) = self.shape.split_last() else { return false };
        let height = outer.iter().fold(1, |all: usize, &length| all.saturating_mul(length));
        [height, last] == [rows, columns] || (columns == 1 && height.saturating_mul(last) == rows)
    }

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

impl Checkpoint {
    pub fn add(&mut self, file_name: String, index: Index) {
        let file = self.file_names.len();
        self.tensors.extend(index.into_iter().map(|(name, entry)| (name, (file, entry))));
        self.file_names.push(file_name);
    }

    /// Brings the files to this machine, so that tensors can be read.
    pub fn fetch(mut self, files: &Files) -> Result<Self> {
        let fetch = |name: &String| Ok(WeightFile::at(files.require(name)?)?);
        self.files = self.file_names.iter().map(fetch).collect::<Result<_>>()?;
        // A short file is refused now, and not after minutes of loading the tensors before its end.
        for (name, (file, entry)) in &self.tensors {
            if entry.end() > self.files[*file].size {
                return Err(incomplete(&self.files[*file].path, name));
            }
        }
        Ok(self)
    }

    pub fn file_names(&self) -> &[String] {
        &self.file_names
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        self.files.iter().map(|file| file.path.clone()).collect()
    }

    /// Gives a tensor another name, unless that is taken.
    pub fn rename(&mut self, name: &str, to: String) {
        if !self.has(&to)
            && let Some(tensor) = self.tensors.remove(name)
        {
            let patch = self.patches.remove(name);
            self.patches.extend(patch.map(|patch| (to.clone(), patch)));
            let packed = self.packed.remove(name);
            self.packed.extend(packed.map(|read| (to.clone(), read)));
            self.tensors.insert(to, tensor);
        }
    }

    /// Gives a stored tensor a second name.
    pub fn alias(&mut self, name: &str, second: String) {
        let (tensor, packed) = (self.tensors.get(name).cloned(), self.packed.get(name).cloned());
        self.packed.extend(packed.map(|read| (second.clone(), read)));
        self.tensors.extend(tensor.map(|tensor| (second, tensor)));
    }

    pub fn remove(&mut self, name: &str) {
        self.tensors.remove(name);
    }

    /// Tells whether the files hold one matrix under both names.
    pub fn are_copies(&self, one: &str, other: &str) -> Result<bool> {
        let &[rows, columns] = self.shape(one) else { return Ok(false) };
        let read = |name| self.read_stored(name, [rows, columns]);
        Ok(self.shape(one) == self.shape(other) && read(one)?.bytes() == read(other)?.bytes())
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

    /// Returns the type that a tensor is read in.
    pub fn dtype(&self, name: &str) -> Result<WeightType> {
        if self.tensor_scales.contains_key(name) {
            return tensor_scale::scaled_type();
        }
        self.stored_type(name)
    }

    fn stored_type(&self, name: &str) -> Result<WeightType> {
        let Some((file, entry)) = self.tensors.get(name) else {
            let files = self.file_names.join(", ");
            refuse!("the weights ({files}) lack '{name}'; check that they belong to the config");
        };
        entry.dtype.clone().map_err(|dtype| {
            unsupported(format!("{} stores '{name}' as {dtype}", self.file_names[*file]))
        })
    }

    /// Reads a tensor as its file holds it, whatever an adapter makes of it.
    fn read_stored(&self, name: &str, shape @ [rows, columns]: [usize; 2]) -> Result<Weights> {
        let dtype = self.stored_type(name)?;
        let (file, entry) = &self.tensors[name];
        let (file, shown) = (&self.files[*file], self.files[*file].path.display());
        if entry.shape == [0] {
            refuse!(
                "{shown}: '{name}' is empty, as in one process's share of a model under ZeRO-3 or FSDP; gather the weights, as zero_to_fp32.py does"
            );
        }
        if !entry.has_shape(shape) {
            refuse!(
                "{shown}: '{name}' has the shape {:?}, where the config calls for {shape:?}; check that the two belong together",
                entry.shape
            );
        }
        if let Some(read) = self.packed.get(name) {
            return read();
        }
        let Some(size) = Weights::size_of(dtype, shape) else {
            return Err(incomplete(&file.path, name));
        };
        let bytes = file.read(entry.offset, size)?;
        if entry.column_major {
            Weights::new(dtype, [columns, rows], bytes)?.transposed()
        } else {
            self.apply_tensor_scale(name, Weights::new(dtype, shape, bytes)?)
        }
    }

    /// Returns a sample that tells a tensor from a fine-tuned one. It is empty if the tensor
    /// cannot be read.
    fn first_values(&self, name: &str) -> Result<Vec<f32>> {
        const SAMPLE: usize = 1024;
        let (file, entry) = &self.tensors[name];
        let count = entry.shape.iter().fold(1, |all: usize, &length| all.saturating_mul(length));
        let (Ok(dtype), count @ 1..) = (entry.dtype.clone(), count.min(SAMPLE)) else {
            return Ok(Vec::new());
        };
        let bytes = self.files[*file].read(entry.offset, count * dtype.type_size())?;
        Weights::new(dtype, [1, count], bytes)?.to_f32()
    }
}

/// Reads the type of the matrices in a single safetensors file from its header alone.
pub fn peek_type(files: &Files) -> Option<WeightType> {
    let (index, _) = safetensors::header(files.stream(discover::SINGLE_FILE).ok()?).ok()?;
    index.into_iter().find(|(_, entry)| entry.shape.len() == 2)?.1.dtype.ok()
}

fn incomplete(path: &Path, tensor: &str) -> anyhow::Error {
    BadInput(damaged(&path.display(), &format!("it does not hold all of '{tensor}'"))).into()
}

pub fn damaged(file: &dyn Display, cause: &str) -> String {
    format!("{file} is damaged or cut short: {cause}; fetch it again")
}
