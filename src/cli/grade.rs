//! `corvid grade`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::items::ItemArgs;
use super::results::ResultArgs;
use crate::context::JobContext;
use crate::jobs::grade::{GradeSpec, grade};
use crate::records::run::ModelRecord;

#[derive(Args)]
pub struct GradeArgs {
    /// The task that was answered
    #[arg(long)]
    task: String,
    /// One of the authors' answer files, or JSON Lines of {"id": .., "response": ..} for an export
    #[arg(long, value_name = "PATH")]
    answers: PathBuf,
    /// The run folder; answers to other items or tasks may join it later
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Who answered
    #[arg(long, default_value = ModelRecord::UNNAMED)]
    name: String,
    #[command(flatten)]
    items: ItemArgs,
    #[command(flatten)]
    results: ResultArgs,
}

impl GradeArgs {
    pub fn execute(self, out: &mut impl Write, context: &JobContext) -> Result<()> {
        let Self { task, answers, name, items, .. } = self;
        let spec = GradeSpec { task, items: items.options(), answers, name, out: self.out };
        self.results.print(out, &grade(&spec, context)?)
    }
}
