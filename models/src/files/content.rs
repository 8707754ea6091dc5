//! Reading a model's small files, such as its config and its tokenizer.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use anyhow::Result;
use corvid_diagnostics::{OrRefuse, refuse};

/// This is twice the size of the largest tokenizers.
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

/// Reads a whole file, which must not be as large as weights are.
pub fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let unreadable = |cause| format!("cannot read {}: {cause}; check the file", path.display());
    if fs::metadata(path).or_refuse(unreadable)?.len() > MAX_MIB << 20 {
        refuse!("{} is larger than {MAX_MIB} MiB; check that it is the right file", path.display());
    }
    fs::read(path).or_refuse(unreadable)
}

/// Reads UTF-8, with or without a byte-order mark.
pub fn read_text(path: &Path) -> Result<String> {
    let text = String::from_utf8(read_bytes(path)?).or_refuse(|cause| {
        format!("cannot read {}: {cause}; it must be UTF-8 text", path.display())
    })?;
    Ok(text.strip_prefix('\u{feff}').map(String::from).unwrap_or(text))
}
