//! Writes the page of runs, of a comparison or of speed records, and exports trials.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use corvid_diagnostics::refuse;
use serde::{Deserialize, Serialize};

use super::output_file::save;
use crate::records::comparison::Comparison;
use crate::records::run::{MANIFEST, SUMMARY, SavedRun, TRIALS};
use crate::records::speed::SpeedRecord;
use crate::report;

pub const NO_TRIALS: &str = "speed records have no trials; leave out --csv, or pass run folders";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ReportSpec {
    /// Run folders, the one folder of a comparison, or speed records.
    pub folders: Vec<PathBuf>,
    pub page: Option<PathBuf>,
    pub csv: Option<PathBuf>,
}

/// Writes the files that the spec names, and returns the runs that it read.
pub fn report(spec: &ReportSpec) -> Result<Vec<SavedRun>> {
    if spec.folders.iter().any(|path| SpeedRecord::is_at(path)) {
        return report_speeds(spec).map(|()| Vec::new());
    }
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

fn report_speeds(spec: &ReportSpec) -> Result<()> {
    let records = spec.folders.iter().map(|path| SpeedRecord::read(path));
    let records = records.collect::<Result<Vec<_>>>()?;
    let (Some(page), None) = (&spec.page, &spec.csv) else {
        refuse!("{NO_TRIALS}");
    };
    check_not_a_record(page)?;
    let html = report::render_speeds(&records)?;
    save(page, |out| out.write_all(html.as_bytes()))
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

/// A page can be written again, but a run's own files took the model to make.
fn check_not_a_record(path: &Path) -> Result<()> {
    let records = [MANIFEST, TRIALS, SUMMARY, Comparison::FILE];
    if path.is_file() && records.iter().any(|name| path.ends_with(name)) {
        refuse!("{} is part of a run, and would be overwritten; name another file", path.display());
    } else if path.is_file() && SpeedRecord::read(path).is_ok() {
        refuse!(
            "{} is a speed record, and would be overwritten; name another file",
            path.display()
        );
    }
    Ok(())
}
