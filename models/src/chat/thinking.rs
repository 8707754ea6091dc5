//! How a model writes a reasoning trace: its marks, and the prompts that open and close one.

use anyhow::{Result, ensure};

use super::Prompt;

/// The marks around a trace.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct TraceMarks {
    pub opening: &'static str,
    pub closing: &'static str,
    /// What usually parts the closing mark from the answer.
    before_answer: &'static str,
}

impl TraceMarks {
    pub const THINK: Self = Self::tags("<think>", "</think>", "\n\n");

    /// gpt-oss thinks in a message on its analysis channel, and answers in another.
    pub const CHANNELS: Self = Self {
        opening: "<|channel|>analysis<|message|>",
        closing: "<|end|>",
        before_answer: "<|start|>assistant<|channel|>final<|message|>",
    };
    pub const FINAL_CHANNEL: &str = "<|channel|>final<|message|>";

    /// The marks that stand inside a reply.
    pub const TAGS: [Self; 8] = [
        Self::THINK,
        Self::tags("<thought>", "</thought>", "\n\n"),
        Self::tags("[THINK]", "[/THINK]", ""),
        Self::tags("<seed:think>", "</seed:think>", ""),
        Self::tags("<mm:think>", "</mm:think>", ""),
        Self::tags("◁think▷", "◁/think▷", ""),
        Self::tags("<|START_THINKING|>", "<|END_THINKING|>", ""),
        Self::tags("<|channel>thought", "<channel|>", ""),
    ];

    const fn tags(opening: &'static str, closing: &'static str, gap: &'static str) -> Self {
        Self { opening, closing, before_answer: gap }
    }

    /// Returns what follows a trace that opens the reply, or `None` while the trace is still open.
    pub fn strip(self, reply: &str) -> Option<&str> {
        match reply.trim_start().strip_prefix(self.opening) {
            Some(trace) => Some(trace.split_once(self.closing)?.1.trim_start()),
            None => Some(reply),
        }
    }

    /// A template that has marks of its own may name `<think>` too, so that comes last.
    pub(super) fn named_in(template: &str) -> Option<Self> {
        let is_named =
            |own: &Self| template.contains(own.opening) || template.contains(own.closing);
        let channels = template.contains(Self::CHANNELS.opening).then_some(Self::CHANNELS);
        channels.or_else(|| Self::TAGS.into_iter().rfind(is_named))
    }
}

/// A template's marks, with the spacing that it puts around them.
#[derive(Debug, Clone)]
pub struct TraceFormat {
    pub marks: TraceMarks,
    before_opening: String,
    before_answer: String,
}

impl TraceFormat {
    /// The spacing is that of the empty trace which ends `unthinking`, where it has one.
    pub(super) fn new(marks: TraceMarks, unthinking: &Prompt) -> Self {
        let text = format!("{}{}", unthinking.text, unthinking.reply_opening);
        let spaces_after = |text: &str| text[text.trim_end().len()..].to_owned();
        let closed = text.trim_end().strip_suffix(marks.closing);
        let before_trace = closed.and_then(|text| text.trim_end().strip_suffix(marks.opening));
        Self {
            marks,
            before_opening: before_trace.map(spaces_after).unwrap_or_default(),
            before_answer: closed.map_or(marks.before_answer.into(), |_| spaces_after(&text)),
        }
    }

    /// Ends a prompt inside a trace, so that the model cannot pass over thinking.
    pub(super) fn open(&self, mut text: String) -> Result<String> {
        ensure!(
            !text.trim_end().ends_with(self.marks.closing),
            "the chat template closes the trace although thinking is on; remove what asks for that, such as /no_think, or pass another --chat-template"
        );
        if !text.trim_end().ends_with(self.marks.opening) {
            if !text.ends_with(&self.before_opening) {
                text += &self.before_opening;
            }
            text += self.marks.opening;
        }
        Ok(text)
    }

    /// Returns the prompt for an answer. `ids` are those of the open prompt and of its trace, and
    /// `rest` is any of the trace's text that they lack.
    pub fn close(&self, ids: Vec<u32>, rest: &str, is_cut_off: bool) -> Prompt {
        let is_on_own_line = is_cut_off && self.before_answer.starts_with('\n');
        let gap = self.before_answer.trim_end_matches(' ');
        let line_break = if is_on_own_line { "\n" } else { "" };
        Prompt {
            text: format!("{rest}{line_break}{}{gap}", self.marks.closing),
            reply_opening: self.before_answer[gap.len()..].into(),
            gets_bos: false,
            earlier_ids: ids,
        }
    }
}
