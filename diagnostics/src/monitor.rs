//! The link from a running job to its caller: events go out, and cancellation comes in.

use std::collections::HashSet;
use std::fmt::{self, Display};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::{Cancelled, Event, Level, Progress, Unit};

/// A listener may be slow, or behind a pipe, so progress is sent no more often than this.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(50);

/// Clones share one listener and one cancellation flag. The default monitor drops every event.
#[derive(Clone)]
pub struct Monitor {
    listener: Arc<dyn Fn(&Event) + Send + Sync>,
    cancelled: Arc<AtomicBool>,
    /// The notes and warnings that have been sent, since each is sent only once.
    sent: Arc<Mutex<HashSet<String>>>,
    notices: Arc<Mutex<Vec<String>>>,
}

impl Monitor {
    /// The listener may be called from any of the job's threads.
    pub fn new(listener: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        let (cancelled, sent, notices) = Default::default();
        Self { listener: Arc::new(listener), cancelled, sent, notices }
    }

    /// Returns a monitor for one part of a job, whose [`Self::notices`] are that part's alone.
    #[must_use]
    pub fn for_part(&self) -> Self {
        Self { notices: Arc::default(), ..self.clone() }
    }

    /// Lists the notes and warnings so far, for a record to keep.
    pub fn notices(&self) -> Vec<String> {
        self.notices.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The job stops soon after anyone sets the flag.
    #[must_use]
    pub fn cancelled_by(self, cancelled: Arc<AtomicBool>) -> Self {
        Self { cancelled, ..self }
    }

    /// Fails once the job has been cancelled. Every long loop calls this, or advances a [`Meter`].
    pub fn check(&self) -> Result<(), Cancelled> {
        if self.cancelled.load(Ordering::Relaxed) { Err(Cancelled) } else { Ok(()) }
    }

    pub fn info(&self, text: impl Display) {
        self.send(&Event::Notice { level: Level::Info, text: text.to_string() });
    }

    pub fn note(&self, text: impl Display) {
        self.send(&Event::Notice { level: Level::Note, text: text.to_string() });
    }

    pub fn warn(&self, text: impl Display) {
        self.send(&Event::Notice { level: Level::Warning, text: text.to_string() });
    }

    pub fn send(&self, event: &Event) {
        if let Event::Notice { level: Level::Note | Level::Warning, text } = event {
            let mut notices = self.notices.lock().unwrap_or_else(PoisonError::into_inner);
            if !notices.contains(text) {
                notices.push(text.clone());
            }
            if !self.sent.lock().unwrap_or_else(PoisonError::into_inner).insert(text.clone()) {
                return;
            }
        }
        (self.listener)(event);
    }

    /// Begins a stage, of which an earlier call may have `done` a part. It ends with the meter.
    pub fn stage(&self, stage: impl Display, unit: Unit, done: u64, total: u64) -> Meter {
        let (stage, total) = (stage.to_string(), total.max(done));
        let progress = Progress { stage, unit, done, total, tokens_computed: 0 };
        self.send(&Event::Progress(progress.clone()));
        Meter { monitor: self.clone(), progress, last_sent: Instant::now() }
    }
}

impl Default for Monitor {
    fn default() -> Self {
        Self::new(|_| {})
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Monitor").finish_non_exhaustive()
    }
}

/// Reports the progress of one stage.
pub struct Meter {
    monitor: Monitor,
    progress: Progress,
    last_sent: Instant,
}

impl Meter {
    /// Counts `more` units as done, and fails if the job has been cancelled.
    pub fn advance(&mut self, more: u64) -> Result<(), Cancelled> {
        self.progress.done += more;
        if self.last_sent.elapsed() >= PROGRESS_INTERVAL {
            self.monitor.send(&Event::Progress(self.progress.clone()));
            self.last_sent = Instant::now();
        }
        self.monitor.check()
    }

    pub fn set_tokens_computed(&mut self, tokens: u64) {
        self.progress.tokens_computed = tokens;
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.monitor.send(&Event::Progress(self.progress.clone()));
        self.monitor.send(&Event::StageEnded);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    fn recording() -> (Monitor, mpsc::Receiver<Event>) {
        let (sender, events) = mpsc::channel();
        (Monitor::new(move |event| sender.send(event.clone()).unwrap()), events)
    }

    #[test]
    fn a_note_is_sent_once_and_plain_information_every_time() {
        let (monitor, events) = recording();
        for monitor in [monitor.clone(), monitor] {
            monitor.note("a");
            monitor.info("b");
        }
        let notice = |level, text: &str| Event::Notice { level, text: text.into() };
        let expected = [(Level::Note, "a"), (Level::Info, "b"), (Level::Info, "b")];
        assert_eq!(Vec::from_iter(events), expected.map(|(level, text)| notice(level, text)));
    }

    #[test]
    fn each_part_keeps_a_note_that_the_listener_hears_once() {
        let (monitor, events) = recording();
        let parts = [monitor.for_part(), monitor.for_part()];
        parts[0].warn("own");
        parts.iter().for_each(|part| part.note("shared"));
        assert_eq!(parts.map(|part| part.notices()), [vec!["own", "shared"], vec!["shared"]]);
        assert_eq!((monitor.notices().len(), events.try_iter().count()), (0, 2));
    }

    #[test]
    fn a_cancelled_stage_stops_and_still_reports_where_it_ended() {
        let ((monitor, events), flag) = (recording(), Arc::<AtomicBool>::default());
        let mut meter = monitor.cancelled_by(flag.clone()).stage("asking", Unit::Episodes, 2, 9);
        assert!(meter.advance(3).is_ok());
        flag.store(true, Ordering::Relaxed);
        assert!(meter.advance(1).is_err());
        drop(meter);
        let events = Vec::from_iter(events);
        let [Event::Progress(first), .., Event::Progress(last), Event::StageEnded] = &events[..]
        else {
            panic!("{events:?}")
        };
        assert_eq!((first.done, last.done, last.total), (2, 6, 9));
    }
}
