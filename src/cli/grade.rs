//! `corvid grade`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use corvid_diagnostics::refuse;

use super::data::{published, user_error};
use super::items::{ItemOptions, record, tasks_named};
use super::results::Display;

use crate::run::{Manifest, RunFolder, Subject};

#[derive(Args)]
pub struct Grade {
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
    #[arg(long, default_value = "recorded answers")]
    name: String,
    #[command(flatten)]
    items: ItemOptions,
    #[command(flatten)]
    display: Display,
}

impl Grade {
    pub fn execute(self, out: &mut impl Write) -> Result<()> {
        let [task] = &tasks_named(&self.task)?[..] else {
            refuse!("'{}' is several tasks; pass the one that was answered", self.task);
        };
        let (info, published) = (task.info(), published());
        let mut setup = self.items.setup(&info, &published)?;
        let graded = corvid_tasks::grade(&**task, &self.answers, &mut setup).map_err(user_error)?;

        let limit = graded.iter().map(|(episode, _)| episode + 1).max().unwrap_or(0);
        let tasks = [(info.name.clone(), record(&**task, &setup, limit)?)].into();
        let subject = Subject::Recorded { name: self.name.clone() };
        let (mut folder, _) =
            RunFolder::open(&self.out, Manifest::new(subject, self.items.seed, tasks))?;
        folder.adopt(&info.name, graded)?;
        let summary = folder.close(None)?;
        self.display.print(out, &self.name, &summary, &[info.name], "", &self.out)
    }
}
