//! `corvid bench`.

use std::io::Write;
use std::num::NonZeroUsize;

use anyhow::Result;
use clap::Args;
use corvid_models::Precision;

use super::items::ItemArgs;
use super::kv_cache::KvListArg;
use super::model::{BATCH_HELP, LoadArgs, MODEL_HELP, PRECISION_HELP, THREADS_HELP, thread_count};
use super::output::OutputArgs;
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
    /// Sequences that decode side by side
    #[arg(long, value_name = "N,..", value_delimiter = ',', default_value = "1")]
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
}

impl BenchArgs {
    pub fn execute(self, out: &mut impl Write, context: &JobContext) -> Result<()> {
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
        };
        let record = bench(&spec, context)?;
        self.output.print(out, &record, |markup| record.text(markup))
    }
}
