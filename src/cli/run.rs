//! `corvid run`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use clap::Args;
use corvid_models::notice;
use indicatif::HumanCount;
use sha2::{Digest, Sha256};

use super::dry_run::dry_run;
use super::items::{ItemOptions, Limit};
use super::model::{ModelOptions, Runner};
use super::results::Display;
use crate::engine::Usage;
use crate::machine::Machine;
use crate::run::{Assignment, Launch, LocalModel, Manifest, RunFolder, Subject, drive};

#[derive(Args)]
pub struct Run {
    /// Tasks: by name, all (the main ones), NAME/all (one with its variants) or all/all [default: a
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
    model: ModelOptions,
}

impl Run {
    pub fn execute(self, out: &mut impl Write) -> Result<()> {
        let assignments = self.items.assignments(&self.task, &self.limit)?;
        if self.model.dry_run {
            let episodes = assignments.into_iter().flat_map(|assignment| assignment.episodes);
            let requests = episodes.flat_map(|episode| episode.items()).flat_map(|item| {
                item.requests().into_iter().map(move |request| Ok((item.id.clone(), Ok(request))))
            });
            return dry_run(&self.model, requests, out);
        }
        let mut runner = self.model.load()?;
        let path = self.out.clone().unwrap_or_else(|| self.default_folder(&runner));
        let mut folder = RunFolder::open(&path, self.manifest(&runner, &assignments)?)?;
        let kept = folder.saved_episodes()?.len();
        if kept > 0 {
            notice(format!("resuming {}: kept {kept} finished episodes", path.display()));
        }

        let named = Vec::from_iter(assignments.iter().map(|assignment| assignment.task.clone()));
        let start = Instant::now();
        let mut engine = runner.engine();
        drive(&mut engine, assignments, &mut folder)?;
        let (seconds, usage) = (start.elapsed().as_secs_f64(), engine.usage());
        let summary = folder.close(seconds, usage)?;
        let speed = speed(seconds, usage) + "\n";
        self.display.print(out, &runner.label, &summary, &named, &speed, &path)
    }

    /// The same for the same command, and different for one that could not share a folder.
    fn default_folder(&self, runner: &Runner) -> PathBuf {
        let model = Path::new(&self.model.model);
        let model = model.canonicalize().unwrap_or(model.into());
        let mut parts = vec![model.file_name().unwrap_or_default().to_string_lossy().into_owned()];
        parts.extend(runner.model.random_weights.then(|| "random".into()));
        parts.push(runner.loaded.footprint.precision.clone());
        parts.push(if self.task.is_empty() { "suite".into() } else { self.task.join("+") });
        parts.extend(self.limit.episodes.map(|limit| format!("limit{limit}")));
        parts.extend(self.items.labels());
        let unsafe_in_a_name = |c: char| !c.is_alphanumeric() && !"-_.+".contains(c);
        Path::new("runs").join(parts.join("-").replace(unsafe_in_a_name, "_"))
    }

    fn manifest(&self, runner: &Runner, assignments: &[Assignment]) -> Result<Manifest> {
        let (model, footprint) = (&runner.model, &runner.loaded.footprint);
        let tasks = assignments
            .iter()
            .map(|Assignment { task, record, .. }| (task.clone(), record.clone()));
        Ok(Manifest {
            format_version: Manifest::FORMAT_VERSION,
            model: Subject::Local(Box::new(LocalModel {
                name: self.model.model.clone(),
                revision: model.revision().map(String::from),
                sha256: model.fingerprint(&runner.loaded)?,
                family: model.architecture.family.clone(),
                parameters: model.architecture.parameters(),
                random_weights: model.random_weights,
                precision: footprint.precision.clone(),
                stored_precision: footprint.stored_precision.clone(),
                weight_bytes: footprint.weight_bytes,
                kv_precision: format!("{:?}", footprint.kv).to_lowercase(),
                opening_tokens: model.tokenizer.opening().to_vec(),
                chat_format: model.chat.origin().into(),
                chat_template_sha256: format!("{:x}", Sha256::digest(model.chat.source())),
                thinking_switched_off: model.chat.knows_thinking(),
                tensor_types: footprint.tensor_types.clone(),
            })),
            seed: self.items.seed,
            tasks: tasks.collect(),
            launches: vec![Launch {
                corvid_version: env!("CARGO_PKG_VERSION").into(),
                settings: runner.settings.clone(),
                machine: Machine::this(),
                load_seconds: runner.load_seconds,
                seconds: None,
                usage: Usage::default(),
            }],
        })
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
