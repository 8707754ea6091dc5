//! `corvid forge`.

mod panel;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap::Args;
use clap::builder::RangedU64ValueParser;
use corvid_tasks::forge::{self, Output, Plan, Replies, Stage};

use self::panel::{Panel, PanelOptions};
use crate::forge::{ForgeFolder, Settings, work};
use crate::table;
use crate::text::{notice, printable};

#[derive(Args)]
pub struct Forge {
    /// How many themes to start from; about a third end as items, and a later call may add more
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = RangedU64ValueParser::<usize>::new().range(1..=20_000))]
    themes: usize,
    /// Decides the phrases that inspire the themes, and the writers' sampling
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// For the writers; the judges are greedy
    #[arg(long, value_name = "T", default_value = "0.8", value_parser = temperature)]
    temperature: f32,
    /// The most tokens in one reply
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = RangedU64ValueParser::<usize>::new().range(1..=1 << 20))]
    max_tokens: usize,
    /// The folder for the replies and the items; the same command again resumes it
    #[arg(long, value_name = "DIR", default_value = "runs/forge")]
    out: PathBuf,
    #[command(flatten)]
    panel: PanelOptions,
}

fn temperature(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|value| (0.0..=2.0).contains(value)).ok_or("pass a number from 0 to 2")
}

impl Forge {
    pub fn execute(self, out: &mut impl Write) -> Result<()> {
        let Self { themes, seed, temperature, max_tokens, .. } = self;
        let mut panel = self.panel.gather()?;
        let (writers, judges) = (panel.writers.clone(), panel.judges.clone());
        let plan = Plan { seed, themes, writers, judges, temperature, max_tokens };
        if self.panel.is_dry_run() {
            return panel.dry_run(&plan, out);
        }
        let models = panel.members()?;
        let settings = Settings { version: forge::VERSION, seed, temperature, max_tokens, models };
        let mut folder = ForgeFolder::open(&self.out, &settings, |model, earlier| {
            panel.as_it_is_now(model, earlier)
        })?;

        let (mut replies, mut failures) = (Replies::new(), Vec::new());
        for stage in Stage::ALL {
            failures.extend(run_stage(stage, &plan, &mut panel, &mut folder, &mut replies)?);
        }
        let harvest = plan.output(&replies);
        print(out, &harvest, &folder.save(&harvest)?)?;
        if let Some(first) = failures.first() {
            bail!(
                "{} requests failed, and their themes are left out until the same command is run \
                 again; the first is {first}",
                failures.len()
            );
        }
        ensure!(
            !harvest.items.is_empty(),
            "no theme became an item; read the replies in {}, then try more --themes or abler models",
            self.out.display()
        );
        Ok(())
    }
}

/// Asks for what the folder lacks, one model after another, and adds the stage's replies. Returns
/// what failed.
fn run_stage(
    stage: Stage,
    plan: &Plan,
    panel: &mut Panel,
    folder: &mut ForgeFolder,
    replies: &mut Replies,
) -> Result<Vec<String>> {
    let jobs = plan.calls(stage, replies);
    for model in panel.in_turn() {
        let own = jobs.iter().filter(|(job, _)| job.model == model);
        let open = own
            .clone()
            .filter(|(job, request)| !matches!(folder.answer(job, request), Some(Ok(_))));
        let open = Vec::from_iter(open.cloned());
        if !open.is_empty() {
            let (name, kept) = (panel.name(model), own.count() - open.len());
            notice(format!("{}: {} requests to {name}, {kept} kept", stage.name(), open.len()));
            let respondent = panel.call(model)?;
            folder.admit(model, respondent.subject()?)?;
            respondent.ask(|answerer| work(answerer, &open, folder))?;
        }
    }
    let mut failures = Vec::new();
    for (job, request) in &jobs {
        match folder.answer(job, request).unwrap_or(Err("no reply came")) {
            Ok(reply) => _ = replies.insert(*job, reply),
            Err(cause) => {
                failures.push(format!(
                    "for theme {}, to {}: {cause}",
                    job.set,
                    panel.name(job.model)
                ));
            }
        }
    }
    Ok(failures)
}

fn print(out: &mut impl Write, Output { items, losses }: &Output, path: &Path) -> Result<()> {
    let mut counts = BTreeMap::<_, usize>::new();
    losses.values().for_each(|loss| *counts.entry(loss).or_default() += 1);
    let rows = counts.iter().map(|(loss, &count)| (format!("dropped: {}", loss.describe()), count));
    let rows = rows.chain([("made into an item".into(), items.len())]);
    let rows = rows.map(|(outcome, count)| vec![outcome, count.to_string()]).collect();
    writeln!(out, "{}", table::plain(vec!["outcome".into(), "themes".into()], rows, 1))?;
    if !items.is_empty() {
        let path = printable(&path.display().to_string());
        writeln!(
            out,
            "\nSaved in {path}. Pass it to `corvid run --task thematic` as --materials."
        )?;
    }
    Ok(out.flush()?)
}
