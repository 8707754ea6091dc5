//! A speed record as tables.

use indicatif::{HumanBytes, HumanCount};
use itertools::Itertools;

use super::Markup;
use crate::backends::kv_remark;
use crate::records::speed::{Details, Percentiles, Setup, Speed, SpeedRecord, Test};

impl SpeedRecord {
    pub fn text(&self, markup: Markup) -> String {
        let Self { model, machine, repeats, sweep, .. } = self;
        let (first, random) =
            (&sweep[0].settings, if self.random_weights { " with random weights" } else { "" });
        let title = format!(
            "{model}{random} on {} ({}, {} cores), {} kernels",
            first.device, machine.cpu, machine.cores, first.kernels
        );
        let names_caches = sweep.iter().any(|own| own.has_unusual_kv);
        let setup = |Setup { precision, kv_precision, settings, .. }: &Setup| {
            let precision = precision.clone() + &kv_remark(names_caches.then_some(kv_precision));
            vec![precision, settings.threads.to_string(), settings.batch_tokens.to_string()]
        };
        let header = |names: &[&str]| {
            ["precision", "threads", "batch"].iter().chain(names).map(|&name| name.into()).collect()
        };
        let speeds = sweep
            .iter()
            .flat_map(|own| own.tests.iter().map(|speed| [setup(own), speed.cells()].concat()));
        let costs = sweep.iter().map(|own| {
            let size = |bytes: usize| HumanBytes(bytes as u64).to_string();
            let on_gpu = own.gpu_peak_bytes.map(|bytes| format!("{} on the GPU", size(bytes)));
            let peak =
                Vec::from_iter(own.peak_bytes.map(size).into_iter().chain(on_gpu)).join(", and ");
            [setup(own), vec![size(own.weight_bytes), peak, format!("{:.2} s", own.load_seconds)]]
                .concat()
        });
        let mut legend = format!(
            "Tokens/s are tokens computed: the median of {repeats} repeats, and their range."
        );
        if !self.tasks.is_empty() {
            legend += &format!(
                " Scoring ran {}; its requested tokens count shared prefixes each time.",
                self.tasks.join(", ")
            );
        }
        for fallback in sweep.iter().flat_map(|own| &own.settings.kernel_fallbacks).unique() {
            legend += &format!(" The plain attention stood in: {fallback}.");
        }
        [
            markup.text(&title),
            markup.table(header(&["test", "tokens/s", "range", "also"]), speeds.collect(), 4),
            markup.table(header(&["weights", "peak memory", "load"]), costs.collect(), 3),
            markup.text(&legend),
        ]
        .join("\n\n")
    }
}

impl Speed {
    fn cells(&self) -> Vec<String> {
        let at = |depth| if depth == 0 { String::new() } else { format!(" at depth {depth}") };
        let name = match self.test {
            Test::Prefill { tokens, depth } => format!("prefill {tokens}{}", at(depth)),
            Test::Decode { tokens, depth, streams: 1 } => format!("decode {tokens}{}", at(depth)),
            Test::Decode { tokens, depth, streams } => {
                format!("decode {streams} x {tokens}{}", at(depth))
            }
            Test::Scoring { task: None } => "scoring".into(),
            Test::Scoring { task: Some(ref task) } => format!("scoring {task}"),
        };
        let also = match self.details {
            Details::Prefill { time_to_first_token_ms: time } => {
                format!("first token after {} ms", figure(time))
            }
            Details::Decode { latency_ms: Percentiles { p50, p90, p99 } } => {
                format!("ms a token: p50 {}, p90 {}, p99 {}", figure(p50), figure(p90), figure(p99))
            }
            Details::Scoring { items_per_s, requested_tokens_per_s, .. } => {
                format!(
                    "{} items/s, {} requested tokens/s",
                    figure(items_per_s),
                    figure(requested_tokens_per_s)
                )
            }
        };
        let range = format!("{} to {}", figure(self.spread.min), figure(self.spread.max));
        let energy = self.joules_per_token.map(|joules| format!("; {joules:.4} joules a token"));
        vec![name, figure(self.tokens_per_s), range, also + &energy.unwrap_or_default()]
    }
}

/// Writes three digits, or the whole number.
fn figure(value: f64) -> String {
    match value {
        ..10.0 => format!("{value:.2}"),
        10.0..100.0 => format!("{value:.1}"),
        _ => HumanCount(value.round() as u64).to_string(),
    }
}
