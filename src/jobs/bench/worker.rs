//! Loads a model in one setup, and times every test on it.

use std::time::Instant;

use anyhow::Result;
use corvid_diagnostics::refuse;
use corvid_tasks::Trial;
use serde::{Deserialize, Serialize};

use super::roofline;
use super::timing::SyntheticInput;
use crate::backends::engine::STATES_PER_GENERATION;
use crate::backends::{LaunchSettings, LoadedModel, LocalSpec};
use crate::context::JobContext;
use crate::jobs::episodes::EpisodeWorkload;
use crate::jobs::items::ItemSpec;
use crate::jobs::worker::WorkerSpec;
use crate::records::run::{SavedEpisodes, Shard};
use crate::records::speed::{Measurement, Sample, Test};

#[derive(Serialize, Deserialize)]
pub struct BenchWorker {
    pub model: LocalSpec,
    /// The items that scoring is timed on.
    pub items: ItemSpec,
    pub tests: Vec<Test>,
    pub repeats: usize,
    pub measures_limits: bool,
}

impl WorkerSpec for BenchWorker {
    const SUBCOMMAND: &str = "bench-worker";

    type Output = Measurement;

    fn work(&self, context: &JobContext) -> Result<Measurement> {
        let mut model = self.model.load(context)?;
        let (inputs, kv_tokens) =
            (self.tests.iter().filter_map(SyntheticInput::of), model.limits.kv_tokens);
        for (streams, length) in inputs.clone().map(|input| (input.streams, input.length())) {
            if streams > 1 && streams.saturating_mul(length) > kv_tokens {
                refuse!(
                    "{streams} streams of {length} tokens exceed the {kv_tokens} that the KV cache holds; lower --streams, or raise --kv-memory"
                );
            }
            let needed = streams.saturating_mul(STATES_PER_GENERATION);
            if let Some(states) = model.limits.states.filter(|&states| states < needed) {
                refuse!(
                    "{streams} streams need {needed} recurrent states, and there is room for {states}; lower --streams, or raise --state-memory"
                );
            }
        }
        for input in inputs {
            time_synthetic(&mut model, input.warm_up())?;
        }
        let mut time = |test| match SyntheticInput::of(test) {
            Some(input) => time_synthetic(&mut model, input),
            None => self.time_scoring(test, &mut model, context),
        };
        let samples = (0..self.repeats).map(|_| self.tests.iter().map(&mut time).collect());
        let samples = samples.collect::<Result<_>>()?;
        let mut measurement = Measurement {
            precision: model.loaded.footprint.precision.clone(),
            kv_precision: model.loaded.footprint.kv.to_string(),
            has_unusual_kv: model.loaded.footprint.unusual_kv().is_some(),
            weight_bytes: Some(model.loaded.footprint.weight_bytes),
            settings: LaunchSettings::Local(model.settings.clone()),
            load_seconds: Some(model.load_seconds),
            limits: None,
            peak_bytes: context.peak_memory(),
            gpu_peak_bytes: model.gpus.peak_bytes(),
            samples,
        };
        // This takes memory of its own, so it comes after the peak is read and the model is dropped.
        let (products, settings) =
            (model.loaded.footprint.products.clone(), model.settings.clone());
        drop(model);
        if self.measures_limits {
            measurement.limits = roofline::measure(&products, &settings)?;
        }
        Ok(measurement)
    }
}

impl BenchWorker {
    fn time_scoring(
        &self,
        test: &Test,
        model: &mut LoadedModel,
        context: &JobContext,
    ) -> Result<Sample> {
        let (mut tasks, saved, mut items) = (self.items.select(context)?, SavedEpisodes::new(), 0);
        if let Test::Scoring { task: Some(name) } = test {
            tasks.retain(|task| task.name == *name);
        }
        let count = |_: &_, trials: Vec<Trial>| {
            items += trials.len();
            match trials.iter().find_map(|trial| Some((&trial.id, trial.error.as_ref()?))) {
                Some((id, cause)) => {
                    refuse!("scoring failed on {id}: {cause}; or pass another --task, or --limit 0")
                }
                None => Ok(()),
            }
        };
        let ((usage, seconds), joules) = model.gpus.clone().measure(|| {
            let (clock, monitor) = (Instant::now(), &context.monitor);
            let usage = model.answer(&mut EpisodeWorkload::new(
                tasks,
                Shard::WHOLE,
                &saved,
                monitor,
                count,
            ))?;
            Ok((usage, clock.elapsed().as_secs_f64()))
        })?;
        Ok(Sample {
            seconds: vec![seconds],
            tokens_computed: usage.tokens_computed,
            tokens_requested: usage.tokens_requested,
            items,
            joules,
            waits: None,
        })
    }
}

fn time_synthetic(local: &mut LoadedModel, input: SyntheticInput) -> Result<Sample> {
    let LoadedModel { model, loaded, limits, gpus, .. } = local;
    let vocabulary = model.architecture.vocabulary;
    input.time(&mut *loaded.decoder, vocabulary, *limits, gpus, &model.monitor)
}
