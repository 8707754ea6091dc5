//! Progress on standard error: a bar on a terminal, and an occasional line otherwise.

use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};

use crate::text::notice;

const LINE_INTERVAL: Duration = Duration::from_secs(10);

pub struct Progress {
    bar: ProgressBar,
    unit: &'static str,
    resumed_at: u64,
    last_line: Instant,
}

impl Progress {
    pub fn new(total: usize, done: usize, unit: &'static str) -> Result<Self> {
        let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} {prefix}{msg}")?;
        let bar =
            ProgressBar::new(total.max(done) as u64).with_style(style).with_position(done as u64);
        let bar = bar.with_prefix(unit).with_finish(ProgressFinish::AndClear);
        Ok(Self { bar, unit, resumed_at: done as u64, last_line: Instant::now() })
    }

    pub fn finish_one(&mut self) {
        self.bar.inc(1);
    }

    pub fn show(&mut self, tokens_computed: u64) {
        let rate = tokens_computed as f64 / self.bar.elapsed().as_secs_f64();
        // A server does not say what it computed.
        let speed =
            if tokens_computed == 0 { String::new() } else { format!(", {rate:.0} tokens/s") };
        let left = self.time_left().map(|left| format!(", {:#} left", HumanDuration(left)));
        let left = left.unwrap_or_default();
        if self.bar.is_hidden() && self.last_line.elapsed() >= LINE_INTERVAL {
            let (done, total) = (self.bar.position(), self.bar.length().unwrap_or(0));
            notice(format!("{done}/{total} {}{speed}{left}", self.unit));
            self.last_line = Instant::now();
        }
        self.bar.set_message(speed + &left);
    }

    /// At this launch's mean pace. Episodes end in bursts, which would throw a moving average about.
    fn time_left(&self) -> Option<Duration> {
        let (done, total) = (self.bar.position(), self.bar.length()?);
        let share = total.saturating_sub(done) as f64 / (done - self.resumed_at) as f64;
        Duration::try_from_secs_f64(self.bar.elapsed().as_secs_f64() * share).ok()
    }
}
