//! Files that the user names, outside any folder of ours.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result};
use corvid_diagnostics::OrRefuse;

use crate::records::storage::write_atomically;

/// Makes the file's folder, and finds out before a long job whether a file can be made there.
pub fn check_writable(path: &Path) -> Result<()> {
    if path.exists() && !path.is_file() {
        return Ok(());
    }
    let folder = Path::new(".").join(path.parent().unwrap_or(path));
    let attempt = fs::create_dir_all(&folder).and_then(|()| tempfile::tempfile_in(folder));
    attempt.map(drop).or_refuse(|cause| unwritable(path, &cause))
}

/// Writes to a path of the user's choice, and leaves what was there if that fails.
pub fn save(path: &Path, write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) -> Result<()> {
    let attempt = || {
        if path.exists() && !path.is_file() {
            // A pipe or a device cannot be replaced.
            let mut out = BufWriter::new(File::create(path)?);
            return write(&mut out).and_then(|()| out.flush());
        }
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        // A link stays, and the file behind it is replaced.
        write_atomically(&path.canonicalize().unwrap_or(path.into()), write)
    };
    let (result, shown) = (attempt(), path.display());
    match result.as_ref().map_err(io::Error::kind) {
        Err(ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge) => result
            .with_context(|| {
                format!("cannot finish {shown}; free some space, then run the same command")
            }),
        Err(ErrorKind::BrokenPipe) => Ok(()),
        _ => result.or_refuse(|cause| unwritable(path, &cause)),
    }
}

fn unwritable(path: &Path, cause: &str) -> String {
    format!("cannot write {}: {cause}; name a file that may be written", path.display())
}
