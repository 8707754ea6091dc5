//! The tensors of one quantized matrix.

use anyhow::Result;
use corvid_diagnostics::refuse;
use corvid_kernels::{Grid, WeightType};

use crate::checkpoint::Checkpoint;
use crate::checkpoint::packed::RawTensor;
use crate::error::unsupported;

pub struct Module<'a> {
    pub checkpoint: &'a Checkpoint,
    /// What the names of all its tensors start with.
    pub stem: &'a str,
    /// What follows the stem in the plain weight's name.
    pub ending: &'a str,
    /// The names of the tensors that have been taken.
    pub taken: Vec<String>,
}

impl Module<'_> {
    pub fn optional(&mut self, ending: &str) -> Result<Option<RawTensor>> {
        let tensor = self.checkpoint.raw(&format!("{}{ending}", self.stem))?;
        self.taken.extend(tensor.as_ref().map(|own| own.name.clone()));
        Ok(tensor)
    }

    /// Takes a tensor that may be missing unless it `is_needed`.
    pub fn take_if(&mut self, is_needed: bool, ending: &str) -> Result<Option<RawTensor>> {
        if is_needed { self.take(ending).map(Some) } else { self.optional(ending) }
    }

    pub fn take(&mut self, ending: &str) -> Result<RawTensor> {
        match self.optional(ending)? {
            Some(tensor) => Ok(tensor),
            None => refuse!(
                "the weights ({}) lack '{}{ending}'; check that they belong to the config",
                self.checkpoint.file_names().join(", "),
                self.stem
            ),
        }
    }

    /// Returns the type for rows of so many `columns`, in which each `group` shares a scale.
    pub fn block_type(&self, grid: Grid, group: usize, columns: usize) -> Result<WeightType> {
        WeightType::repacked(grid, group, columns).ok_or_else(|| {
            unsupported(format!(
                "'{}' is quantized in rows of {columns} and groups of {group}, not both multiples of 32",
                self.stem
            ))
        })
    }
}
