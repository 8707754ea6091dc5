//! `corvid merge`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::results::Display;
use crate::run::merge;

#[derive(Args)]
pub struct Merge {
    /// The folder of each shard, as `corvid run --shard` left it
    #[arg(value_name = "RUN", required = true)]
    runs: Vec<PathBuf>,
    /// The folder for the whole run
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    display: Display,
}

impl Merge {
    pub fn execute(self, out: &mut impl Write) -> Result<()> {
        let (manifest, summary) = merge(&self.runs, &self.out)?;
        let tasks = Vec::from_iter(manifest.tasks.into_keys());
        self.display.print(out, &manifest.model.label(), &summary, &tasks, "", &self.out)
    }
}
