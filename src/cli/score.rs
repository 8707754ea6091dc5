//! `corvid score`.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use corvid_diagnostics::{OrRefuse, refuse};
use corvid_tasks::Sampling;

use super::dry_run;
use super::model::ModelArgs;
use crate::backends::ModelSpec;
use crate::context::JobContext;
use crate::jobs;
use crate::jobs::score::{Input, score};

#[derive(Args)]
#[command(after_help = FORMAT)]
pub struct ScoreArgs {
    /// The requests, one JSON object a line; - is standard input
    file: PathBuf,
    /// Write the time taken and the token counts here, as JSON
    #[arg(long, value_name = "FILE")]
    stats: Option<PathBuf>,
    /// Also continue each request that has choices, as `run` does, unless its max_tokens is 0
    #[arg(long)]
    free_answers: bool,
    /// Sample all that the model generates, seeded from --seed and each line's id and prompt; 0 is greedy
    #[arg(long, value_name = "T", default_value = "0", value_parser = Sampling::parse_temperature)]
    temperature: f32,
    /// Decides what --temperature draws
    #[arg(long, default_value_t = 0, requires = "temperature")]
    seed: u64,
    #[command(flatten)]
    model: ModelArgs,
}

const FORMAT: &str = r#"Requests:
  {"id":"a","context":"[1] [2] [","choices":["3","4"]}
  {"id":"b","messages":[{"role":"user","content":"Hi"}],"stop":["]"],"max_tokens":40}"#;

impl ScoreArgs {
    pub fn execute(self, out: &mut impl Write, context: &JobContext) -> Result<()> {
        let input = self.input(context)?;
        let is_dry_run = self.model.local.dry_run;
        let stats_file = if is_dry_run { None } else { self.stats_file()? };
        let model = self.model.spec(&context.monitor)?;
        if let (true, ModelSpec::Local(local)) = (is_dry_run, &model) {
            return dry_run::print(out, jobs::dry_run::check(local, input.requests(), context)?);
        }
        let sampling = Sampling { temperature: self.temperature, seed: self.seed };
        let sampling = (self.temperature > 0.0).then_some(sampling);
        let stats = score(&model, sampling, &input, out, context)?;
        if let Some(mut file) = stats_file {
            // A pipe or a device has no length to cut.
            let _ = file.set_len(0);
            writeln!(file, "{}", serde_json::to_string(&stats)?)?;
        }
        if let Some(first) = stats.first_error {
            refuse!("{} of {} requests failed; the first is on {first}", stats.errors, stats.items);
        }
        Ok(())
    }

    fn input(&self, context: &JobContext) -> Result<Input> {
        let (free_answers, monitor) = (self.free_answers, context.monitor.clone());
        if self.file.as_os_str() == "-" {
            return Input::new("standard input".into(), io::stdin(), free_answers, monitor);
        }
        let name = self.file.display().to_string();
        let file = File::open(&self.file).or_refuse(|cause| {
            format!("cannot read {name}: {cause}; pass a JSON Lines file, or - for standard input")
        })?;
        Input::new(name, file, free_answers, monitor)
    }

    /// The file is opened before the work, so that a bad path costs nothing, and emptied after it.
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
