//! `corvid bench`.

use std::io::Write;
use std::num::NonZeroUsize;
use std::time::Instant;

use anyhow::Result;
use clap::Args;
use corvid_diagnostics::refuse;
use corvid_models::Precision;
use corvid_tasks::Trial;
use itertools::iproduct;
use serde::{Deserialize, Serialize};

use super::items::{ItemOptions, Limit};
use super::model::{
    BATCH_HELP, Effort, Loading, MODEL_HELP, ModelOptions, PRECISION_HELP, Runner, THREADS_HELP,
    thread_count,
};
use super::output::Output;
use super::worker::{Worker, delegate};
use crate::bench::{Feed, Findings, Sample, Sitting, Test};
use crate::machine;
use crate::run::{Assignment, Kept, Shard, drive};
use crate::text::notice;

/// llama-bench's defaults.
const PROMPT: usize = 512;
const GENERATED: usize = 128;

#[derive(Args)]
#[command(after_help = "Every combination of the lists is measured, in turns.")]
pub struct Bench {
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
    #[arg(short, long, value_name = "N", default_value = "5")]
    repeats: NonZeroUsize,
    /// The tasks that scoring is timed on
    #[arg(long, value_name = "TASK,..", value_delimiter = ',', default_value = "digit-matrices")]
    task: Vec<String>,
    /// Episodes of each; 0 leaves scoring out
    #[arg(long, value_name = "N", default_value_t = 32)]
    limit: usize,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    worker: Worker,
    #[command(flatten)]
    items: ItemOptions,
    #[arg(long, help = MODEL_HELP, help_heading = "Model")]
    model: String,
    #[arg(long, value_name = "P,..", value_delimiter = ',', default_value = "auto", help = PRECISION_HELP, help_heading = "Model")]
    precision: Vec<Precision>,
    #[arg(short, long, value_name = "N,..", value_delimiter = ',', value_parser = thread_count(), help = THREADS_HELP, help_heading = "Model")]
    threads: Vec<usize>,
    #[arg(short, long, value_name = "N,..", value_delimiter = ',', help = BATCH_HELP, help_heading = "Model")]
    batch_tokens: Vec<NonZeroUsize>,
    #[command(flatten)]
    loading: Loading,
}

#[derive(Serialize, Deserialize)]
struct Job {
    setup: usize,
    tests: Vec<Test>,
    repeats: usize,
}

impl Bench {
    pub fn execute(self, out: &mut impl Write) -> Result<()> {
        if let Some(done) = self.worker.serve(out, |job| self.sit(job)) {
            return done;
        }
        let tasks =
            Vec::from_iter(self.assignments()?.into_iter().map(|assignment| assignment.task));
        let setups = self.setups();
        let (model, _) = setups[0].open()?;
        let tests = self.tests(model.architecture.context)?;
        // Several setups take turns, so that a slow minute hits them alike. Each turn loads anew.
        let (rounds, repeats) = match self.repeats.get() {
            repeats if setups.len() == 1 => (1, repeats),
            rounds => (rounds, 1),
        };
        let mut sittings = vec![Vec::new(); setups.len()];
        for (_, setup) in iproduct!(0..rounds, 0..setups.len()) {
            sittings[setup].push(delegate(&Job { setup, tests: tests.clone(), repeats })?);
        }
        let findings = Findings::new(self.model, model.random_weights, tasks, &tests, &sittings);
        findings.warnings.iter().for_each(|warning| notice(format!("warning: {warning}")));
        self.output.print(out, &findings, |markup| findings.text(markup))
    }

    fn setups(&self) -> Vec<ModelOptions> {
        fn or_default<T: Copy>(list: &[T]) -> Vec<Option<T>> {
            if list.is_empty() { vec![None] } else { list.iter().copied().map(Some).collect() }
        }
        iproduct!(&self.precision, or_default(&self.threads), or_default(&self.batch_tokens))
            .map(|(&precision, threads, batch_tokens)| {
                self.loading.of(&self.model, precision, Effort { threads, batch_tokens })
            })
            .collect()
    }

    fn tests(&self, context: usize) -> Result<Vec<Test>> {
        let lengths = |given: &[usize], usual: usize| match given {
            [] => vec![usual.min(context)],
            _ => given.iter().copied().filter(|&tokens| tokens > 0).collect(),
        };
        let prefills = iproduct!(lengths(&self.prompt, PROMPT), &self.depth)
            .map(|(tokens, &depth)| Test::Prefill { tokens, depth });
        let decodes =
            iproduct!(lengths(&self.generate, GENERATED), &self.depth, &self.streams).map(
                |(tokens, &depth, streams)| Test::Decode { tokens, depth, streams: streams.get() },
            );
        let tests = Vec::from_iter(
            prefills.chain(decodes).chain((self.limit > 0).then_some(Test::Scoring)),
        );
        let longest = tests.iter().filter_map(|test| test.feed()).map(Feed::length).max();
        if tests.is_empty() {
            refuse!("nothing is left to measure; raise --prompt, --generate or --limit from 0");
        } else if let Some(length) = longest.filter(|&length| length > context) {
            refuse!(
                "a test comes to {length} tokens, beyond the model's context of {context}; lower --prompt, --generate or --depth"
            );
        }
        Ok(tests)
    }

    fn assignments(&self) -> Result<Vec<Assignment>> {
        match NonZeroUsize::new(self.limit) {
            None => Ok(Vec::new()),
            episodes => self.items.assignments(&self.task, &Limit { episodes }),
        }
    }

    fn sit(&self, Job { setup, tests, repeats }: Job) -> Result<Sitting> {
        let mut runner = self.setups()[setup].load()?;
        let room = runner.limits.kv_tokens;
        let feeds = tests.iter().filter_map(|test| test.feed());
        let mut shapes = feeds.clone().map(|feed| (feed.streams, feed.length()));
        if let Some((streams, length)) =
            shapes.find(|&(streams, length)| streams > 1 && streams.saturating_mul(length) > room)
        {
            refuse!(
                "{streams} streams of {length} tokens exceed the KV's {room}; lower --streams, or raise --kv-memory"
            );
        }
        for feed in feeds {
            time_feed(&mut runner, feed.warm_up())?;
        }
        let mut repeat = || tests.iter().map(|&test| self.time(&mut runner, test)).collect();
        let samples = (0..repeats).map(|_| repeat()).collect::<Result<_>>()?;
        let Runner { loaded, settings, load_seconds, .. } = &runner;
        Ok(Sitting {
            precision: loaded.footprint.precision.clone(),
            settings: settings.clone(),
            weight_bytes: loaded.footprint.weight_bytes,
            load_seconds: *load_seconds,
            peak_bytes: machine::peak_memory(),
            samples,
        })
    }

    fn time(&self, runner: &mut Runner, test: Test) -> Result<Sample> {
        if let Some(feed) = test.feed() {
            return time_feed(runner, feed);
        }
        let (assignments, mut items) = (self.assignments()?, 0);
        let count = |_: &_, trials: Vec<Trial>| {
            items += trials.len();
            match trials.iter().find_map(|trial| Some((&trial.id, trial.error.as_ref()?))) {
                Some((id, cause)) => {
                    refuse!("scoring failed on {id}: {cause}; or pass another --task, or --limit 0")
                }
                None => Ok(()),
            }
        };
        let clock = Instant::now();
        let usage = runner.lend(|answerer| {
            drive(answerer, assignments, Shard::WHOLE, &Kept::new(), count)?;
            Ok(answerer.usage())
        })?;
        let seconds = vec![clock.elapsed().as_secs_f64()];
        Ok(Sample {
            seconds,
            tokens_computed: usage.tokens_computed,
            tokens_requested: usage.tokens_requested,
            items,
        })
    }
}

fn time_feed(Runner { model, loaded, limits, .. }: &mut Runner, feed: Feed) -> Result<Sample> {
    feed.time(&mut *loaded.decoder, model.architecture.vocabulary, limits.batch_tokens)
}
