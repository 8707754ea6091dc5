//! The index of a PyTorch `.bin` file, in either of its formats.

mod archive;
mod legacy;
mod pickle;
mod state;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::Result;
use corvid_diagnostics::OrRefuse;

use super::Index;

pub fn index(path: &Path) -> Result<Index> {
    const PICKLE_START: [u8; 1] = [0x80];
    let mut first = [0];
    File::open(path)?.read_exact(&mut first)?;
    if first != PICKLE_START {
        return archive::index(path);
    }
    legacy::index(path).or_refuse(|cause| {
        format!(
            "{} cannot be read in the format of PyTorch before 1.6: {cause}; fetch it again, or load \
             it with transformers and save it as safetensors",
            path.display(),
        )
    })
}
