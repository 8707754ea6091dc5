//! Writes the page of runs or of a comparison, and exports their trials.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use corvid_diagnostics::{OrRefuse, refuse};
use serde::{Deserialize, Serialize};

use crate::records::comparison::Comparison;
use crate::records::run::{MANIFEST, SUMMARY, SavedRun, TRIALS};
use crate::records::storage::write_atomically;
use crate::report;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ReportSpec {
    /// Run folders, or the one folder of a comparison.
    pub folders: Vec<PathBuf>,
    pub page: Option<PathBuf>,
    pub csv: Option<PathBuf>,
}

/// Writes the files that the spec names, and returns the runs that it read.
pub fn report(spec: &ReportSpec) -> Result<Vec<SavedRun>> {
    let (runs, comparison) = read(&spec.folders)?;
    if let Some(page) = spec.page.as_ref().filter(|_| spec.page == spec.csv) {
        refuse!("--out and --csv both name {}; give each its own file", page.display());
    }
    spec.page.iter().chain(&spec.csv).try_for_each(|path| check_not_a_record(path))?;
    if let Some(page) = &spec.page {
        let html = report::render(&runs, comparison.as_ref())?;
        save(page, |out| out.write_all(html.as_bytes()))?;
    }
    if let Some(csv) = &spec.csv {
        save(csv, |out| report::write_csv(out, &runs))?;
    }
    Ok(runs)
}

fn read(folders: &[PathBuf]) -> Result<(Vec<SavedRun>, Option<Comparison>)> {
    let Some(folder) = folders.iter().find(|folder| folder.join(Comparison::FILE).is_file()) else {
        let runs = folders.iter().map(|run| SavedRun::read(run));
        return Ok((runs.collect::<Result<_>>()?, None));
    };
    if folders.len() > 1 {
        refuse!(
            "{} is a comparison; pass it alone, or pass the run folders in it",
            folder.display()
        );
    }
    let comparison = Comparison::read(&folder.join(Comparison::FILE))?;
    let runs = comparison.sides.iter().map(|side| SavedRun::read(&folder.join(&side.run)));
    Ok((runs.collect::<Result<_>>()?, Some(comparison)))
}

/// Writes to a path of the user's choice, and leaves what was there if that fails.
fn save(path: &Path, write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) -> Result<()> {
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
        _ => result.or_refuse(|cause| {
            format!("cannot write {shown}: {cause}; name a file that may be written")
        }),
    }
}

/// A page can be written again, but a run's own files took the model to make.
fn check_not_a_record(path: &Path) -> Result<()> {
    let records = [MANIFEST, TRIALS, SUMMARY, Comparison::FILE];
    if path.is_file() && records.iter().any(|name| path.ends_with(name)) {
        refuse!("{} is part of a run, and would be overwritten; name another file", path.display());
    }
    Ok(())
}
