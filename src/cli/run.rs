//! `corvid run`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::dry_run;
use super::items::{ItemArgs, LimitArg};
use super::model::ModelArgs;
use super::results::ResultArgs;
use crate::backends::ModelSpec;
use crate::context::JobContext;
use crate::jobs::run::{self, RunSpec};
use crate::records::run::Shard;

#[derive(Args)]
pub struct RunArgs {
    /// Names from `corvid tasks`, your own file (CSV, TSV, xlsx or JSON Lines), all (the main tasks),
    /// NAME/all (one with its variants) or all/all [default: a short suite]
    #[arg(long, value_name = "TASK,..", value_delimiter = ',')]
    task: Vec<String>,
    #[command(flatten)]
    limit: LimitArg,
    #[command(flatten)]
    items: ItemArgs,
    /// Run only the Ith of N equal parts, counted from 1; `corvid merge` joins their folders
    #[arg(long, value_name = "I/N", default_value = "1/1", hide_default_value = true)]
    shard: Shard,
    /// The run folder; the same command again resumes it [default: one under runs/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    results: ResultArgs,
    #[command(flatten)]
    model: ModelArgs,
}

impl RunArgs {
    pub fn execute(self, out: &mut impl Write, context: &JobContext) -> Result<()> {
        let items = self.items.spec(self.task, self.limit);
        let (is_dry_run, model) = (self.model.local.dry_run, self.model.spec(&context.monitor)?);
        if let (true, ModelSpec::Local(local)) = (is_dry_run, &model) {
            return dry_run::print(out, run::dry_run(local, &items, context)?);
        }
        let spec = RunSpec { model, items, shard: self.shard, out: self.out };
        self.results.print(out, &run::run(&spec, context)?)
    }
}
