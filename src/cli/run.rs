//! `corvid run`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use clap::Args;
use corvid_models::notice;
use indicatif::HumanCount;

use super::dry_run::dry_run;
use super::items::{ItemOptions, Limit};
use super::respondent::{Respondent, RespondentOptions};
use super::results::Display;
use crate::engine::Usage;
use crate::run::{Assignment, Manifest, RunFolder, drive};

#[derive(Args)]
pub struct Run {
    /// Tasks: by name, your own file, all (the main ones), NAME/all (one with its variants) or all/all [default: a
    /// short suite]
    #[arg(long, value_name = "TASK,..", value_delimiter = ',')]
    task: Vec<String>,
    #[command(flatten)]
    limit: Limit,
    #[command(flatten)]
    items: ItemOptions,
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
        let mut respondent = self.respondent.open()?;
        let path = self.out.clone().unwrap_or_else(|| self.default_folder(&respondent));
        let records = assignments
            .iter()
            .map(|Assignment { task, record, .. }| (task.clone(), record.clone()));
        let manifest = Manifest {
            format_version: Manifest::FORMAT_VERSION,
            model: respondent.subject()?,
            seed: self.items.seed,
            tasks: records.collect(),
            launches: vec![respondent.launch(None, Usage::default())],
        };
        let named = Vec::from_iter(manifest.tasks.keys().cloned());
        let mut folder = RunFolder::open(&path, manifest)?;
        let kept = folder.saved_episodes()?.len();
        if kept > 0 {
            notice(format!("resuming {}: kept {kept} finished episodes", path.display()));
        }

        let start = Instant::now();
        let ((), usage) = respondent.ask(|answerer| drive(answerer, assignments, &mut folder))?;
        let seconds = start.elapsed().as_secs_f64();
        let summary = folder.close(Some(respondent.launch(Some(seconds), usage)))?;
        let speed = match respondent {
            Respondent::Local { .. } => speed(seconds, usage),
            Respondent::Served(_) => format!(
                "The server took {seconds:.1} s, and counted {} tokens requested",
                HumanCount(usage.tokens_requested)
            ),
        };
        self.display.print(out, &respondent.label(), &summary, &named, &(speed + "\n"), &path)
    }

    /// The same for the same command, and different for one that could not share a folder.
    fn default_folder(&self, respondent: &Respondent) -> PathBuf {
        let short = |task: &String| match Path::new(task).file_stem() {
            Some(stem) if Path::new(task).is_file() => stem.to_string_lossy().into_owned(),
            _ => task.clone(),
        };
        let tasks = Vec::from_iter(self.task.iter().map(short)).join("+");
        let mut parts = respondent.labels();
        parts.push(if tasks.is_empty() { "suite".into() } else { format!("{tasks:.100}") });
        parts.extend(self.limit.episodes.map(|limit| format!("limit{limit}")));
        parts.extend(self.items.labels());
        let unsafe_in_a_name = |c: char| !c.is_alphanumeric() && !"-_.+".contains(c);
        Path::new("runs").join(parts.join("-").replace(unsafe_in_a_name, "_"))
    }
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
