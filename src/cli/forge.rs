//! `corvid forge`.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use clap::builder::RangedU64ValueParser;
use corvid_tasks::forge::Output;

use super::dry_run;
use super::model::{LocalArgs, ServerArgs};
use super::output::shown;
use crate::backends::served::RawUrl;
use crate::context::JobContext;
use crate::jobs::forge::{self, ForgeSpec, Forged, NameAtUrl};
use crate::table;

const WRITERS_HELP: &str =
    "The writers: each a hub id, a folder, a GGUF file, or NAME@URL for a served model";

#[derive(Args)]
#[command(mut_arg("model", |model| model.value_name("MODEL,..").help(WRITERS_HELP)))]
pub struct ForgeArgs {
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
    local: LocalArgs,
    /// The judges, named like the writers [default: the writers]
    #[arg(long = "judge", value_name = "MODEL,..", value_delimiter = ',', help_heading = "Model")]
    judges: Vec<String>,
    /// Ask this server, with OPENAI_API_KEY, for every model that has no URL of its own
    #[arg(long, value_name = "URL", help_heading = "Served model")]
    endpoint: Option<String>,
    /// Send the key in that environment variable to that server, and to no other
    #[arg(long = "key", value_name = "VARIABLE@URL", help_heading = "Served model")]
    keys: Vec<String>,
    #[command(flatten)]
    server: ServerArgs,
    /// Tokens to allow beyond each answer's own, for a model to think first; 0 switches thinking off
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Served model")]
    reasoning_tokens: usize,
}

fn temperature(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|value| (0.0..=2.0).contains(value)).ok_or("pass a number from 0 to 2")
}

impl ForgeArgs {
    pub fn execute(self, out: &mut impl Write, context: &JobContext) -> Result<()> {
        let (is_dry_run, spec) = (self.local.dry_run, self.spec());
        if is_dry_run {
            let (dry_runs, most) = forge::dry_run(&spec, context)?;
            dry_runs.into_iter().try_for_each(|found| dry_run::print(out, found))?;
            return Ok(writeln!(out, "The forge would make at most {most} requests.")?);
        }
        let forged = forge::forge(&spec, context)?;
        print(out, &forged)?;
        forged.check(&spec)
    }

    fn spec(self) -> ForgeSpec {
        let model = |name: &str| NameAtUrl::from(name.trim());
        ForgeSpec {
            themes: self.themes,
            seed: self.seed,
            temperature: self.temperature,
            max_tokens: self.max_tokens,
            out: self.out,
            writers: self.local.model.split(',').map(model).collect(),
            judges: self.judges.iter().map(|name| model(name)).collect(),
            endpoint: self.endpoint.map(RawUrl),
            keys: self.keys.iter().map(|key| key.as_str().into()).collect(),
            server: self.server.options(self.reasoning_tokens),
            precision: self.local.precision,
            load: self.local.load.options().with_kv(self.local.kv.kv_precision),
            runtime: self.local.runtime.options(),
        }
    }
}

fn print(out: &mut impl Write, forged: &Forged) -> Result<()> {
    let Output { items, losses } = &forged.output;
    let mut counts = BTreeMap::<_, usize>::new();
    losses.values().for_each(|loss| *counts.entry(loss).or_default() += 1);
    let rows = counts.iter().map(|(loss, &count)| (format!("dropped: {}", loss.describe()), count));
    let rows = rows.chain([("made into an item".into(), items.len())]);
    let rows = rows.map(|(outcome, count)| vec![outcome, count.to_string()]).collect();
    writeln!(out, "{}", table::plain(vec!["outcome".into(), "themes".into()], rows, 1))?;
    if !items.is_empty() {
        let path = shown(&forged.path);
        writeln!(
            out,
            "\nSaved in {path}. Pass it to `corvid run --task thematic` as --materials."
        )?;
    }
    Ok(out.flush()?)
}
