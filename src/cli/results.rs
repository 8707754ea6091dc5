//! What a command prints once its run folder is complete.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use clap::Args;
use corvid_diagnostics::refuse;

use crate::run::Summary;
use crate::text::printable;
use crate::{report, table};

#[derive(Args)]
pub struct Display {
    /// Print every measure and breakdown; summary.json always holds them
    #[arg(long)]
    details: bool,
}

impl Display {
    /// Prints the scores of the tasks `named`, and then fails if any of their requests did.
    pub fn print(
        &self,
        out: &mut impl Write,
        title: &str,
        summary: &Summary,
        named: &[String],
        footer: &str,
        folder: &Path,
    ) -> Result<()> {
        let tasks = summary.tasks.0.iter().filter(|(name, _)| named.contains(name));
        let tasks = Vec::from_iter(tasks.map(|(_, task)| task));
        writeln!(out, "{}\n\n{}", printable(title), table::results(&tasks, self.details))?;
        writeln!(out, "{footer}Saved in {}", printable(&folder.display().to_string()))?;
        writeln!(out, "Report: {}", printable(&folder.join(report::FILE).display().to_string()))?;
        let failures = || tasks.iter().filter_map(|task| task.failures.as_ref());
        if let Some((_, first)) = failures().next() {
            out.flush()?;
            let count: usize = failures().map(|(count, _)| count).sum();
            refuse!(
                "{count} items had a request fail, which their scores leave out; the first is {first}"
            );
        }
        Ok(())
    }
}
