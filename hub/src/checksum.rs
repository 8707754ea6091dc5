//! The hashes by which the hub names files and commits.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::Result;
use corvid_diagnostics::Monitor;
use sha1::Sha1;
use sha2::{Digest, Sha256};

pub fn is_sha1(text: &str) -> bool {
    is_hex(text, 40)
}

pub fn is_sha256(text: &str) -> bool {
    is_hex(text, 64)
}

fn is_hex(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Returns a file's SHA-256. The cache names a large file by its hash, so such a file is not read.
pub fn file_sha256(path: &Path, monitor: &Monitor) -> Result<String> {
    let resolved = fs::canonicalize(path)?;
    let in_cache = resolved.parent().is_some_and(|folder| folder.ends_with("blobs"));
    match resolved.file_name().and_then(|name| name.to_str()) {
        Some(name) if in_cache && is_sha256(name) => Ok(name.into()),
        _ => sha256(&File::open(path)?, monitor),
    }
}

pub fn sha256(file: &File, monitor: &Monitor) -> Result<String> {
    Ok(format!("{:x}", feed(Sha256::new(), file, monitor)?.finalize()))
}

/// Returns the id that git gives a file of `size` bytes.
pub fn git_sha1(file: &File, size: u64, monitor: &Monitor) -> Result<String> {
    let hasher = Sha1::new_with_prefix(format!("blob {size}\0"));
    Ok(format!("{:x}", feed(hasher, file, monitor)?.finalize()))
}

fn feed<D: Digest>(mut hasher: D, file: &File, monitor: &Monitor) -> Result<D> {
    let mut reader = BufReader::with_capacity(1 << 20, file);
    loop {
        monitor.check()?;
        let chunk = reader.fill_buf()?;
        let length = chunk.len();
        if length == 0 {
            return Ok(hasher);
        }
        hasher.update(chunk);
        reader.consume(length);
    }
}
