//! What one file on this machine holds.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use anyhow::Result;
use sha2::{Digest, Sha256};

use crate::{Blame, refuse};

/// Twice the largest tokenizers.
const MAX_MIB: u64 = 64;

pub fn refuse_lfs_pointer(path: &Path) -> Result<()> {
    const POINTER: &[u8; 23] = b"version https://git-lfs";
    let mut start = [0; POINTER.len()];
    if File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == *POINTER
    {
        refuse!(
            "{} is a Git LFS pointer, not the file itself; run `git lfs pull` there",
            path.display()
        );
    }
    Ok(())
}

/// Reads a file that is no weights.
pub fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let unreadable = |cause| format!("cannot read {}: {cause}; check the file", path.display());
    if fs::metadata(path).blame(unreadable)?.len() > MAX_MIB << 20 {
        refuse!("{} is larger than {MAX_MIB} MiB; check that it is the right file", path.display());
    }
    fs::read(path).blame(unreadable)
}

/// Reads UTF-8, with or without a byte-order mark.
pub fn read_text(path: &Path) -> Result<String> {
    let text = String::from_utf8(read_bytes(path)?)
        .blame(|cause| format!("cannot read {}: {cause}; it must be UTF-8 text", path.display()))?;
    Ok(text.strip_prefix('\u{feff}').map(String::from).unwrap_or(text))
}

/// A file's SHA-256. The hub's cache names large files by theirs, which spares reading them.
pub fn sha256(path: &Path) -> Result<String> {
    let real = fs::canonicalize(path)?;
    let in_cache = real.parent().is_some_and(|folder| folder.ends_with("blobs"));
    match real.file_name().and_then(|name| name.to_str()) {
        Some(name) if in_cache && crate::hub::is_hex(name, 64) => Ok(name.into()),
        _ => {
            let mut hasher = Sha256::new();
            std::io::copy(&mut File::open(path)?, &mut hasher)?;
            Ok(format!("{:x}", hasher.finalize()))
        }
    }
}
