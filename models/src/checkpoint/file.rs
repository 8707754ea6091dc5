//! A weight file on this machine. It is read and not mapped, since a map of a file that shrinks
//! kills the process.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, Result};
use corvid_diagnostics::refuse;
use rayon::prelude::*;

/// The threads read a large tensor in pieces of this size.
const PIECE_BYTES: usize = 1 << 20;

#[derive(Clone, PartialEq)]
pub struct WeightFile {
    pub path: PathBuf,
    pub size: u64,
    modified: Option<SystemTime>,
}

impl WeightFile {
    pub fn at(path: PathBuf) -> io::Result<Self> {
        let metadata = path.metadata()?;
        Ok(Self { path, size: metadata.len(), modified: metadata.modified().ok() })
    }

    /// Fails if the file is no longer the one that it was, since the tensors would then be a mix.
    pub fn read(&self, offset: u64, size: usize) -> Result<Vec<u8>> {
        let read_piece = |(index, piece): (usize, &mut [u8])| {
            let mut file = File::open(&self.path)?;
            file.seek(SeekFrom::Start(offset + (index * PIECE_BYTES) as u64))?;
            file.read_exact(piece)
        };
        let mut bytes = vec![0; size];
        let outcome = if size <= PIECE_BYTES {
            read_piece((0, &mut bytes))
        } else {
            bytes.par_chunks_mut(PIECE_BYTES).enumerate().try_for_each(read_piece)
        };
        let shown = self.path.display();
        if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::UnexpectedEof)
            || !Self::at(self.path.clone()).is_ok_and(|now| now == *self)
        {
            refuse!("{shown} changed while it was loading; run again once nothing writes to it");
        }
        outcome.with_context(|| format!("cannot read {shown}"))?;
        Ok(bytes)
    }
}
