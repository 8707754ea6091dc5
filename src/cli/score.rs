//! `corvid score`.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use clap::Args;
use corvid_diagnostics::{OrRefuse, refuse};
use serde::Serialize;

use super::dry_run::dry_run;
use super::respondent::RespondentOptions;
use crate::engine::Usage;
use crate::score::{Input, answer_all};

#[derive(Args)]
#[command(after_help = FORMAT)]
pub struct Score {
    /// The requests, one JSON object a line; - is standard input
    file: PathBuf,
    /// Write the time taken and the token counts here, as JSON
    #[arg(long, value_name = "FILE")]
    stats: Option<PathBuf>,
    #[command(flatten)]
    respondent: RespondentOptions,
}

const FORMAT: &str = r#"Requests:
  {"id":"a","context":"[1] [2] [","choices":["3","4"]}
  {"id":"b","messages":[{"role":"user","content":"Hi"}],"stop":["]"],"max_tokens":40}"#;

#[derive(Serialize)]
struct Stats<'a> {
    items: usize,
    errors: usize,
    seconds: f64,
    load_seconds: f64,
    #[serde(flatten)]
    usage: Usage,
    precision: Option<&'a str>,
    kernels: Option<&'a str>,
    weight_bytes: Option<usize>,
    random_weights: bool,
}

impl Score {
    pub fn execute(self, out: &mut impl Write) -> Result<()> {
        let input = self.input()?;
        if self.respondent.local.dry_run {
            return dry_run(&self.respondent.local, input.requests(), out);
        }
        let stats_file = self.stats_file()?;
        let mut respondent = self.respondent.open()?;
        let random_weights = respondent.runner().is_some_and(|runner| runner.model.random_weights);
        let start = Instant::now();
        let (tally, usage) =
            respondent.ask(|answerer| answer_all(answerer, &input, random_weights, out))?;
        let (seconds, runner) = (start.elapsed().as_secs_f64(), respondent.runner());
        if let Some(mut file) = stats_file {
            let stats = Stats {
                items: tally.items,
                errors: tally.failures,
                seconds,
                load_seconds: runner.map_or(0.0, |runner| runner.load_seconds),
                usage,
                precision: runner.map(|runner| &*runner.loaded.footprint.precision),
                kernels: runner.map(|runner| &*runner.loaded.kernels),
                weight_bytes: runner.map(|runner| runner.loaded.footprint.weight_bytes),
                random_weights,
            };
            // A pipe or a device has no length to cut.
            let _ = file.set_len(0);
            writeln!(file, "{}", serde_json::to_string(&stats)?)?;
        }
        if let Some(first) = tally.first_failure {
            refuse!(
                "{} of {} requests failed; the first is on {first}",
                tally.failures,
                tally.items
            );
        }
        Ok(())
    }

    fn input(&self) -> Result<Input> {
        if self.file.as_os_str() == "-" {
            return Input::new("standard input".into(), io::stdin());
        }
        let name = self.file.display().to_string();
        let file = File::open(&self.file).or_refuse(|cause| {
            format!("cannot read {name}: {cause}; pass a JSON Lines file, or - for standard input")
        })?;
        Input::new(name, file)
    }

    /// Opened before the work, so that a bad path costs nothing, and emptied only after it.
    fn stats_file(&self) -> Result<Option<File>> {
        let Some(path) = &self.stats else { return Ok(None) };
        if path
            .canonicalize()
            .is_ok_and(|stats| self.file.canonicalize().is_ok_and(|input| input == stats))
        {
            refuse!(
                "--stats would overwrite the requests in {}; pass another file",
                path.display()
            );
        }
        let file = File::options().create(true).append(true).open(path);
        file.map(Some).or_refuse(|cause| {
            format!("cannot write {}: {cause}; pass another --stats", path.display())
        })
    }
}
