//! `corvid merge`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::results::ResultArgs;
use crate::context::JobContext;
use crate::jobs::merge::{MergeSpec, merge};

#[derive(Args)]
pub struct MergeArgs {
    /// The folder of each shard, as `corvid run --shard` left it
    #[arg(value_name = "RUN", required = true)]
    runs: Vec<PathBuf>,
    /// The folder for the whole run
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    results: ResultArgs,
}

impl MergeArgs {
    pub fn execute(self, out: &mut impl Write, context: &JobContext) -> Result<()> {
        self.results.print(out, &merge(&MergeSpec { shards: self.runs, out: self.out }, context)?)
    }
}
