//! The report: one HTML page that opens offline, and the trials as CSV. It reads records only.

mod comparison;
mod export;
mod flips;
mod notices;
mod page;
mod plot;
mod positions;
mod reported_run;
mod run_details;
mod scoreboard;
mod sections;
mod speeds;
mod task_results;
mod trade_offs;
mod trials;
mod units;

use std::io::Write;
use std::path::Path;
use std::slice::from_ref;

use anyhow::Result;

pub use self::export::write_csv;
pub use self::page::render_speeds;
use self::reported_run::ReportedRun;
pub use self::reported_run::names;
use crate::records::comparison::Comparison;
use crate::records::run::{SavedRun, Summary};
use crate::records::storage::replace;

pub const FILE: &str = "report.html";

/// Writes the page into a comparison's folder.
pub fn write_comparison(path: &Path, runs: &[SavedRun], comparison: &Comparison) -> Result<()> {
    let page = render(runs, Some(comparison))?;
    replace(path, |out| out.write_all(page.as_bytes()))
}

/// With a comparison, `runs` are in the order of its sides.
pub fn render(runs: &[SavedRun], comparison: Option<&Comparison>) -> Result<String> {
    let summaries = Vec::from_iter(runs.iter().map(SavedRun::summary));
    page::render(&ReportedRun::all(runs, &summaries, comparison), comparison)
}

/// Writes a run's own page into its folder, from the summary that was just made of it.
pub fn write_beside(run: &SavedRun, summary: &Summary) -> Result<()> {
    let page = page::render(&ReportedRun::all(from_ref(run), from_ref(summary), None), None)?;
    replace(&run.path.join(FILE), |out| out.write_all(page.as_bytes()))
}
