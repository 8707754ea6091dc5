//! What a call reports while it runs.

use corvid_diagnostics::{self as inner, Level};

/// Something that [`Options::on_event`](crate::Options::on_event) is told.
///
/// A text may quote a file or a model, so escape it before it goes to a terminal or a page.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Event<'a> {
    /// It says what is being done, or names something that bears on the results.
    Notice(&'a str),
    /// It names something that may make the results wrong.
    Warning(&'a str),
    /// A stage has begun, advanced or ended.
    Progress(Progress<'a>),
}

/// How far one stage of a call has come.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// What is being done, such as `loading weights`.
    pub stage: &'a str,
    /// What is counted: `bytes`, `tensors`, `episodes`, `requests`, `windows` or `layers`.
    pub unit: &'static str,
    /// The count so far, with what an earlier call had saved.
    pub done: u64,
    /// The count at the end, as far as it is known.
    pub total: u64,
}

impl<'a> Event<'a> {
    pub(super) fn of(event: &'a inner::Event) -> Option<Self> {
        Some(match event {
            inner::Event::Notice { level: Level::Warning, text } => Self::Warning(text),
            inner::Event::Notice { text, .. } => Self::Notice(text),
            &inner::Event::Progress(inner::Progress { ref stage, unit, done, total, .. }) => {
                Self::Progress(Progress { stage, unit: unit.name(), done, total })
            }
            inner::Event::StageEnded => return None,
        })
    }
}
