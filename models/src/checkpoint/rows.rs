//! Reading a stored tensor a few rows at a time, so that its size does not matter.

use anyhow::Result;
use corvid_kernels::Weights;

use super::{Checkpoint, incomplete};

const WEIGHTS_AT_ONCE: usize = 1 << 24;

impl Checkpoint {
    /// Returns the tensor's rows in runs, as the file holds them. It must have been fetched.
    pub fn runs_of_rows(
        &self,
        name: &str,
        [rows, columns]: [usize; 2],
    ) -> Result<impl Iterator<Item = Result<Weights>>> {
        let (dtype, (file, entry)) = (self.dtype(name)?, &self.tensors[name]);
        let (file, step) = (&self.files[*file], WEIGHTS_AT_ONCE.div_ceil(columns.max(1)));
        let row_size = Weights::size_of(dtype, [1, columns]).filter(|&size| size > 0);
        let row_size = row_size.ok_or_else(|| incomplete(&file.path, name))?;
        Ok((0..rows).step_by(step).map(move |first| {
            let count = step.min(rows - first);
            let bytes = file.read(entry.offset + (first * row_size) as u64, count * row_size)?;
            Weights::new(dtype, [count, columns], bytes)
        }))
    }
}
