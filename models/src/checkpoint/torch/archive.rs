//! The format since PyTorch 1.6: a zip of raw storages and one pickle that describes them.

use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use zip::{CompressionMethod, ZipArchive};

use super::pickle::{MAX_PICKLE, unpickle};
use super::state;
use crate::checkpoint::Index;

pub fn index(path: &Path) -> Result<Index> {
    ensure!(ends_as_a_zip(File::open(path)?)?, "it does not end as a zip does");
    let mut archive = ZipArchive::new(BufReader::new(File::open(path)?))?;
    let folder = archive
        .file_names()
        .flatten()
        .find_map(|name| Some(name.strip_suffix("data.pkl")?.to_owned()));
    let folder = folder.context("it holds no data.pkl")?;
    let mut pickle = Vec::new();
    archive.by_name(&format!("{folder}data.pkl"))?.take(MAX_PICKLE).read_to_end(&mut pickle)?;
    state::index(&unpickle(&mut &pickle[..])?, |key| {
        let storage = archive.by_name(&format!("{folder}data/{key}"))?;
        ensure!(storage.compression() == CompressionMethod::Stored, "its tensors are compressed");
        let start = storage.data_start().context("its zip directory is unreadable")?;
        Ok(start..start.saturating_add(storage.size()))
    })
}

/// The zip reader would search all the gigabytes of a file that is cut short.
fn ends_as_a_zip(mut file: File) -> Result<bool> {
    const END_RECORD: &[u8] = b"PK\x05\x06";
    const MAX_RECORD_BYTES: u64 = 22 + u16::MAX as u64;
    let mut tail = Vec::new();
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(MAX_RECORD_BYTES)))?;
    file.read_to_end(&mut tail)?;
    Ok(tail.windows(END_RECORD.len()).any(|bytes| bytes == END_RECORD))
}
