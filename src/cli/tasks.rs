//! `corvid tasks`, and the options that choose a task's items.

use std::io::Write;
use std::num::NonZeroUsize;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand};
use corvid_models::refuse;
use corvid_tasks::{Info, Source, catalogue};
use serde_json::json;

use crate::run::Assignment;
use crate::table;

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Tasks {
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
        task: String,
        #[command(flatten)]
        items: ItemOptions,
    },
}

#[derive(Args)]
pub struct ItemOptions {
    /// Take N items of each task, spread evenly over its conditions; a larger limit contains a smaller
    #[arg(long, value_name = "N")]
    pub limit: Option<NonZeroUsize>,
    /// Decides which items are drawn
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    /// Where the items come from [default: the task's own]
    #[arg(long, value_parser = PossibleValuesParser::new(Source::ALL.map(Source::name)).try_map(source))]
    source: Option<Source>,
}

fn source(name: String) -> serde_json::Result<Source> {
    serde_json::from_value(name.into())
}

impl ItemOptions {
    /// With no names, the short suite.
    pub fn assignments(&self, names: &[String]) -> Result<Vec<Assignment>> {
        let known = Vec::from_iter(catalogue().iter().map(|task| task.info().name));
        if let Some(unknown) = names.iter().find(|&name| name != "all" && !known.contains(name)) {
            refuse!(
                "there is no task '{unknown}'; choose from {}, all (see `corvid tasks`)",
                known.join(", ")
            );
        }
        let mut assignments = Vec::new();
        for task in catalogue() {
            let info = task.info();
            let size = match names {
                [] => info.suite_size,
                _ if names.iter().any(|name| name == "all" || *name == info.name) => {
                    info.default_size
                }
                _ => continue,
            };
            if let Some(source) = self.source.filter(|&source| source != info.source) {
                refuse!(
                    "{} has no {} items; pass --source {}",
                    info.name,
                    source.name(),
                    info.source.name()
                );
            }
            assignments
                .push(Assignment { task, limit: self.limit.map_or(size, NonZeroUsize::get) });
        }
        Ok(assignments)
    }
}

impl Tasks {
    pub fn execute(self, out: &mut impl Write) -> Result<()> {
        let Some(Action::Export { task, items }) = self.action else {
            return list(self.json, out);
        };
        for Assignment { task, limit } in items.assignments(&[task])? {
            for item in task.episodes(items.seed).take(limit).flat_map(|episode| episode.items()) {
                writeln!(out, "{}", serde_json::to_string(&item)?)?;
            }
        }
        Ok(())
    }
}

fn list(as_json: bool, out: &mut impl Write) -> Result<()> {
    let tasks = catalogue().into_iter().map(|task| task.info());
    let text = if as_json {
        let entry = |info: Info| {
            let metrics = Vec::from_iter(info.measures.iter().map(|measure| measure.name));
            json!({
                "name": info.name, "summary": info.summary, "version": info.version, "source": info.source,
                "default_size": info.default_size, "metrics": metrics, "credit": info.credit,
            })
        };
        serde_json::to_string_pretty(&Vec::from_iter(tasks.map(entry)))?
    } else {
        let row = |info: Info| {
            vec![
                info.name,
                info.default_size.to_string(),
                info.source.name().into(),
                info.summary.into(),
            ]
        };
        table::plain(
            ["task", "items", "source", "asks"].map(String::from).into(),
            tasks.map(row).collect(),
            4,
        )
    };
    Ok(writeln!(out, "{text}")?)
}
