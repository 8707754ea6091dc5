//! Parts a chat reply's answer from the reasoning trace that may come with it.
//!
//! A server with a reasoning parser moves the trace to a field of its own. One without leaves it in
//! the text, which lacks the opening mark where the chat template has written that already.

use serde_json::Value;

/// The marks that open a trace, and that end it.
const MARKS: [(&str, &str); 9] = [
    ("<think>", "</think>"),
    ("[THINK]", "[/THINK]"),
    ("<seed:think>", "</seed:think>"),
    ("<mm:think>", "</mm:think>"),
    ("◁think▷", "◁/think▷"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
    ("<|channel>thought", "<channel|>"),
    ("<|channel|>analysis<|message|>", "<|channel|>final<|message|>"),
    // A server that drops special tokens leaves this of the last mark.
    ("<|channel|>analysis<|message|>", "assistantfinal"),
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Trace {
    /// The reply shows no sign of one.
    Unmarked,
    Empty,
    /// The reply has the trace's closing mark alone.
    OpenedByTemplate,
    Present,
}

impl Trace {
    pub fn has_thoughts(self) -> bool {
        matches!(self, Self::OpenedByTemplate | Self::Present)
    }
}

#[derive(Debug, PartialEq)]
pub struct Parted {
    pub trace: Trace,
    /// This is `None` if the reply ends before an answer begins.
    pub answer: Option<String>,
}

impl Parted {
    pub fn from_reply(reply: &Value) -> Self {
        let message = &reply["choices"][0]["message"];
        let (text, has_thinking_part) = match &message["content"] {
            // Mistral's API gives a list of parts.
            Value::Array(parts) => {
                let texts = parts.iter().filter(|part| part["type"] == "text");
                let text = String::from_iter(texts.filter_map(|part| part["text"].as_str()));
                (Some(text), parts.iter().any(|part| part["type"] == "thinking"))
            }
            content => (content.as_str().map(String::from), false),
        };
        let fields = ["reasoning_content", "reasoning"].map(|name| message[name].as_str());
        let fields = String::from_iter(fields.into_iter().flatten());
        // OpenAI only counts the tokens of a trace.
        let hidden = reply["usage"]["completion_tokens_details"]["reasoning_tokens"].as_u64();

        let unparted = Self { trace: Trace::Unmarked, answer: None };
        let Self { mut trace, mut answer } = text.as_deref().map_or(unparted, Self::from_text);
        // vLLM leaves the line breaks that followed a trace, even an empty one, before the answer.
        if has_thinking_part || !fields.is_empty() {
            answer = answer.map(|answer| answer.trim_start().into());
        }
        if has_thinking_part || !fields.trim().is_empty() || hidden > Some(0) {
            trace = Trace::Present;
            answer.take_if(|answer| answer.is_empty());
        }
        Self { trace, answer }
    }

    fn from_text(text: &str) -> Self {
        for (open, close) in MARKS {
            let opened = text.trim_start().strip_prefix(open);
            let (trace, answer) = match opened.unwrap_or(text).split_once(close) {
                None if opened.is_some() => (Trace::Present, None),
                None => continue,
                // Both marks lie inside the answer, which only quotes them.
                Some((before, _)) if opened.is_none() && before.contains(open) => continue,
                Some((thought, answer)) if thought.trim().is_empty() => {
                    (Trace::Empty, Some(answer))
                }
                Some((_, answer)) if opened.is_some() => (Trace::Present, Some(answer)),
                Some((_, answer)) => (Trace::OpenedByTemplate, Some(answer)),
            };
            return Self { trace, answer: answer.map(|answer| answer.trim_start().into()) };
        }
        Self { trace: Trace::Unmarked, answer: Some(text.into()) }
    }
}
