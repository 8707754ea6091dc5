//! Weight files of any format, as one index of tensors that are mapped one at a time.

mod safetensors;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use corvid_kernels::{WeightType, Weights};

use crate::files::Files;
use crate::{Blame, refuse};

#[derive(Default)]
pub struct Checkpoint {
    paths: Vec<PathBuf>,
    /// Each with the index of its file.
    tensors: BTreeMap<String, (usize, Entry)>,
}

/// A contiguous row-major tensor within a file.
#[derive(Debug, Clone)]
pub struct Entry {
    /// The name of a type that has no kernels, otherwise. That matters only if it is read.
    pub dtype: Result<WeightType, String>,
    pub shape: Vec<usize>,
    pub offset: u64,
}

type Index = Vec<(String, Entry)>;
type Indexer = fn(&Path) -> Result<Index>;

/// The formats of the transformers layout, the preferred first.
const FORMATS: [(&str, Indexer); 1] = [("model.safetensors", safetensors::index)];

impl Checkpoint {
    /// Fetches the weights in one format only, sharded or not.
    pub fn fetch(files: &Files) -> Result<Self> {
        for (name, indexer) in FORMATS {
            if let Some(path) = files.fetch(name)? {
                return Self::open(vec![path], indexer);
            }
            let index = files.json(&format!("{name}.index.json"))?;
            if let Some(shards) = index.get::<BTreeMap<String, String>>("weight_map")? {
                let shards = BTreeSet::from_iter(shards.into_values());
                let paths = shards.iter().map(|shard| files.require(shard));
                return Self::open(paths.collect::<Result<_>>()?, indexer);
            }
        }
        Err(files.lacks(&format!("weights ({})", FORMATS.map(|(name, _)| name).join(" or "))))
    }

    fn open(paths: Vec<PathBuf>, indexer: Indexer) -> Result<Self> {
        let mut tensors = BTreeMap::new();
        for (file, path) in paths.iter().enumerate() {
            refuse_lfs_pointer(path)?;
            let index = indexer(path).blame(|cause| damaged(path, &cause))?;
            tensors.extend(index.into_iter().map(|(name, entry)| (name, (file, entry))));
        }
        Ok(Self { paths, tensors })
    }

    pub fn paths(&self) -> &[PathBuf] {
        &self.paths
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.tensors.keys().map(String::as_str)
    }

    pub fn dtype(&self, name: &str) -> Option<&Result<WeightType, String>> {
        self.tensors.get(name).map(|(_, entry)| &entry.dtype)
    }

    /// Maps one tensor, which must have the given shape; a vector is one column.
    pub fn read(&self, name: &str, shape: [usize; 2]) -> Result<Weights> {
        let Some((file, entry)) = self.tensors.get(name) else {
            let folder = self.paths.first().and_then(|path| path.parent()).unwrap_or(Path::new(""));
            refuse!(
                "the weights in {} lack '{name}'; check that they belong to the config",
                folder.display()
            );
        };
        let path = &self.paths[*file];
        let dtype = entry.dtype.clone().map_err(|dtype| {
            crate::family::unsupported(format!("{} stores '{name}' as {dtype}", path.display()))
        })?;
        if entry.shape != shape && (entry.shape != shape[..1] || shape[1] != 1) {
            refuse!(
                "{}: '{name}' has the shape {:?}, where the config calls for {shape:?}; check that the two belong together",
                path.display(),
                entry.shape
            );
        }
        let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
        let available = file.metadata()?.len().saturating_sub(entry.offset);
        let Some(size) = Weights::size_of(dtype, shape).filter(|&size| size as u64 <= available)
        else {
            refuse!("{}", damaged(path, &format!("it does not hold all of '{name}'")));
        };
        #[allow(unsafe_code)]
        // SAFETY: the range lies within the file, and the map lives only while this tensor is
        // converted. Like every loader that maps weights, we rely on nobody rewriting it meanwhile.
        let bytes = unsafe {
            memmap2::MmapOptions::new().offset(entry.offset).len(size).populate().map(&file)
        };
        Weights::new(dtype, shape, bytes.with_context(|| format!("cannot map {}", path.display()))?)
    }
}

fn damaged(path: &Path, cause: &str) -> String {
    format!("{} is damaged or cut short: {cause}; fetch it again", path.display())
}

fn refuse_lfs_pointer(path: &Path) -> Result<()> {
    const POINTER: &[u8; 23] = b"version https://git-lfs";
    let mut start = [0; POINTER.len()];
    if File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == *POINTER
    {
        refuse!(
            "{} is a Git LFS pointer, not the weights; run `git lfs pull` there",
            path.display()
        );
    }
    Ok(())
}
