//! Shows a job's events on standard error. Progress is a bar on a terminal, and otherwise an
//! occasional line.

use std::fmt::Display;
use std::io::Write;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use corvid_diagnostics::{Event, Level, Monitor, Progress, Unit};
use indicatif::{HumanBytes, HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};

use crate::text::printable;

const LINE_INTERVAL: Duration = Duration::from_secs(10);

/// A download of this size takes long enough that a log should say why nothing happens.
const LARGE_DOWNLOAD: u64 = 10 << 20;

pub fn monitor() -> Monitor {
    let current = Mutex::new(None::<Stage>);
    Monitor::new(move |event| {
        let mut current = current.lock().unwrap_or_else(PoisonError::into_inner);
        match (event, &*current) {
            (Event::Notice { level, text }, Some(stage)) => {
                stage.bar.suspend(|| print_notice(*level, text));
            }
            (Event::Notice { level, text }, None) => print_notice(*level, text),
            (Event::Progress(progress), _) => {
                current.get_or_insert_with(|| Stage::begin(progress)).show(progress);
            }
            (Event::StageEnded, _) => *current = None,
        }
    })
}

/// Writes a line to standard error. A closed one is no reason to stop a run.
pub fn print_line(line: impl Display) {
    let _ = writeln!(std::io::stderr(), "{}", printable(&line.to_string()));
}

fn print_notice(level: Level, text: &str) {
    match level {
        Level::Info => print_line(text),
        Level::Note => print_line(format_args!("note: {text}")),
        Level::Warning => print_line(format_args!("warning: {text}")),
    }
}

struct Stage {
    bar: ProgressBar,
    /// What an earlier call had done, which says nothing about this one's pace.
    done_before: u64,
    last_line: Instant,
}

impl Stage {
    fn begin(&Progress { ref stage, unit, done, total, .. }: &Progress) -> Self {
        let style = ProgressStyle::with_template("{prefix} {wide_bar} {msg}");
        let bar = ProgressBar::new(total)
            .with_style(style.expect("the template is valid"))
            .with_prefix(printable(stage))
            .with_finish(ProgressFinish::AndClear);
        if bar.is_hidden() && unit == Unit::Bytes && total >= LARGE_DOWNLOAD {
            print_line(format_args!("{stage} ({})", HumanBytes(total)));
        }
        Self { bar, done_before: done, last_line: Instant::now() }
    }

    fn show(&mut self, progress: &Progress) {
        let &Progress { unit, done, total, tokens_computed, .. } = progress;
        let mut message = match unit {
            Unit::Bytes => format!("{}/{}", HumanBytes(done), HumanBytes(total)),
            _ => format!("{done}/{total} {}", unit.name()),
        };
        let seconds = self.bar.elapsed().as_secs_f64();
        if tokens_computed > 0 {
            message += &format!(", {:.0} tokens/s", tokens_computed as f64 / seconds);
        }
        // Episodes end in bursts, so the mean pace is steadier than a moving average.
        let share_left =
            total.saturating_sub(done) as f64 / done.saturating_sub(self.done_before) as f64;
        if let Ok(left) = Duration::try_from_secs_f64(seconds * share_left) {
            message += &format!(", {:#} left", HumanDuration(left));
        }
        if self.bar.is_hidden() && self.last_line.elapsed() >= LINE_INTERVAL {
            print_line(&message);
            self.last_line = Instant::now();
        }
        self.bar.set_position(done);
        self.bar.set_message(message);
    }
}
