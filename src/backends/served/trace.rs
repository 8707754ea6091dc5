//! Parts a chat reply's answer from the reasoning trace that may come with it.
//!
//! A server with a reasoning parser moves the trace to a field of its own. One without leaves it in
//! the text, which lacks the opening mark where the chat template has written that already.

use corvid_models::TraceMarks;
use serde_json::Value;

/// Lists the marks that open a trace, each with one that ends it.
fn marks() -> impl Iterator<Item = (&'static str, &'static str)> {
    // A server that drops special tokens leaves the second of the first.
    let endings = [TraceMarks::FINAL_CHANNEL, "assistantfinal"];
    let channels = endings.map(|ending| (TraceMarks::CHANNELS.opening, ending));
    TraceMarks::TAGS.map(|own| (own.opening, own.closing)).into_iter().chain(channels)
}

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
    /// The trace's text, as far as the server shows it.
    pub thoughts: String,
    /// This is `None` if the reply ends before an answer begins.
    pub answer: Option<String>,
}

impl Parted {
    pub fn from_reply(reply: &Value) -> Self {
        let message = &reply["choices"][0]["message"];
        let (text, thinking_part) = match &message["content"] {
            // Mistral's API gives a list of parts.
            Value::Array(parts) => {
                let thinking = parts.iter().find(|part| part["type"] == "thinking");
                (
                    Some(text_of(&message["content"])),
                    thinking.map(|part| text_of(&part["thinking"])),
                )
            }
            content => (content.as_str().map(String::from), None),
        };
        let fields = ["reasoning_content", "reasoning"].map(|name| message[name].as_str());
        // Some servers fill both with the same text.
        let fields = fields.into_iter().flatten().max_by_key(|text| text.len()).unwrap_or_default();
        let has_thinking_part = thinking_part.is_some();
        // OpenAI only counts the tokens of a trace.
        let hidden = reply["usage"]["completion_tokens_details"]["reasoning_tokens"].as_u64();

        let unparted = Self { trace: Trace::Unmarked, thoughts: String::new(), answer: None };
        let Self { mut trace, thoughts, mut answer } =
            text.as_deref().map_or(unparted, Self::from_text);
        // vLLM leaves the line breaks that followed a trace, even an empty one, before the answer.
        if has_thinking_part || !fields.is_empty() {
            answer = answer.map(|answer| answer.trim_start().into());
        }
        if has_thinking_part || !fields.trim().is_empty() || hidden > Some(0) {
            trace = Trace::Present;
            answer.take_if(|answer| answer.is_empty());
        }
        Self { trace, thoughts: thinking_part.unwrap_or_default() + fields + &thoughts, answer }
    }

    fn from_text(text: &str) -> Self {
        for (open, close) in marks() {
            let opened = text.trim_start().strip_prefix(open);
            let inside = opened.unwrap_or(text);
            let parts = inside.split_once(close);
            let (trace, answer) = match parts {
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
            let thoughts = parts.map_or(inside, |(thoughts, _)| thoughts);
            let thoughts = thoughts.trim_end_matches("<|end|><|start|>assistant").into();
            return Self {
                trace,
                thoughts,
                answer: answer.map(|answer| answer.trim_start().into()),
            };
        }
        Self { trace: Trace::Unmarked, thoughts: String::new(), answer: Some(text.into()) }
    }
}

/// Joins the text in a list of parts.
fn text_of(parts: &Value) -> String {
    let texts = parts.as_array().into_iter().flatten().filter(|part| part["type"] == "text");
    texts.filter_map(|part| part["text"].as_str()).collect()
}
