//! `corvid bench`.

use std::io::Write;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use corvid_models::Precision;

use super::items::ItemArgs;
use super::kv_cache::KvListArg;
use super::model::{
    BATCH_HELP, LOCAL_ONLY, LoadArgs, MODEL_HELP, PRECISION_HELP, THREADS_HELP, thread_count,
};
use super::output::OutputArgs;
use crate::backends::served::{KEY_VARIABLE, RawUrl, ServedSpec, ServerOptions};
use crate::context::JobContext;
use crate::jobs::bench::{BenchSpec, DEFAULT_EPISODES, DEFAULT_REPEATS, bench};
use crate::jobs::items::DEFAULT_TASK;

#[derive(Args)]
#[command(after_help = "Every combination of the lists is measured, in turns.")]
pub struct BenchArgs {
    /// Lengths of the prompt; 0 leaves prefill out [default: 512]
    #[arg(short, long, value_name = "N,..", value_delimiter = ',')]
    prompt: Vec<usize>,
    /// How many tokens to decode; 0 leaves decoding out [default: 128]
    #[arg(short = 'n', long, value_name = "N,..", value_delimiter = ',')]
    generate: Vec<usize>,
    /// Tokens that are in the context already
    #[arg(short, long, value_name = "N,..", value_delimiter = ',', default_value = "0")]
    depth: Vec<usize>,
    /// Sequences that decode side by side; for a server, the requests in flight
    #[arg(
        long,
        visible_alias = "concurrency",
        value_name = "N,..",
        value_delimiter = ',',
        default_value = "1"
    )]
    streams: Vec<NonZeroUsize>,
    /// How often each test is timed, after a warm-up
    #[arg(short, long, value_name = "N", default_value_t = DEFAULT_REPEATS)]
    repeats: NonZeroUsize,
    /// The tasks that scoring is timed on
    #[arg(long, value_name = "TASK,..", value_delimiter = ',', default_value = DEFAULT_TASK)]
    task: Vec<String>,
    /// Episodes of each; 0 leaves scoring out
    #[arg(long, value_name = "N", default_value_t = DEFAULT_EPISODES)]
    limit: usize,
    /// Time each task as a test of its own
    #[arg(long)]
    by_task: bool,
    /// Keep the result as a speed record, which `compare` and `report` take
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    items: ItemArgs,
    #[arg(long, help = MODEL_HELP, help_heading = "Model")]
    model: String,
    #[arg(long, value_name = "P,..", value_delimiter = ',', default_value = "auto", help = PRECISION_HELP, help_heading = "Model")]
    precision: Vec<Precision>,
    #[command(flatten)]
    kv: KvListArg,
    #[arg(short, long, value_name = "N,..", value_delimiter = ',', value_parser = thread_count(), help = THREADS_HELP, help_heading = "Model")]
    threads: Vec<usize>,
    #[arg(short, long, value_name = "N,..", value_delimiter = ',', help = BATCH_HELP, help_heading = "Model")]
    batch_tokens: Vec<NonZeroUsize>,
    #[command(flatten)]
    load: LoadArgs,
    /// Time an OpenAI-compatible server, with OPENAI_API_KEY; --model is then its name there
    #[arg(long, value_name = "URL", help_heading = "Served model", conflicts_with_all = local_only())]
    endpoint: Option<String>,
    /// How often to send a request again, after a busy server or a broken connection
    #[arg(long, value_name = "N", default_value_t = ServerOptions::DEFAULT.retries, requires = "endpoint", help_heading = "Served model")]
    retries: u32,
    /// How long to wait for one reply
    #[arg(long, value_name = "SECONDS", default_value_t = ServerOptions::DEFAULT.timeout_seconds, requires = "endpoint", help_heading = "Served model")]
    timeout: NonZeroU32,
}

fn local_only() -> impl Iterator<Item = &'static str> {
    LOCAL_ONLY.into_iter().filter(|&id| id != "dry_run").chain(["threads", "batch_tokens"])
}

impl BenchArgs {
    pub fn execute(self, out: &mut impl Write, context: &JobContext) -> Result<()> {
        let (retries, timeout_seconds) = (self.retries, self.timeout);
        let server = self.endpoint.map(|url| ServedSpec {
            name: self.model.clone(),
            endpoint: RawUrl(url),
            key_variable: Some(KEY_VARIABLE.into()),
            options: ServerOptions { retries, timeout_seconds, ..ServerOptions::DEFAULT },
            thinking: None,
        });
        let spec = BenchSpec {
            model: self.model,
            precisions: self.precision,
            kv_precisions: self.kv.kv_precision,
            threads: self.threads,
            batch_tokens: self.batch_tokens,
            load: self.load.options(),
            prompt: self.prompt,
            generate: self.generate,
            depths: self.depth,
            streams: self.streams,
            repeats: self.repeats,
            tasks: self.task,
            limit: self.limit,
            by_task: self.by_task,
            items: self.items.options(),
            server,
            out: self.out,
        };
        let record = bench(&spec, context)?;
        self.output.print(out, &record, |markup| record.text(markup))
    }
}
