//! Writing to the cache in the way that `huggingface_hub` does.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use corvid_diagnostics::{Cancelled, Monitor};
use tempfile::TempPath;

use crate::cancellable::POLL_INTERVAL;

/// Other processes wait for this to be dropped before they download the same blob.
pub struct BlobLock {
    _file: File,
}

/// Takes the lock on a blob of the repository in `folder`, or returns `None` where none can be had,
/// as on a file system without `flock`.
pub fn lock_blob(
    folder: &Path,
    blob: &str,
    monitor: &Monitor,
) -> Result<Option<BlobLock>, Cancelled> {
    let locks = folder.with_file_name(".locks").join(folder.file_name().unwrap_or_default());
    let path = locks.join(format!("{blob}.lock"));
    // In a shared cache the file may be another user's, and reading it is enough to lock it.
    let created = fs::create_dir_all(&locks).and_then(|()| File::create(&path));
    let Ok(file) = created.or_else(|_| File::open(&path)) else { return Ok(None) };
    loop {
        monitor.check()?;
        match file.try_lock() {
            Ok(()) => return Ok(Some(BlobLock { _file: file })),
            Err(TryLockError::WouldBlock) => std::thread::sleep(POLL_INTERVAL),
            Err(TryLockError::Error(_)) => return Ok(None),
        }
    }
}

/// A blob that is still being downloaded.
pub struct Part {
    pub file: File,
    place: Place,
}

enum Place {
    /// The holder of the lock writes here, and the next one resumes.
    Shared(PathBuf),
    /// No other process writes here, so it needs no lock. It is deleted if the download fails.
    Private(TempPath),
}

impl Part {
    pub fn open(blob: &Path, lock: Option<&BlobLock>) -> io::Result<Self> {
        create_parent(blob)?;
        let mut options = File::options();
        options.read(true).append(true).create(true);
        let shared = blob.with_extension("incomplete");
        if let Some(file) = lock.and_then(|_| options.open(&shared).ok()) {
            return Ok(Self { file, place: Place::Shared(shared) });
        }
        let mut builder = tempfile::Builder::new();
        let private = builder
            .suffix(".incomplete")
            .make_in(blob.with_file_name(""), |path| options.create_new(true).open(path));
        let (file, path) = private?.into_parts();
        Ok(Self { file, place: Place::Private(path) })
    }

    pub fn finish(self, blob: &Path) -> io::Result<()> {
        self.file.sync_all()?;
        match self.place {
            Place::Shared(path) => fs::rename(path, blob),
            // Another process may have been quicker, and be reading its copy.
            Place::Private(_) if same_length(&self.file, blob) => Ok(()),
            Place::Private(path) => Ok(path.persist(blob)?),
        }
    }
}

fn same_length(file: &File, other: &Path) -> bool {
    matches!((file.metadata(), other.metadata()), (Ok(a), Ok(b)) if a.len() == b.len())
}

pub fn unwritable(folder: &Path) -> String {
    format!(
        "cannot write to {}; free some space, or set HF_HOME to another place",
        folder.display()
    )
}

pub fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

/// Makes the snapshot's entry for a blob. It is a relative link if the file system has links.
pub fn link(blob: &Path, entry: &Path, name: &str, symlinks: bool) -> io::Result<()> {
    #[cfg(unix)]
    use std::os::unix::fs::symlink;
    #[cfg(windows)]
    use std::os::windows::fs::symlink_file as symlink;

    create_parent(entry)?;
    if entry.is_symlink() && !entry.exists() {
        fs::remove_file(entry)?;
    }
    let up = "../".repeat(name.split('/').count() + 1);
    let relative = Path::new(&up).join("blobs").join(blob.file_name().unwrap_or_default());
    // Another process may have been quicker.
    if (symlinks && symlink(relative, entry).is_ok()) || entry.is_file() {
        return Ok(());
    }
    fs::hard_link(fs::canonicalize(blob)?, entry).or_else(|_| fs::rename(blob, entry))
}
