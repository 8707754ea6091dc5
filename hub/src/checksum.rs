//! The hashes by which the hub names files and commits.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek};
use std::iter;
use std::path::{Path, PathBuf};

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
    const MAX_LINKS: usize = 40;
    let file = File::open(path)?;
    // A blob may itself be a link into the store at `blobs/xx/`, whose names are another hash.
    let follow = |link: &PathBuf| Some(link.parent()?.join(fs::read_link(link).ok()?));
    let mut chain = iter::successors(Some(path.to_owned()), follow).take(MAX_LINKS);
    chain.find_map(|step| blob_hash(&step)).map_or_else(|| hex(Sha256::new(), &file, monitor), Ok)
}

fn blob_hash(path: &Path) -> Option<String> {
    let name = path.file_name()?.to_str().filter(|name| is_sha256(name))?;
    let folder = fs::canonicalize(path.parent()?).ok()?;
    folder.ends_with("blobs").then(|| name.into())
}

/// The hub's SHA-1 of a file is git's, and a mirror's may be the plain one.
pub fn has_hash(file: &File, hash: &str, monitor: &Monitor) -> Result<bool> {
    if is_sha256(hash) {
        return Ok(hex(Sha256::new(), file, monitor)? == hash);
    }
    let as_git = Sha1::new_with_prefix(format!("blob {}\0", file.metadata()?.len()));
    Ok(hex(as_git, file, monitor)? == hash || hex(Sha1::new(), file, monitor)? == hash)
}

pub fn sha1_of_text(text: &str) -> String {
    format!("{:x}", Sha1::digest(text))
}

fn hex(mut hasher: impl Digest, mut file: &File, monitor: &Monitor) -> Result<String> {
    file.rewind()?;
    let mut reader = BufReader::with_capacity(1 << 20, file);
    loop {
        monitor.check()?;
        let chunk = reader.fill_buf()?;
        let length = chunk.len();
        if length == 0 {
            return Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect());
        }
        hasher.update(chunk);
        reader.consume(length);
    }
}
