//! `corvid tasks`.

use std::io::Write;

use anyhow::Result;
use clap::{Args, Subcommand};
use corvid_diagnostics::refuse;
use corvid_tasks::{Info, Prompting, catalogue, standard};
use itertools::Itertools;
use serde_json::json;

use super::items::{ItemArgs, LimitArg};
use crate::context::JobContext;
use crate::table;

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct TasksArgs {
    /// Print the list as JSON
    #[arg(long)]
    json: bool,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Print a task's items as JSON Lines
    Export {
        /// A name from `corvid tasks`, all, or your own file
        task: String,
        #[command(flatten)]
        limit: LimitArg,
        #[command(flatten)]
        items: ItemArgs,
    },
    /// Print a standard benchmark's definition, as a start for your own
    Show {
        /// A name such as hellaswag or mmlu_anatomy
        task: String,
    },
}

impl TasksArgs {
    pub fn execute(self, out: &mut impl Write, context: &JobContext) -> Result<()> {
        match self.action {
            None => list(self.json, out),
            Some(Action::Show { task }) => show(&task, out),
            Some(Action::Export { task, limit, items }) => {
                let tasks = items.spec(vec![task], limit).select(context)?;
                let mut lines = tasks
                    .into_iter()
                    .flat_map(|task| task.in_the_datas_order())
                    .flat_map(|episode| episode.export());
                lines.try_for_each(|line| Ok(writeln!(out, "{line}")?))
            }
        }
    }
}

fn show(name: &str, out: &mut impl Write) -> Result<()> {
    let Some(text) = standard::text(name) else {
        let names = standard::all().iter().map(|task| task.info().name).join(", ");
        refuse!("'{name}' has no built-in definition; choose from {names}");
    };
    Ok(write!(out, "{text}")?)
}

fn list(as_json: bool, out: &mut impl Write) -> Result<()> {
    let tasks = catalogue().into_iter().chain(standard::all()).map(|task| task.info());
    let text = if as_json {
        let entry = |info: Info| {
            let metrics = Vec::from_iter(info.measures.iter().map(|measure| measure.name));
            json!({
                "name": info.name, "summary": info.summary, "version": info.version, "source": info.sources[0],
                "sources": info.sources, "main": info.main, "standard": info.prompting != Prompting::Wrapped,
                "default_size": info.default_size, "metrics": metrics, "credit": info.credit,
            })
        };
        serde_json::to_string_pretty(&Vec::from_iter(tasks.map(entry)))?
    } else {
        let row = |info: Info| {
            vec![
                info.name,
                info.default_size.to_string(),
                Vec::from_iter(info.sources.iter().map(|source| source.name())).join(", "),
                info.summary.into(),
            ]
        };
        table::plain(
            ["task", "episodes", "sources", "asks"].map(String::from).into(),
            tasks.map(row).collect(),
            4,
        )
    };
    Ok(writeln!(out, "{text}")?)
}
