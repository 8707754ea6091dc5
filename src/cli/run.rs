//! `corvid run`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use indicatif::HumanCount;

use super::dry_run::dry_run;
use super::items::{ItemOptions, Limit};
use super::respondent::{Respondent, RespondentOptions, Work};
use super::results::Display;
use crate::engine::Usage;
use crate::run::Shard;
use crate::storage;

#[derive(Args)]
pub struct Run {
    /// Names from `corvid tasks`, your own file (CSV, TSV, xlsx or JSON Lines), all (the main tasks),
    /// NAME/all (one with its variants) or all/all [default: a short suite]
    #[arg(long, value_name = "TASK,..", value_delimiter = ',')]
    task: Vec<String>,
    #[command(flatten)]
    limit: Limit,
    #[command(flatten)]
    items: ItemOptions,
    /// Run only the Ith of N equal parts, counted from 1; `corvid merge` joins their folders
    #[arg(long, value_name = "I/N", default_value = "1/1", hide_default_value = true)]
    shard: Shard,
    /// The run folder; the same command again resumes it [default: one under runs/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    display: Display,
    #[command(flatten)]
    respondent: RespondentOptions,
}

impl Run {
    pub fn execute(self, out: &mut impl Write) -> Result<()> {
        let assignments = self.items.assignments(&self.task, &self.limit)?;
        if self.respondent.local.dry_run {
            let episodes = assignments.into_iter().flat_map(|assignment| assignment.episodes);
            let requests = episodes.flat_map(|episode| episode.items()).flat_map(|item| {
                item.requests().into_iter().map(move |request| Ok((item.id.clone(), Ok(request))))
            });
            return dry_run(&self.respondent.local, requests, out);
        }
        // A second copy of a running job stops before it loads a second copy of the model.
        self.out.iter().try_for_each(|path| storage::check_unlocked(path))?;
        let mut respondent = self.respondent.open()?;
        let path = self.out.clone().unwrap_or_else(|| self.default_folder(&respondent));
        let named = Vec::from_iter(assignments.iter().map(|assignment| assignment.task.clone()));
        let work = respondent.run_into(&path, assignments, self.items.seed, self.shard)?;
        let Work { seconds, usage, .. } = work;
        let speed = match respondent {
            Respondent::Local { .. } => speed(seconds, usage),
            Respondent::Served(_) => format!(
                "The server took {seconds:.1} s, and counted {} tokens requested",
                HumanCount(usage.tokens_requested)
            ),
        };
        let title = match self.shard {
            Shard::WHOLE => respondent.label(),
            shard => format!("{}, shard {shard}", respondent.label()),
        };
        drop(respondent);
        self.display.print(out, &title, &work.sum_up()?, &named, &(speed + "\n"), &path)
    }

    /// The same for the same command, and different for one that could not share a folder.
    fn default_folder(&self, respondent: &Respondent) -> PathBuf {
        let mut path = folder_named(respondent.labels(), &self.task, &self.limit, &self.items);
        if !self.shard.is_whole() {
            path.as_mut_os_string().push(format!("-shard{}", self.shard).replace('/', "of"));
        }
        path
    }
}

/// A folder under `runs/`, named after `parts` and the items.
pub fn folder_named(
    mut parts: Vec<String>,
    tasks: &[String],
    limit: &Limit,
    items: &ItemOptions,
) -> PathBuf {
    let short = |task: &String| match Path::new(task).file_stem() {
        Some(stem) if Path::new(task).is_file() => stem.to_string_lossy().into_owned(),
        _ => task.clone(),
    };
    let tasks = Vec::from_iter(tasks.iter().map(short)).join("+");
    parts.push(if tasks.is_empty() { "suite".into() } else { format!("{tasks:.100}") });
    parts.extend(limit.episodes.map(|limit| format!("limit{limit}")));
    parts.extend(items.labels());
    Path::new("runs").join(file_name(&parts.join("-")))
}

pub fn file_name(text: &str) -> String {
    text.replace(|c: char| !c.is_alphanumeric() && !"-_.+".contains(c), "_")
}

fn speed(seconds: f64, usage: Usage) -> String {
    if usage.tokens_computed == 0 {
        return "Speed: not measured, since no tokens were left to compute".into();
    }
    format!(
        "Speed: {} tokens/s ({} tokens computed in {seconds:.1} s, for {} requested)",
        HumanCount((usage.tokens_computed as f64 / seconds).round() as u64),
        HumanCount(usage.tokens_computed),
        HumanCount(usage.tokens_requested),
    )
}
