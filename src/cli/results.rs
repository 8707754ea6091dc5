//! What a command prints once its run folder is complete.

use std::io::Write;

use anyhow::Result;
use clap::Args;
use indicatif::HumanCount;

use super::output::shown;
use crate::backends::{LaunchSettings, Usage};
use crate::jobs::finished::FinishedRun;
use crate::records::run::Launch;
use crate::text::printable;
use crate::{report, table};

#[derive(Args)]
pub struct ResultArgs {
    /// Print every measure and breakdown; summary.json always holds them
    #[arg(long)]
    details: bool,
}

impl ResultArgs {
    /// Prints the scores of the job's tasks, and then fails if any of their requests did.
    pub fn print(&self, out: &mut impl Write, run: &FinishedRun) -> Result<()> {
        let scores = table::results(&run.tasks(), self.details);
        writeln!(out, "{}\n\n{scores}", printable(&run.title))?;
        if let Some(launch) = &run.launch {
            writeln!(out, "{}", speed(launch))?;
        }
        writeln!(out, "Saved in {}", shown(&run.folder))?;
        writeln!(out, "Report: {}", shown(&run.folder.join(report::FILE)))?;
        out.flush()?;
        run.check_no_failures()
    }
}

fn speed(Launch { settings, seconds, usage, .. }: &Launch) -> String {
    let (Usage { tokens_computed, tokens_requested, .. }, seconds) =
        (*usage, seconds.unwrap_or_default());
    let [computed, requested] = [tokens_computed, tokens_requested].map(HumanCount);
    match settings {
        LaunchSettings::Served(_) if tokens_requested == 0 => {
            format!("Speed: not measured, since the server counted no tokens in its {seconds:.1} s")
        }
        LaunchSettings::Served(_) => format!(
            "Speed: {} requested tokens/s ({requested} tokens in {seconds:.1} s, as the server counted them)",
            HumanCount((tokens_requested as f64 / seconds).round() as u64),
        ),
        _ if tokens_computed == 0 => {
            "Speed: not measured, since no tokens were left to compute".into()
        }
        _ => format!(
            "Speed: {} tokens/s ({computed} tokens computed in {seconds:.1} s, for {requested} requested)",
            HumanCount((tokens_computed as f64 / seconds).round() as u64),
        ),
    }
}
