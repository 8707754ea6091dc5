//! Has models write and judge new items, and keeps every reply so that it can resume.

mod models;
mod spec;

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use corvid_diagnostics::{Monitor, Unit};
use corvid_tasks::forge::{Output, Plan, Replies, Stage, VERSION};

use self::models::Models;
pub use self::spec::{ForgeSpec, NameAtUrl};
use super::dry_run::{self, DryRun};
use super::model_record;
use crate::backends::{FixedWorkload, ModelSpec};
use crate::context::JobContext;
use crate::records::forge::{ForgeFolder, Settings};

pub struct Forged {
    pub output: Output,
    /// The file that holds the items.
    pub path: PathBuf,
    /// Each request that failed, with its cause.
    failures: Vec<String>,
}

impl Forged {
    /// Fails if any request did, or if no item was made.
    pub fn check(&self, spec: &ForgeSpec) -> Result<()> {
        if let Some(first) = self.failures.first() {
            bail!(
                "{} requests failed, and their themes are left out until the same command is run \
                 again; the first is {first}",
                self.failures.len()
            );
        }
        ensure!(
            !self.output.items.is_empty(),
            "no theme became an item; read the replies in {}, then try more --themes or abler models",
            spec.out.display()
        );
        Ok(())
    }
}

pub fn forge(spec: &ForgeSpec, context: &JobContext) -> Result<Forged> {
    let (&ForgeSpec { seed, temperature, max_tokens, .. }, monitor) = (spec, &context.monitor);
    let mut models = Models::new(spec, context)?;
    let plan = plan(spec, &models);
    let settings =
        Settings { version: VERSION, seed, temperature, max_tokens, models: models.roles()? };
    let current_record = |model, earlier: &_| models.current_record(model, earlier);
    let mut folder = ForgeFolder::open(&spec.out, &settings, monitor, current_record)?;

    let (mut replies, mut failures) = (Replies::new(), Vec::new());
    for stage in Stage::ALL {
        failures.extend(run_stage(stage, &plan, &mut models, &mut folder, &mut replies, monitor)?);
    }
    let output = plan.output(&replies);
    Ok(Forged { path: folder.save(&output)?, output, failures })
}

/// Returns a dry run of each local model, and the most requests that the forge would make. Only
/// the first stage's prompts can be known without replies.
pub fn dry_run(spec: &ForgeSpec, context: &JobContext) -> Result<(Vec<DryRun>, usize)> {
    let models = Models::new(spec, context)?;
    let calls = plan(spec, &models).calls(Stage::Themes, &Replies::new());
    let mut dry_runs = Vec::new();
    for model in &models.specs {
        let ModelSpec::Local(local) = model else { continue };
        let requests = (calls.iter())
            .map(|(call, request)| Ok((format!("theme {}", call.set), Ok(request.clone()))));
        dry_runs.push(dry_run::check(local, requests, context)?);
    }
    Ok((dry_runs, spec.themes * (2 + models.judges.len())))
}

fn plan(spec: &ForgeSpec, models: &Models) -> Plan {
    let &ForgeSpec { seed, themes, temperature, max_tokens, .. } = spec;
    let (writers, judges) = (models.writers.clone(), models.judges.clone());
    Plan { seed, themes, writers, judges, temperature, max_tokens }
}

/// Asks for what the folder lacks, one model after another, and adds the stage's replies. Returns
/// what failed.
fn run_stage(
    stage: Stage,
    plan: &Plan,
    models: &mut Models,
    folder: &mut ForgeFolder,
    replies: &mut Replies,
    monitor: &Monitor,
) -> Result<Vec<String>> {
    let calls = plan.calls(stage, replies);
    for model in models.in_turn() {
        let own = calls.iter().filter(|(call, _)| call.model == model);
        let (kept, open): (Vec<_>, Vec<_>) =
            own.partition(|(call, request)| matches!(folder.answer(call, request), Some(Ok(_))));
        if open.is_empty() {
            continue;
        }
        let (name, count) = (models.name(model), open.len());
        monitor.info(format!("{}: {count} requests to {name}, {} kept", stage.name(), kept.len()));
        let handle = models.open(model)?;
        folder.record_model(model, model_record::of(handle)?)?;
        let turns = open.iter().map(|(_, request)| vec![request.clone()]);
        let meter = monitor.stage(stage.name(), Unit::Requests, 0, count as u64);
        handle.answer(&mut FixedWorkload::new(turns, meter, |id, answers| {
            let (call, request) = open[id];
            answers.into_iter().try_for_each(|answer| folder.log(*call, request, answer))
        }))?;
    }
    let mut failures = Vec::new();
    for (call, request) in &calls {
        match folder.answer(call, request).unwrap_or(Err("no reply came")) {
            Ok(reply) => _ = replies.insert(*call, reply),
            Err(cause) => {
                let name = models.name(call.model);
                failures.push(format!("for theme {}, to {name}: {cause}", call.set));
            }
        }
    }
    Ok(failures)
}
