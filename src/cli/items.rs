//! The flags that choose a task's items.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use corvid_tasks::Source;

use super::task_options::TaskOptions;
use crate::jobs::items::{ItemOptions, ItemSpec};

#[derive(Args)]
pub struct ItemArgs {
    /// Decides which items are drawn
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Where the items come from; published ones are fetched on first use [default: the task's own]
    #[arg(long, value_parser = PossibleValuesParser::new(["generated", "published", "bundled"]).try_map(source))]
    source: Option<Source>,
    /// Give a built-in task a file of your own items, such as one from `corvid forge`
    #[arg(long, value_name = "FILE", conflicts_with = "source")]
    materials: Option<PathBuf>,
    /// Send plain-text prompts as a user's message, in the model's chat template
    #[arg(long)]
    chat: bool,
    /// Put N solved examples before each prompt [default: 0, or what a benchmark's protocol has]
    #[arg(long, value_name = "N", visible_alias = "num-fewshot")]
    shots: Option<usize>,
    /// Cut the start of a benchmark's prompt that does not fit the model's context, rather than fail it
    #[arg(long)]
    truncate: bool,
    /// Read data sets from DIR/org/name, and not from the hub
    #[arg(long, value_name = "DIR")]
    datasets: Option<PathBuf>,
    #[command(flatten)]
    task_options: TaskOptions,
}

#[derive(Args)]
pub struct LimitArg {
    /// Take N episodes (items, runs or blocks) of each task, spread evenly over its conditions
    /// [default: the size that `corvid tasks` lists, or less in the short suite]
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroUsize>,
}

fn source(name: String) -> serde_json::Result<Source> {
    serde_json::from_value(name.into())
}

impl ItemArgs {
    pub fn options(self) -> ItemOptions {
        let Self {
            seed,
            source,
            materials,
            chat,
            shots,
            truncate,
            datasets,
            task_options: TaskOptions(task_options),
        } = self;
        ItemOptions { seed, source, materials, chat, shots, truncate, datasets, task_options }
    }

    pub fn spec(self, tasks: Vec<String>, LimitArg { limit }: LimitArg) -> ItemSpec {
        ItemSpec { tasks, limit, options: self.options() }
    }
}
