//! Measures a model's speed.

use std::fmt;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use corvid_diagnostics::BadInput;

use super::{Error, Options};
use crate::jobs::bench::{BenchSpec, DEFAULT_EPISODES, DEFAULT_REPEATS, bench};
use crate::jobs::items::DEFAULT_TASK;
use crate::records::speed::SpeedRecord;
use crate::table::Markup;

/// A benchmark to run, as `corvid bench` does. A length of 0 leaves its test out.
#[derive(Debug, Clone)]
#[must_use]
pub struct Bench(BenchSpec);

impl Bench {
    /// Times prefill, decoding and scoring, at each precision of the [`Options`].
    pub fn new(model: &str) -> Self {
        let (precisions, kv_precisions, threads, batch_tokens, load, items) = Default::default();
        let (prompt, generate, depths, streams) = Default::default();
        Self(BenchSpec {
            model: model.into(),
            precisions,
            kv_precisions,
            threads,
            batch_tokens,
            load,
            prompt,
            generate,
            depths,
            streams,
            repeats: DEFAULT_REPEATS,
            tasks: vec![DEFAULT_TASK.into()],
            limit: DEFAULT_EPISODES,
            by_task: false,
            items,
            server: None,
            out: None,
        })
    }

    /// Sets the length of the prompt. The default is 512 tokens.
    pub fn prompt(self, tokens: usize) -> Self {
        Self(BenchSpec { prompt: vec![tokens], ..self.0 })
    }

    /// Sets the number of tokens to decode. The default is 128.
    pub fn generate(self, tokens: usize) -> Self {
        Self(BenchSpec { generate: vec![tokens], ..self.0 })
    }

    /// Times each test after each of these numbers of tokens. The default is 0.
    pub fn depths(self, tokens: &[usize]) -> Self {
        Self(BenchSpec { depths: tokens.into(), ..self.0 })
    }

    /// Times decoding with each of these numbers of sequences at once. The default is 1.
    pub fn streams(self, counts: &[NonZeroUsize]) -> Self {
        Self(BenchSpec { streams: counts.into(), ..self.0 })
    }

    /// Keeps the result as a speed record, which `corvid compare` and `corvid report` take.
    pub fn out(self, file: impl Into<PathBuf>) -> Self {
        Self(BenchSpec { out: Some(file.into()), ..self.0 })
    }

    /// Sets the number of episodes that scoring is timed on. The default is 32.
    pub fn limit(self, episodes: usize) -> Self {
        Self(BenchSpec { limit: episodes, ..self.0 })
    }

    /// Sets how often each test is timed. The default, which 0 also gives, is 5.
    pub fn repeats(self, repeats: usize) -> Self {
        Self(BenchSpec { repeats: NonZeroUsize::new(repeats).unwrap_or(DEFAULT_REPEATS), ..self.0 })
    }

    /// Loads the model and times it, or times the server at the [endpoint](Options::endpoint).
    pub fn run(&self, options: &Options) -> Result<Speed, Error> {
        if options.thinking.is_some() {
            let cause = "a benchmark times fixed work; leave out thinking";
            return Err(Error(BadInput(cause.into()).into()));
        }
        let server = options.server(&self.0.model).map_err(Error)?;
        let spec = BenchSpec {
            precisions: if server.is_some() {
                Vec::new()
            } else {
                options.precisions().map_err(Error)?
            },
            server,
            kv_precisions: options.kv_precisions().map_err(Error)?,
            threads: Vec::from_iter(options.runtime.threads),
            load: options.load.clone(),
            ..self.0.clone()
        };
        bench(&spec, &options.context()).map(Speed).map_err(Error)
    }
}

/// What a benchmark measured. It displays as the table that `corvid bench` prints.
///
/// Each speed is the median of the tokens computed a second, at the first precision.
pub struct Speed(SpeedRecord);

impl Speed {
    /// Returns the speed on a prompt, if that was timed.
    pub fn prefill(&self) -> Option<f64> {
        self.0.prefill.as_ref().map(|speed| speed.tokens_per_s)
    }

    /// Returns the speed of decoding one stream, if that was timed.
    pub fn decode(&self) -> Option<f64> {
        self.0.decode.as_ref().map(|speed| speed.tokens_per_s)
    }

    /// Returns the speed on a real task, if that was timed.
    pub fn scoring(&self) -> Option<f64> {
        self.0.scoring.as_ref().map(|speed| speed.tokens_per_s)
    }

    /// Returns all of it, for every precision, as `corvid bench --json` prints it.
    pub fn json(&self) -> String {
        serde_json::to_string_pretty(&self.0).expect("it holds only numbers and text")
    }
}

impl fmt::Display for Speed {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0.text(Markup::Plain))
    }
}
