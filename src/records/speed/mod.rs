//! The record of a benchmark: the medians and spreads of its samples.

mod facets;
mod file;
mod roofline;

use corvid_tasks::stats::{Mean, quantile};
use serde::{Deserialize, Serialize};

pub use self::facets::{Facet, varying};
pub use self::roofline::{Limit, Roofline, Share, Work};
use crate::backends::{LaunchSettings, joules_per_token};
use crate::machine::Machine;

/// Repeats of a quiet machine lie closer than this share of their median.
pub const BUSY_SPREAD: f64 = 0.1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "test", rename_all = "snake_case")]
pub enum Test {
    /// A prompt, with logits for its last token alone. `depth` tokens precede it, untimed.
    Prefill { tokens: usize, depth: usize },
    /// One token after another, with logits for each, in `streams` sequences at once.
    Decode { tokens: usize, depth: usize, streams: usize },
    /// Real tasks, from their prompts to their graded trials: one of them, or all together.
    Scoring {
        #[serde(skip_serializing_if = "Option::is_none")]
        task: Option<String>,
    },
}

/// One repeat of one test.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Sample {
    /// A local decode has a time for each step, and any other test has one time.
    pub seconds: Vec<f64>,
    pub tokens_computed: u64,
    pub tokens_requested: u64,
    pub items: usize,
    pub joules: Option<f64>,
    pub waits: Option<Waits>,
}

/// The seconds that a server's streams waited while they decoded.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Waits {
    pub first_token: Vec<f64>,
    pub between_tokens: Vec<f64>,
}

/// What one process measured, from loading a model to its last test.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Measurement {
    pub precision: String,
    pub kv_precision: String,
    /// The cache's type is not the one that `auto` gives.
    pub has_unusual_kv: bool,
    pub settings: LaunchSettings,
    /// A server tells neither of these.
    pub weight_bytes: Option<usize>,
    pub load_seconds: Option<f64>,
    pub peak_bytes: Option<usize>,
    pub gpu_peak_bytes: Option<usize>,
    pub limits: Option<Roofline>,
    /// The samples by repeat, and then by test.
    pub samples: Vec<Vec<Sample>>,
}

/// The first setup and its first test of each kind stand at the top, as well as in `sweep`.
///
/// What the first release printed has no version, date or hash.
#[derive(Serialize, Deserialize)]
pub struct SpeedRecord {
    pub format_version: Option<u32>,
    pub corvid_version: Option<String>,
    /// The time is in UTC.
    pub started: Option<String>,
    pub model: String,
    /// The hub's commit, and the hash that a run's manifest has too.
    pub revision: Option<String>,
    pub sha256: Option<String>,
    pub random_weights: bool,
    #[serde(flatten)]
    first: Setup,
    pub prefill: Option<Speed>,
    pub decode: Option<Speed>,
    pub scoring: Option<Speed>,
    pub tasks: Vec<String>,
    pub repeats: usize,
    pub sweep: Vec<Setup>,
    pub machine: Machine,
    pub warnings: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    pub precision: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub kv_precision: String,
    #[serde(default, rename = "unusual_kv")]
    pub has_unusual_kv: bool,
    #[serde(flatten)]
    pub settings: LaunchSettings,
    /// A server tells neither of these.
    pub weight_bytes: Option<usize>,
    pub load_seconds: Option<f64>,
    pub peak_bytes: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_peak_bytes: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limits: Option<Roofline>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tests: Vec<Speed>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Speed {
    #[serde(flatten)]
    pub test: Test,
    /// The median of the tokens computed a second.
    pub tokens_per_s: f64,
    pub spread: Spread,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share: Option<Share>,
    /// The energy that the GPUs drew for each token computed, over all the repeats.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub joules_per_token: Option<f64>,
    #[serde(flatten)]
    pub details: Details,
}

/// The spread of the repeats' speeds. llama-bench prints the mean and the standard deviation.
#[derive(Clone, Serialize, Deserialize)]
pub struct Spread {
    pub min: f64,
    pub max: f64,
    mean: f64,
    standard_deviation: Option<f64>,
    pub samples: Vec<f64>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Details {
    Prefill {
        time_to_first_token_ms: f64,
    },
    Decode {
        latency_ms: Percentiles,
        /// Only a server's streams have this, which includes their time in its queue.
        #[serde(skip_serializing_if = "Option::is_none")]
        first_token_ms: Option<Percentiles>,
    },
    Scoring {
        items: usize,
        tokens_computed: u64,
        tokens_requested: u64,
        items_per_s: f64,
        requested_tokens_per_s: f64,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Percentiles {
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
}

/// The model that was timed.
#[derive(Default)]
pub struct Subject {
    pub name: String,
    pub revision: Option<String>,
    pub sha256: Option<String>,
    pub random_weights: bool,
}

impl SpeedRecord {
    /// Takes each setup's measurements.
    pub fn new(
        Subject { name, revision, sha256, random_weights }: Subject,
        started: jiff::Timestamp,
        tasks: Vec<String>,
        tests: &[Test],
        measurements: &[Vec<Measurement>],
    ) -> Self {
        let sweep =
            Vec::from_iter(measurements.iter().map(|measurements| Setup::new(tests, measurements)));
        let first = |kind: fn(&Test) -> bool| {
            sweep[0].tests.iter().find(|speed| kind(&speed.test)).cloned()
        };
        let spreads = sweep.iter().flat_map(|setup| &setup.tests).map(Speed::relative_spread);
        let widest = spreads.fold(0.0, f64::max);
        let busy = format!(
            "the repeats of a test lie {:.0}% apart, so the machine was probably busy; stop other programs and measure again",
            100.0 * widest
        );
        Self {
            format_version: Some(Self::FORMAT_VERSION),
            corvid_version: Some(env!("CARGO_PKG_VERSION").into()),
            started: Some(started.to_string()),
            model: name,
            revision,
            sha256,
            random_weights,
            first: Setup { tests: Vec::new(), ..sweep[0].clone() },
            prefill: first(|test| matches!(test, Test::Prefill { .. })),
            decode: first(|test| matches!(test, Test::Decode { .. })),
            scoring: first(|test| matches!(test, Test::Scoring { .. })),
            tasks,
            repeats: sweep[0].tests[0].spread.samples.len(),
            sweep,
            machine: Machine::this(),
            warnings: Vec::from_iter((widest > BUSY_SPREAD).then_some(busy)),
        }
    }
}

impl Setup {
    fn new(tests: &[Test], measurements: &[Measurement]) -> Self {
        let Measurement {
            precision,
            kv_precision,
            has_unusual_kv,
            settings,
            weight_bytes,
            limits,
            ..
        } = measurements[0].clone();
        let loads = Vec::from_iter(measurements.iter().filter_map(|own| own.load_seconds));
        let repeats = || measurements.iter().flat_map(|measurement| &measurement.samples);
        let speed = |(index, test): (usize, &Test)| {
            let samples = Vec::from_iter(repeats().map(|repeat| &repeat[index]));
            Speed::new(test.clone(), &samples, limits)
        };
        Self {
            precision,
            kv_precision,
            has_unusual_kv,
            settings,
            weight_bytes,
            load_seconds: (!loads.is_empty()).then(|| quantile(&loads, 0.5)),
            limits,
            peak_bytes: measurements.iter().filter_map(|measurement| measurement.peak_bytes).max(),
            gpu_peak_bytes: measurements
                .iter()
                .filter_map(|measurement| measurement.gpu_peak_bytes)
                .max(),
            tests: tests.iter().enumerate().map(speed).collect(),
        }
    }
}

impl Speed {
    fn new(test: Test, samples: &[&Sample], limits: Option<Roofline>) -> Self {
        let seconds = |sample: &Sample| sample.seconds.iter().sum::<f64>();
        let rates = |count: fn(&Sample) -> f64| {
            samples.iter().map(move |sample| count(sample) / seconds(sample))
        };
        let steps = Percentiles::of(samples.iter().flat_map(|sample| &sample.seconds));
        let waits = || samples.iter().filter_map(|sample| sample.waits.as_ref());
        let details = match test {
            Test::Prefill { .. } => Details::Prefill { time_to_first_token_ms: steps.p50 },
            Test::Decode { .. } if waits().next().is_none() => {
                Details::Decode { latency_ms: steps, first_token_ms: None }
            }
            Test::Decode { .. } => Details::Decode {
                latency_ms: Percentiles::of(waits().flat_map(|own| &own.between_tokens)),
                first_token_ms: Some(Percentiles::of(waits().flat_map(|own| &own.first_token))),
            },
            Test::Scoring { .. } => Details::Scoring {
                items: samples[0].items,
                tokens_computed: samples[0].tokens_computed,
                tokens_requested: samples[0].tokens_requested,
                items_per_s: median(rates(|sample| sample.items as f64)),
                requested_tokens_per_s: median(rates(|sample| sample.tokens_requested as f64)),
            },
        };
        let joules_per_token = joules_per_token(
            samples.iter().map(|sample| (sample.joules, seconds(sample), sample.tokens_computed)),
        );
        let samples = Vec::from_iter(rates(|sample| sample.tokens_computed as f64));
        let [min, tokens_per_s, max] = [0.0, 0.5, 1.0].map(|share| quantile(&samples, share));
        let Mean { value: mean, n, sem, .. } = Mean::of(&samples).expect("there is a repeat");
        let standard_deviation = sem.map(|sem| sem * (n as f64).sqrt());
        Self {
            share: limits.map(|limits| limits.share(&test, tokens_per_s)),
            test,
            tokens_per_s,
            spread: Spread { min, max, mean, standard_deviation, samples },
            joules_per_token,
            details,
        }
    }

    fn relative_spread(&self) -> f64 {
        (self.spread.max - self.spread.min) / self.tokens_per_s
    }
}

impl Percentiles {
    /// Takes at least one time in seconds, and gives milliseconds.
    fn of<'a>(seconds: impl Iterator<Item = &'a f64>) -> Self {
        let times = Vec::from_iter(seconds.map(|own| 1e3 * own));
        let [p50, p90, p99] = [0.5, 0.9, 0.99].map(|share| quantile(&times, share));
        Self { p50, p90, p99 }
    }
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    quantile(&Vec::from_iter(values), 0.5)
}

#[test]
fn only_a_wide_spread_is_called_busy() {
    let record = |seconds: [f64; 3]| {
        let sample = |seconds| {
            vec![Sample { seconds: vec![seconds], tokens_computed: 100, ..Sample::default() }]
        };
        let settings =
            r#"{"device": "cpu", "kernels": "", "threads": 1, "batch_tokens": 1, "kv_tokens": 1}"#;
        let measurement = Measurement {
            precision: "f32".into(),
            kv_precision: "f32".into(),
            has_unusual_kv: false,
            settings: serde_json::from_str(settings).unwrap(),
            weight_bytes: None,
            load_seconds: None,
            limits: None,
            peak_bytes: None,
            gpu_peak_bytes: None,
            samples: seconds.map(sample).into(),
        };
        SpeedRecord::new(
            Subject::default(),
            jiff::Timestamp::UNIX_EPOCH,
            Vec::new(),
            &[Test::Prefill { tokens: 100, depth: 0 }],
            &[vec![measurement]],
        )
    };
    let (quiet, busy) = (record([2.0, 2.05, 1.95]), record([2.0, 4.0, 1.0]));
    assert!(quiet.warnings.is_empty() && busy.warnings[0].contains("150% apart"));
    assert_eq!(busy.prefill.unwrap().tokens_per_s, 50.0);
}
