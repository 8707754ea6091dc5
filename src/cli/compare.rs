//! `corvid compare`.

mod contest;
mod models;
mod side;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use corvid_diagnostics::refuse;
use corvid_models::resolved_short_name;
use itertools::Itertools;

use self::models::Models;
use self::side::Job;
use super::output::Output;
use super::run::file_name;
use super::worker::Worker;
use crate::compare::{Comparison, Rules, Shelf};
use crate::report;
use crate::run::SavedRun;
use crate::storage::{lock, write_json};
use crate::text::notice;

#[derive(Args)]
pub struct Compare {
    /// Run folders, the base first
    #[arg(value_name = "RUN", conflicts_with_all = Models::options())]
    runs: Vec<PathBuf>,
    /// A change within so many percentage points counts as none; for d' and mean rank, one point is 0.05
    #[arg(long, value_name = "POINTS", default_value = "2", value_parser = margin)]
    margin: f64,
    /// The comparison's folder; the same command again resumes it [default: one under runs/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    worker: Worker,
    #[command(flatten)]
    models: Models,
}

fn margin(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|points| (0.0..=100.0).contains(points))
        .ok_or("pass points from 0 to 100")
}

impl Compare {
    pub fn execute(self, out: &mut impl Write) -> Result<()> {
        let folder = self.out.clone().unwrap_or_else(|| self.default_folder());
        if let Some(done) = self.worker.serve(out, |job: Job| job.work(&self.models, &folder)) {
            return done;
        }
        if SavedRun::is_at(&folder) {
            refuse!(
                "{} holds a run, whose report this would replace; pass another --out",
                folder.display()
            );
        }
        let (comparison, runs, _lock) = match &self.runs[..] {
            [] => {
                let contest = self.models.prepare(&folder)?;
                let lock = lock(&folder)?;
                let (comparison, runs) = contest.hold(self.margin)?;
                (comparison, runs, lock)
            }
            [_] => refuse!("one run has nothing to be compared with; pass two or more"),
            paths => {
                let runs =
                    paths.iter().map(|path| SavedRun::read(path)).collect::<Result<Vec<_>>>()?;
                let rules = Rules { margin: self.margin, looks: BTreeMap::new() };
                (Comparison::new(&runs, &rules)?, runs, lock(&folder)?)
            }
        };
        write_json(&folder.join(Comparison::FILE), &comparison)?;
        let page = folder.join(report::FILE);
        report::write_whole(&page, &runs, &comparison)?;
        if self.runs.is_empty() {
            Shelf::of(&folder).clear()?;
        }
        self.output.print(out, &comparison, |markup| comparison.text(markup))?;
        out.flush()?;
        notice(format!("\nReport: {}", page.display()));
        Ok(())
    }

    fn default_folder(&self) -> PathBuf {
        if self.runs.is_empty() {
            return self.models.default_folder();
        }
        let names = self.runs.iter().map(resolved_short_name).join("+");
        Path::new("runs").join(file_name(&format!("compare-{names:.200}")))
    }
}
