//! Writes the file in a folder beside its place, and moves it there once it is whole.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use corvid_diagnostics::{Monitor, Unit, refuse};
use corvid_models::{GgufCopy, Mix, Precision, starts_as_gguf};
use rayon::ThreadPool;

use crate::jobs::cache::{Cache, CacheKey};
use crate::records::storage::{lock, unwritable};

const DRAFT: &str = "part";

pub struct Output<'a> {
    path: &'a Path,
    /// This holds the measurements and the unfinished file.
    pub cache: Cache,
    lock: File,
}

impl<'a> Output<'a> {
    /// Only a GGUF is ever replaced, and never one of the `sources`.
    pub fn open(path: &'a Path, sources: &[PathBuf]) -> Result<Self> {
        let (shown, real) = (path.display(), path.canonicalize().ok());
        if real.is_some() && sources.iter().any(|source| source.canonicalize().ok() == real) {
            refuse!("{shown} is the model itself, which would be lost; pass another --out");
        }
        let is_replaceable = || {
            path.is_file()
                && (path.metadata().is_ok_and(|file| file.len() == 0)
                    || starts_as_gguf(path).unwrap_or(false))
        };
        let names_a_folder = path.to_string_lossy().ends_with(std::path::is_separator);
        if names_a_folder || path.file_name().is_none() || (path.exists() && !is_replaceable()) {
            refuse!("{shown} is no GGUF file, so it is not replaced; pass another --out");
        }
        let folder = path.with_added_extension("partial");
        Ok(Self { path, lock: lock(&folder)?, cache: Cache { folder } })
    }

    /// Writes the copy, from where an earlier call stopped, and then removes the folder.
    pub fn write(
        self,
        copy: &GgufCopy,
        (mix, declared): (&Mix, Precision),
        fingerprint: &str,
        threads: &ThreadPool,
        monitor: &Monitor,
    ) -> Result<()> {
        let key = CacheKey::of(format!("{:?}", (fingerprint, mix, declared)));
        let draft = self.cache.path(key, DRAFT);
        // Another mix's draft may be as large as the file, and its room may be needed.
        self.remove(|path| path.extension().is_some_and(|end| end == DRAFT) && path != draft);
        let (offsets, failed) = (copy.offsets(mix), || unwritable(self.path));
        let (mut file, kept) = reopen(&draft, &offsets).with_context(failed)?;
        let total = offsets.len() - 1;
        match kept {
            0 => file.write_all(&copy.header(mix, declared)).with_context(failed)?,
            _ => monitor.info(format!("kept {kept} of the file's {total} tensors")),
        }
        let mut meter = monitor.stage("writing", Unit::Tensors, kept as u64, total as u64);
        for index in kept..total {
            let mut write = |bytes: &[u8]| file.write_all(bytes).with_context(failed);
            threads.install(|| copy.write_tensor(index, mix, &mut write))?;
            file.sync_data().with_context(failed)?;
            meter.advance(1)?;
        }
        drop(file);
        fs::rename(&draft, self.path).with_context(failed)?;

        self.remove(|_| true);
        drop(self.lock);
        // The file is whole by now, so what cannot be tidied is no failure.
        let folder = &self.cache.folder;
        let _ = fs::remove_file(folder.join(".lock")).and_then(|()| fs::remove_dir(folder));
        Ok(())
    }

    fn remove(&self, is_wanted: impl Fn(&Path) -> bool) {
        self.cache
            .files()
            .filter(|path| is_wanted(path))
            .for_each(|path| _ = fs::remove_file(path));
    }
}

/// Cuts the draft back to the tensors that are surely on the disk, and counts them. Each is flushed
/// before the next begins, so only the one that holds the last byte is in doubt.
fn reopen(draft: &Path, offsets: &[usize]) -> io::Result<(File, usize)> {
    let mut file = File::options().create(true).write(true).truncate(false).open(draft)?;
    let length = file.metadata()?.len();
    let begun = offsets[..offsets.len() - 1].partition_point(|&start| (start as u64) < length);
    let kept = begun.saturating_sub(1);
    file.set_len(if kept == 0 { 0 } else { offsets[kept] as u64 })?;
    file.seek(SeekFrom::End(0))?;
    Ok((file, kept))
}

#[test]
fn a_draft_keeps_only_the_tensors_before_its_last_byte() {
    let folder = tempfile::tempdir().unwrap();
    let draft = folder.path().join("draft");
    for (length, kept, left) in [(0, 0, 0), (20, 0, 0), (21, 1, 20), (31, 2, 30), (40, 2, 30)] {
        fs::write(&draft, vec![1; length]).unwrap();
        let (mut file, count) = reopen(&draft, &[10, 20, 30, 40]).unwrap();
        file.write_all(&[2]).unwrap();
        assert_eq!((count, fs::read(&draft).unwrap()), (kept, [vec![1; left], vec![2]].concat()));
    }
}
