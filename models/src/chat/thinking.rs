//! Keeping a reasoning model's trace out of its answer.

/// A reasoning model's trace, which is never part of its answer.
pub struct Thinking;

impl Thinking {
    const OPEN: &str = "<think>";
    const CLOSE: &str = "</think>";

    /// Returns what follows a trace that opens the reply, or `None` while the trace is still open.
    pub fn strip(reply: &str) -> Option<&str> {
        match reply.trim_start().strip_prefix(Self::OPEN) {
            Some(trace) => Some(trace.split_once(Self::CLOSE)?.1.trim_start()),
            None => Some(reply),
        }
    }
}
