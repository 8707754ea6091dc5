//! What reading a model's files turns up: notices for the user, and marks for the fingerprint.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::{Arc, Mutex, PoisonError};

use corvid_diagnostics::{Monitor, abridged};

/// Clones share one set of marks.
#[derive(Debug, Clone, Default)]
pub struct Findings {
    monitor: Monitor,
    marks: Arc<Mutex<BTreeSet<String>>>,
}

impl Findings {
    pub fn new(monitor: &Monitor) -> Self {
        Self { monitor: monitor.clone(), marks: Arc::default() }
    }

    pub fn monitor(&self) -> &Monitor {
        &self.monitor
    }

    pub fn note(&self, text: impl Display) {
        self.monitor.note(text);
    }

    pub fn warn(&self, text: impl Display) {
        self.monitor.warn(text);
    }

    /// Adds to the fingerprint something that changes answers, and that release 0.1.0 passed over
    /// or read otherwise. Other models keep their fingerprints, so their folders still resume.
    /// Manifests store the hash, so a mark's text must not change.
    pub fn mark(&self, text: impl Into<String>) {
        self.marks.lock().unwrap_or_else(PoisonError::into_inner).insert(text.into());
    }

    pub fn marks(&self) -> BTreeSet<String> {
        self.marks.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

/// Quotes the first few names and counts the rest. Returns `None` if there are none.
pub fn listed(names: impl IntoIterator<Item = impl Display>) -> Option<String> {
    const SHOWN: usize = 4;
    let mut names = names.into_iter();
    let shown = Vec::from_iter(names.by_ref().take(SHOWN).map(|name| format!("'{name}'")));
    let more = match names.count() {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    (!shown.is_empty()).then(|| abridged(&shown.join(", ")) + &more)
}
