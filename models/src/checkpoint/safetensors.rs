//! The header of a safetensors file.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, ensure};
use corvid_kernels::WeightType;
use safetensors::Dtype;
use safetensors::tensor::Metadata;

use super::{Entry, Index};
use crate::config::check_json_size;

/// The format's own limit.
const MAX_HEADER: u64 = 100_000_000;

pub fn index(path: &Path) -> Result<Index> {
    let file = File::open(path)?;
    let (size, (index, expected)) = (file.metadata()?.len(), header(file)?);
    ensure!(size == expected, "it has {size} bytes, where its header promises {expected}");
    Ok(index)
}

/// Returns the tensors, and the size that the whole file must have.
pub fn header(mut source: impl Read) -> Result<(Index, u64)> {
    let mut length = [0; 8];
    source.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length);
    ensure!(length <= MAX_HEADER, "it has no safetensors header");
    let mut header = Vec::new();
    source.take(length).read_to_end(&mut header)?;
    check_json_size(&header)?;
    let metadata: Metadata = serde_json::from_slice(&header)?;

    let start = 8 + length;
    let index = Vec::from_iter(metadata.tensors().into_iter().map(|(name, info)| {
        let dtype = match info.dtype {
            Dtype::F32 => Ok(WeightType::F32),
            Dtype::F16 => Ok(WeightType::F16),
            Dtype::BF16 => Ok(WeightType::BF16),
            other => Err(other.to_string()),
        };
        let offset = start.saturating_add(info.data_offsets.0 as u64);
        (name, Entry { dtype, shape: info.shape.clone(), offset, column_major: false })
    }));
    Ok((index, start.saturating_add(metadata.data_len() as u64)))
}
