//! A speed record as tables.

use indicatif::{HumanBytes, HumanCount};
use itertools::Itertools;

use super::Markup;
use crate::backends::{LaunchSettings, kv_remark};
use crate::records::speed::{Details, Limit, Percentiles, Setup, Share, Speed, SpeedRecord};

const SPEED: [&str; 5] = ["test", "tokens/s", "range", "share", "also"];

impl SpeedRecord {
    pub fn text(&self, markup: Markup) -> String {
        let Self { model, machine, repeats, sweep, .. } = self;
        let first = match &sweep[0].settings {
            LaunchSettings::Local(settings) => settings,
            LaunchSettings::Served(server) => return self.served_text(markup, &server.endpoint),
        };
        let random = if self.random_weights { " with random weights" } else { "" };
        let title = format!(
            "{model}{random} on {} ({}, {} cores), {} kernels",
            first.device, machine.cpu, machine.cores, first.kernels
        );
        let names_caches = sweep.iter().any(|own| own.has_unusual_kv);
        let setup = |Setup { precision, kv_precision, settings, .. }: &Setup| {
            let precision = precision.clone() + &kv_remark(names_caches.then_some(kv_precision));
            let settings = settings.local().unwrap_or(first);
            vec![precision, settings.threads.to_string(), settings.batch_tokens.to_string()]
        };
        let header = |names: &[&str]| {
            ["precision", "threads", "batch"].iter().chain(names).map(|&name| name.into()).collect()
        };
        let speeds = self.speeds().map(|(own, speed)| [setup(own), speed.row()].concat());
        let costs = sweep.iter().map(|own| {
            let size = |bytes: usize| HumanBytes(bytes as u64).to_string();
            let on_gpu = own.gpu_peak_bytes.map(|bytes| format!("{} on the GPU", size(bytes)));
            let peak =
                Vec::from_iter(own.peak_bytes.map(size).into_iter().chain(on_gpu)).join(", and ");
            let load = own.load_seconds.map(|seconds| format!("{seconds:.2} s"));
            let limits = own.limits.map(|own| {
                let [bytes, peak] =
                    [own.bytes_per_s, own.operations_per_s].map(|own| figure(own / 1e9));
                format!("{bytes} GB/s, {peak} G operations/s")
            });
            let cells = [own.weight_bytes.map(size), Some(peak), load, limits];
            [setup(own), cells.map(Option::unwrap_or_default).into()].concat()
        });
        let mut legend = format!(
            "Tokens/s are tokens computed: the median of {repeats} repeats, and their range."
        );
        legend += match sweep[0].limits {
            Some(_) => " A share is of the speed that the tighter of the machine's limits allows.",
            None => " The machine's limits are measured only for the tuned CPU kernels.",
        };
        if !self.tasks.is_empty() {
            legend += &format!(
                " Scoring ran {}; its requested tokens count shared prefixes each time.",
                self.tasks.join(", ")
            );
        }
        let settings = sweep.iter().filter_map(|own| own.settings.local());
        for fallback in settings.flat_map(|own| &own.kernel_fallbacks).unique() {
            legend += &format!(" The plain attention stood in: {fallback}.");
        }
        [
            markup.text(&title),
            markup.table(header(&SPEED), speeds.collect(), 4),
            markup.table(header(&["weights", "peak memory", "load", "limits"]), costs.collect(), 3),
            markup.text(&legend),
        ]
        .join("\n\n")
    }

    fn served_text(&self, markup: Markup, endpoint: &str) -> String {
        let rows = self.speeds().map(|(_, speed)| {
            let [rate, range, ..] = speed.cells();
            let (first, between) = match &speed.details {
                Details::Prefill { time_to_first_token_ms } => {
                    (figure(*time_to_first_token_ms), None)
                }
                Details::Decode { latency_ms, first_token_ms } => (
                    first_token_ms.iter().map(Percentiles::brief).join(""),
                    Some(latency_ms.brief()),
                ),
                Details::Scoring { .. } => Default::default(),
            };
            vec![speed.test.to_string(), rate, range, first, between.unwrap_or_default()]
        });
        let header = ["test", "tokens/s", "range", "ms to first token", "ms between tokens"];
        let legend = format!(
            "Tokens are as the server counted them, over all streams: the median of {} repeats, and their range. Times are medians, with the 99th percentile in brackets, and include the network.",
            self.repeats
        );
        [
            markup.text(&format!("{} at {endpoint}", self.model)),
            markup.fitted_table(&header, rows),
            markup.paragraph(&legend),
        ]
        .join("\n\n")
    }
}

impl Percentiles {
    fn brief(&self) -> String {
        format!("{} ({})", figure(self.p50), figure(self.p99))
    }
}

impl Speed {
    fn row(&self) -> Vec<String> {
        [self.test.to_string()].into_iter().chain(self.cells()).collect()
    }

    /// Returns the speed, its range, its share of the limit, and what else was measured.
    pub fn cells(&self) -> [String; 4] {
        let also = match &self.details {
            Details::Prefill { time_to_first_token_ms: time } => {
                format!("first token after {} ms", figure(*time))
            }
            Details::Decode { latency_ms: Percentiles { p50, p90, p99 }, first_token_ms } => {
                let [p50, p90, p99] = [p50, p90, p99].map(|time| figure(*time));
                let first = first_token_ms.as_ref().map(|own| figure(own.p50));
                let first = first.map(|time| format!("first token after {time} ms; "));
                format!("{}ms a token: p50 {p50}, p90 {p90}, p99 {p99}", first.unwrap_or_default())
            }
            Details::Scoring { items_per_s, requested_tokens_per_s, .. } => {
                format!(
                    "{} items/s, {} requested tokens/s",
                    figure(*items_per_s),
                    figure(*requested_tokens_per_s)
                )
            }
        };
        let share = self.share.map(|Share { value, of }| {
            let limit = if of == Limit::Peak { "peak" } else { "bandwidth" };
            format!("{:.0}% of {limit}", 100.0 * value)
        });
        let range = format!("{} to {}", figure(self.spread.min), figure(self.spread.max));
        let energy = self.joules_per_token.map(|joules| format!("; {joules:.4} joules a token"));
        [
            figure(self.tokens_per_s),
            range,
            share.unwrap_or_default(),
            also + &energy.unwrap_or_default(),
        ]
    }
}

/// Writes three digits, or the whole number.
pub(super) fn figure(value: f64) -> String {
    match value {
        ..10.0 => format!("{value:.2}"),
        10.0..100.0 => format!("{value:.1}"),
        _ => HumanCount(value.round() as u64).to_string(),
    }
}
