//! Measures speed, latency and memory. Prefill and decode mean what they mean in llama-bench.

mod roofline;
mod served;
mod timing;
mod worker;

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::Result;
use corvid_diagnostics::refuse;
use corvid_models::{KvPrecision, Precision};
use itertools::iproduct;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use self::timing::SyntheticInput;
pub use self::worker::BenchWorker;
use super::items::{ItemOptions, ItemSpec};
use super::output_file;
use super::worker::delegate;
use crate::backends::served::ServedSpec;
use crate::backends::{LoadOptions, LocalSpec, RuntimeOptions, device};
use crate::context::JobContext;
use crate::records::speed::{SpeedRecord, Subject, Test};

/// These two lengths are llama-bench's defaults.
const PROMPT_TOKENS: usize = 512;
const GENERATED_TOKENS: usize = 128;

pub const DEFAULT_REPEATS: NonZeroUsize = NonZeroUsize::new(5).unwrap();
pub const DEFAULT_EPISODES: usize = 32;

/// Every combination of the lists is measured. An empty list means the default.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BenchSpec {
    pub model: String,
    pub precisions: Vec<Precision>,
    /// Each takes the place of the one in `load`.
    pub kv_precisions: Vec<KvPrecision>,
    pub threads: Vec<usize>,
    pub batch_tokens: Vec<NonZeroUsize>,
    pub load: LoadOptions,
    /// The lengths to prefill and to decode. A length of 0 leaves that test out.
    pub prompt: Vec<usize>,
    pub generate: Vec<usize>,
    pub depths: Vec<usize>,
    pub streams: Vec<NonZeroUsize>,
    pub repeats: NonZeroUsize,
    /// The tasks that scoring is timed on, and the episodes of each. A limit of 0 leaves it out.
    pub tasks: Vec<String>,
    pub limit: usize,
    /// Whether each task is a test of its own.
    pub by_task: bool,
    pub items: ItemOptions,
    /// The server to time, in place of a local model.
    pub server: Option<ServedSpec>,
    /// The file that keeps the record.
    pub out: Option<PathBuf>,
}

pub fn bench(spec: &BenchSpec, context: &JobContext) -> Result<SpeedRecord> {
    spec.out.as_deref().map(check_can_keep).transpose()?;
    let record = match &spec.server {
        Some(server) => served::bench(spec, server, context)?,
        None => bench_local(spec, context)?,
    };
    record.warnings.iter().for_each(|warning| context.monitor.warn(warning));
    if let Some(path) = &spec.out {
        output_file::save(path, |out| {
            serde_json::to_writer_pretty(&mut *out, &record)?;
            writeln!(out)
        })?;
    }
    Ok(record)
}

/// Refuses before anything is timed. A record replaces only an earlier record, or an empty file.
fn check_can_keep(path: &Path) -> Result<()> {
    let holds_data = path.metadata().is_ok_and(|own| own.is_file() && own.len() > 0);
    if path.is_dir() || (holds_data && SpeedRecord::read(path).is_err()) {
        refuse!("{} exists and is no speed record; name another file", path.display());
    }
    output_file::check_writable(path)
}

fn bench_local(spec: &BenchSpec, context: &JobContext) -> Result<SpeedRecord> {
    let started = Timestamp::now();
    let (items, setups) = (spec.scoring_items(), spec.setups());
    if spec.limit == 0 && spec.items != ItemOptions::default() {
        context
            .monitor
            .note("--limit 0 leaves scoring out, so the options that choose items do nothing");
    }
    let tasks = if spec.limit == 0 { Vec::new() } else { items.select(context)? };
    let tasks = Vec::from_iter(tasks.into_iter().map(|task| task.name));
    let mut model = setups[0].open(context)?;
    // A cache that does not suit the model is refused before any setup is timed.
    for setup in &setups {
        model.kv_precision = setup.load.kv_precision;
        model.footprint(setup.precision)?;
    }
    let tests = spec.tests(model.architecture.context, &tasks)?;
    // Several setups take turns, so that a slow minute hits them alike. Each turn loads anew.
    let (rounds, repeats) = match spec.repeats.get() {
        repeats if setups.len() == 1 => (1, repeats),
        rounds => (rounds, 1),
    };
    let mut measurements = vec![Vec::new(); setups.len()];
    for (round, (index, setup)) in iproduct!(0..rounds, setups.iter().enumerate()) {
        if rounds > 1 && index == 0 {
            context.monitor.info(format!("round {} of {rounds}", round + 1));
        }
        let (model, items, tests) = (setup.clone(), items.clone(), tests.clone());
        let worker = BenchWorker { model, items, tests, repeats, measures_limits: round == 0 };
        measurements[index].push(delegate(&worker, context)?);
    }
    // Hashing reads all the weights once more, which only a record that is kept is worth.
    let hash = || model.fingerprint_unloaded(&device::thread_pool(setups[0].threads())?);
    let subject = Subject {
        name: model.full_name(),
        revision: model.revision().map(String::from),
        sha256: spec.out.is_some().then(hash).transpose()?,
        random_weights: model.random_weights,
    };
    Ok(SpeedRecord::new(subject, started, tasks, &tests, &measurements))
}

impl BenchSpec {
    fn scoring_items(&self) -> ItemSpec {
        let limit = NonZeroUsize::new(self.limit);
        ItemSpec { tasks: self.tasks.clone(), limit, options: self.items.clone() }
    }

    fn setups(&self) -> Vec<LocalSpec> {
        let threads = or_default(self.threads.iter().copied().map(Some), None);
        let batches = or_default(self.batch_tokens.iter().copied().map(Some), None);
        let precisions = or_default(self.precisions.iter().copied(), Precision::Auto);
        let caches = or_default(self.kv_precisions.iter().copied(), KvPrecision::Auto);
        iproduct!(precisions, caches, threads, batches)
            .map(|(precision, kv, threads, batch_tokens)| {
                let runtime = RuntimeOptions { threads, batch_tokens };
                LocalSpec::new(&self.model, precision, &self.load.with_kv(kv), runtime)
            })
            .collect()
    }

    fn tests(&self, context_length: usize, tasks: &[String]) -> Result<Vec<Test>> {
        let lengths = |given: &[usize], usual: usize| {
            let lengths = or_default(given.iter().copied(), usual.min(context_length));
            lengths.into_iter().filter(|&tokens| tokens > 0)
        };
        let depths = or_default(self.depths.iter().copied(), 0);
        let streams = or_default(self.streams.iter().map(|streams| streams.get()), 1);
        let prefills = iproduct!(lengths(&self.prompt, PROMPT_TOKENS), &depths)
            .map(|(tokens, &depth)| Test::Prefill { tokens, depth });
        let decodes = iproduct!(lengths(&self.generate, GENERATED_TOKENS), &depths, &streams)
            .map(|(tokens, &depth, &streams)| Test::Decode { tokens, depth, streams });
        let scored = match self.by_task {
            true => tasks.iter().cloned().map(Some).collect(),
            false => Vec::from_iter((self.limit > 0).then_some(None)),
        };
        let scoring = scored.into_iter().map(|task| Test::Scoring { task });
        let tests = Vec::from_iter(prefills.chain(decodes).chain(scoring));

        let inputs = tests.iter().filter_map(SyntheticInput::of);
        let longest = inputs.map(SyntheticInput::length).max();
        if tests.is_empty() {
            refuse!("nothing is left to measure; raise --prompt, --generate or --limit from 0");
        } else if let Some(length) = longest.filter(|&length| length > context_length) {
            refuse!(
                "a test comes to {length} tokens, beyond the model's context of {context_length}; lower --prompt, --generate or --depth"
            );
        }
        Ok(tests)
    }
}

fn or_default<T>(given: impl ExactSizeIterator<Item = T>, default: T) -> Vec<T> {
    if given.len() == 0 { vec![default] } else { given.collect() }
}
