//! `corvid report`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use corvid_diagnostics::refuse;

use super::output::shown;
use crate::jobs::report::{NO_TRIALS, ReportSpec, report};
use crate::records::speed::SpeedRecord;
use crate::report::{FILE, write_csv};

const CSV: &str = "trials.csv";

#[derive(Args)]
pub struct ReportArgs {
    /// A run folder, several for a leaderboard, one folder that `corvid compare` made, or speed records
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// The page [default: report.html, in the folder if there is only one]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Also export the trials, for R or pandas; - prints them and writes no page unless --out is
    /// given [default: trials.csv, beside the page]
    #[arg(long, value_name = "FILE")]
    csv: Option<Option<PathBuf>>,
}

impl ReportArgs {
    pub fn execute(self, out: &mut impl Write) -> Result<()> {
        if self.csv.as_ref().and_then(Option::as_deref) == Some(Path::new("-")) {
            if self.runs.iter().any(|path| SpeedRecord::is_at(path)) {
                refuse!("{NO_TRIALS}");
            }
            let runs = report(&ReportSpec { folders: self.runs, page: self.out, csv: None })?;
            return Ok(write_csv(out, &runs)?);
        }
        let page = self.out.unwrap_or_else(|| match &self.runs[..] {
            [folder] if folder.is_dir() => folder.join(FILE),
            _ => FILE.into(),
        });
        let csv = self.csv.map(|file| file.unwrap_or_else(|| page.with_file_name(CSV)));
        report(&ReportSpec { folders: self.runs, page: Some(page.clone()), csv: csv.clone() })?;
        writeln!(out, "Report: {}", shown(&page))?;
        if let Some(csv) = csv {
            writeln!(out, "Trials: {}", shown(&csv))?;
        }
        Ok(())
    }
}
