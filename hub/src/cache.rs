//! Writing to the cache in the way that `huggingface_hub` does.

use std::fs::{self, File, TryLockError};
use std::path::Path;

use anyhow::{Context, Result};
use corvid_diagnostics::Monitor;

use crate::cancellable::POLL_INTERVAL;

/// Takes the lock on a blob of the repository in `folder`. Another process that is downloading the
/// blob holds it until it is done.
pub fn lock_blob(folder: &Path, hash: &str, monitor: &Monitor) -> Result<File> {
    let locks = folder.with_file_name(".locks").join(folder.file_name().unwrap_or_default());
    let lock = fs::create_dir_all(&locks)
        .and_then(|()| File::create(locks.join(format!("{hash}.lock"))))
        .with_context(|| unwritable(folder))?;
    loop {
        monitor.check()?;
        match lock.try_lock() {
            Ok(()) => return Ok(lock),
            Err(TryLockError::WouldBlock) => std::thread::sleep(POLL_INTERVAL),
            Err(TryLockError::Error(error)) => return Err(error).context(unwritable(folder)),
        }
    }
}

pub fn unwritable(folder: &Path) -> String {
    format!(
        "cannot write to {}; free some space, or set HF_HOME to another place",
        folder.display()
    )
}

pub fn create_parent(path: &Path) -> std::io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

/// Makes the snapshot's entry for a blob. It is a relative link if the file system has links.
pub fn link(blob: &Path, entry: &Path, name: &str) -> std::io::Result<()> {
    create_parent(entry)?;
    if entry.is_symlink() && !entry.exists() {
        fs::remove_file(entry)?;
    }
    let up = "../".repeat(name.split('/').count() + 1);
    let relative = Path::new(&up).join("blobs").join(blob.file_name().unwrap_or_default());
    #[cfg(unix)]
    let linked = std::os::unix::fs::symlink(relative, entry);
    #[cfg(windows)]
    let linked = std::os::windows::fs::symlink_file(relative, entry);
    // Another process may have been quicker.
    linked.or_else(|_| if entry.is_file() { Ok(()) } else { fs::rename(blob, entry) })
}
