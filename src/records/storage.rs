//! Files that survive a kill at any moment.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use corvid_diagnostics::{OrRefuse, refuse};
use serde::Serialize;
use serde::de::DeserializeOwned;

const LOCK: &str = ".lock";

/// The least time between two flushes of a journal to its disk.
const FLUSH_INTERVAL: Duration = Duration::from_millis(500);

/// Makes the folder, and keeps other processes from it for as long as the file is held.
pub fn lock(path: &Path) -> Result<File> {
    let shown = path.display();
    let lock = fs::create_dir_all(path)
        .and_then(|()| File::options().create(true).append(true).open(path.join(LOCK)))
        .or_refuse(|cause| format!("cannot write to {shown}: {cause}; pass another --out"))?;
    if let Err(fs::TryLockError::WouldBlock) = lock.try_lock() {
        refuse!("another run is writing to {shown}; wait for it, or pass another --out");
    }
    Ok(lock)
}

/// Refuses a folder that another process holds now, and leaves it as it is.
pub fn check_unlocked(path: &Path) -> Result<()> {
    if path.join(LOCK).exists() { lock(path).map(drop) } else { Ok(()) }
}

/// A file that is appended to. A write survives a kill at once, and a power cut within a second: a thread
/// flushes it, so that the writer never waits for the disk.
pub struct Journal {
    file: File,
    written: SyncSender<()>,
}

impl Journal {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::options().create(true).append(true).open(path)?;
        let ((written, writes), same_file) = (mpsc::sync_channel(1), file.try_clone()?);
        thread::Builder::new().spawn(move || {
            for () in writes {
                // Some file systems cannot flush. A disk that fails will fail a later write too.
                let _ = same_file.sync_data();
                thread::sleep(FLUSH_INTERVAL);
            }
        })?;
        Ok(Self { file, written })
    }
}

impl Write for Journal {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.file.write(bytes)?;
        // The channel is full when a flush is due already.
        let _ = self.written.try_send(());
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.sync_data()
    }
}

/// Visits each whole line of a log, with its place in the file.
pub fn scan<T: DeserializeOwned>(path: &Path, mut visit: impl FnMut(T, Range<u64>)) -> Result<()> {
    let mut reader = BufReader::new(File::open(path)?);
    let (mut line, mut start, mut number) = (Vec::new(), 0, 1);
    while reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
        let value = serde_json::from_slice(&line).or_refuse(|cause| {
            let fix = "delete it, and it will be run again";
            format!("line {number} of {} is damaged ({cause}); {fix}", path.display())
        })?;
        let end = start + line.len() as u64;
        visit(value, start..end);
        (start, number) = (end, number + 1);
        line.clear();
    }
    Ok(())
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    replace(path, |out| {
        serde_json::to_writer_pretty(&mut *out, value)?;
        writeln!(out)
    })
}

/// Replaces a file of a folder that can be resumed.
pub fn replace(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> Result<()> {
    write_atomically(path, write).with_context(|| unwritable(path))
}

/// Leaves the old file or the whole new one, whenever it is interrupted.
pub fn write_atomically(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> io::Result<()> {
    let draft = path.with_added_extension("draft");
    let attempt = || {
        let mut out = BufWriter::new(File::create(&draft)?);
        write(&mut out)?;
        out.into_inner()?.sync_all()?;
        fs::rename(&draft, path)
    };
    attempt().inspect_err(|_| _ = fs::remove_file(&draft))?;
    // This makes the new name last, on systems where a folder can be flushed.
    let _ = path.parent().map(|folder| File::open(folder)?.sync_all());
    Ok(())
}

pub fn unwritable(path: &Path) -> String {
    format!("cannot write {}; free some space, then run the same command to resume", path.display())
}
