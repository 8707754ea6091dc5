//! The report: one HTML page that opens offline, and the trials as CSV. It reads run folders only.

mod comparison;
mod export;
mod page;
mod plot;
mod reported_run;
mod run_details;
mod scoreboard;
mod sections;
mod task_results;
mod trials;
mod units;

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::slice::from_ref;

use anyhow::{Context, Result};
use corvid_diagnostics::OrRefuse;

pub use self::export::write_csv;
use self::reported_run::ReportedRun;
use crate::records::comparison::Comparison;
use crate::records::run::{SavedRun, Summary};
use crate::records::storage::replace;

pub const FILE: &str = "report.html";

/// Writes the page to a path of the user's choice, which need not be a plain file.
pub fn write(path: &Path, runs: &[SavedRun], comparison: Option<&Comparison>) -> Result<()> {
    let page = render(runs, comparison)?;
    create(path)?.write_all(page.as_bytes()).with_context(|| unfinished(path))
}

/// Writes the page into a comparison's folder, where a kill must not leave half a page.
pub fn write_whole(path: &Path, runs: &[SavedRun], comparison: &Comparison) -> Result<()> {
    let page = render(runs, Some(comparison))?;
    replace(path, |out| out.write_all(page.as_bytes()))
}

/// With a comparison, `runs` are in the order of its sides. Flips are against the first.
fn render(runs: &[SavedRun], comparison: Option<&Comparison>) -> Result<String> {
    let summaries = Vec::from_iter(runs.iter().map(SavedRun::summary));
    page::render(&ReportedRun::all(runs, &summaries, comparison), comparison)
}

/// Writes a run's own page into its folder, from the summary that was just made of it.
pub fn write_beside(run: &SavedRun, summary: &Summary) -> Result<()> {
    let page = page::render(&ReportedRun::all(from_ref(run), from_ref(summary), None), None)?;
    replace(&run.path.join(FILE), |out| out.write_all(page.as_bytes()))
}

/// Makes the file, and its folder.
pub fn create(path: &Path) -> Result<File> {
    let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
    folder.and_then(|()| File::create(path)).or_refuse(|cause| {
        format!("cannot write {}: {cause}; name a file that may be written", path.display())
    })
}

pub fn unfinished(path: &Path) -> String {
    format!("cannot finish {}; free some space, then run the same command", path.display())
}
