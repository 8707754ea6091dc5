//! Keeping a reasoning model's trace out of prompts and answers.

/// A reasoning model's trace, which is never part of its answer.
pub struct Thinking;

impl Thinking {
    const OPEN: &str = "<think>";
    const CLOSE: &str = "</think>";

    pub(super) fn is_known_to(template: &str) -> bool {
        [Self::OPEN, Self::CLOSE, "enable_thinking"].iter().any(|tag| template.contains(tag))
    }

    /// Returns what follows a trace that opens the reply, or `None` while the trace is still open.
    pub fn strip(reply: &str) -> Option<&str> {
        match reply.trim_start().strip_prefix(Self::OPEN) {
            Some(trace) => Some(trace.split_once(Self::CLOSE)?.1.trim_start()),
            None => Some(reply),
        }
    }

    /// Ends the prompt with an empty trace where the template has no switch for that: where it
    /// opens one itself, or only knows how one closes, so that the model would open it.
    pub(super) fn switch_off(prompt: &mut String, template: &str) {
        let opened = prompt.trim_end().ends_with(Self::OPEN);
        if opened || (template.contains(Self::CLOSE) && !template.contains(Self::OPEN)) {
            prompt.truncate(prompt.rfind(Self::OPEN).filter(|_| opened).unwrap_or(prompt.len()));
            *prompt += &format!("{}\n\n{}\n\n", Self::OPEN, Self::CLOSE);
        }
    }
}
