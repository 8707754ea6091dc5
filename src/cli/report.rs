//! `corvid report`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use corvid_diagnostics::refuse;

use crate::compare::Comparison;
use crate::report;
use crate::run::SavedRun;
use crate::text::printable;

const CSV: &str = "trials.csv";

#[derive(Args)]
pub struct Report {
    /// A run folder, several for a leaderboard, or one folder that `corvid compare` made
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

impl Report {
    pub fn execute(self, out: &mut impl Write) -> Result<()> {
        let (runs, comparison) = self.read()?;
        let page = self.out.clone().unwrap_or_else(|| match &self.runs[..] {
            [folder] => folder.join(report::FILE),
            _ => report::FILE.into(),
        });
        let csv = self.csv.map(|file| file.unwrap_or_else(|| page.with_file_name(CSV)));
        if csv.as_ref() == Some(&page) {
            refuse!("--out and --csv both name {}; give each its own file", page.display());
        }
        [&page].into_iter().chain(&csv).try_for_each(|path| spare_the_record(path))?;

        let to_stdout = csv.as_deref() == Some(Path::new("-"));
        if self.out.is_some() || !to_stdout {
            report::write(&page, &runs, comparison.as_ref())?;
        }
        if to_stdout {
            return Ok(report::write_csv(out, &runs)?);
        }
        writeln!(out, "Report: {}", printable(&page.display().to_string()))?;
        if let Some(csv) = csv {
            report::write_csv(report::create(&csv)?, &runs)
                .with_context(|| report::unfinished(&csv))?;
            writeln!(out, "Trials: {}", printable(&csv.display().to_string()))?;
        }
        Ok(())
    }

    fn read(&self) -> Result<(Vec<SavedRun>, Option<Comparison>)> {
        let Some(folder) = self.runs.iter().find(|run| run.join(Comparison::FILE).is_file()) else {
            let runs = self.runs.iter().map(|run| SavedRun::read(run));
            return Ok((runs.collect::<Result<_>>()?, None));
        };
        if self.runs.len() > 1 {
            refuse!(
                "{} is a comparison; pass it alone, or pass the run folders in it",
                folder.display()
            );
        }
        let comparison = Comparison::read(&folder.join(Comparison::FILE))?;
        let runs = comparison.sides.iter().map(|side| SavedRun::read(&folder.join(&side.run)));
        Ok((runs.collect::<Result<_>>()?, Some(comparison)))
    }
}

/// A page can be written again, but a run's own files took the model to make.
fn spare_the_record(path: &Path) -> Result<()> {
    let record = ["manifest.json", "trials.jsonl", "summary.json", Comparison::FILE];
    if path.is_file() && record.iter().any(|name| path.ends_with(name)) {
        refuse!("{} is part of a run, and would be overwritten; name another file", path.display());
    }
    Ok(())
}
