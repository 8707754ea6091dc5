//! Puts a closed trace at the start of the assistant's turn, for a server to go on from.
//!
//! No standard says how, and many a chat template drops a trace without a word. So a probe finds
//! the way in which this server really takes one, if there is any.

use corvid_models::TraceMarks;
use corvid_tasks::{Context, Failure, Message, Trace};
use serde_json::{Value, json};

use super::http::RequestError;
use super::thinking::{PROBE, TEMPLATE_SWITCH, template_switch};
use super::trace::Parted;
use super::{Exchange, Outcome, Server, lock};

/// The prompt must grow by a token for each word that the long trace adds.
const PROBE_TRACE: &str = "Two and three make five. ";
const PROBE_REPEATS: usize = 8;
const PROBE_TOKENS: usize = 256;

#[derive(Clone, Copy)]
pub struct PrefillWay {
    /// The trace goes between marks in the message's text, and not in a field of its own.
    is_inline: bool,
    /// With thinking on, vLLM's parser takes whatever follows for more of the trace.
    keeps_thinking_on: bool,
}

impl PrefillWay {
    const ALL: [Self; 4] = [
        Self { is_inline: false, keeps_thinking_on: true },
        Self { is_inline: true, keeps_thinking_on: true },
        Self { is_inline: false, keeps_thinking_on: false },
        Self { is_inline: true, keeps_thinking_on: false },
    ];
}

#[derive(Clone, Copy)]
pub struct Prefill<'a> {
    way: PrefillWay,
    trace: &'a str,
}

impl Prefill<'_> {
    /// Sets the fields that make a server continue the chat after the trace and the `answer` so far.
    pub fn set(self, fields: &mut Value, context: &Context, answer: &str) {
        let (TraceMarks { opening, closing, .. }, trace) = (TraceMarks::THINK, self.trace.trim());
        let last = if self.way.is_inline {
            json!(Message::assistant(format!("{opening}\n{trace}\n{closing}\n\n{answer}")))
        } else {
            // Given an empty string, llama.cpp would go on inside the trace.
            let parts = json!([{"type": "text", "text": ""}]);
            let content = if answer.is_empty() { parts } else { answer.into() };
            json!({"role": "assistant", "content": content, "reasoning_content": trace, "reasoning": trace})
        };
        let earlier = if let Context::Chat(messages) = context { &messages[..] } else { &[] };
        fields["messages"] = earlier.iter().map(|own| json!(own)).chain([last]).collect();
        fields["continue_final_message"] = true.into();
        fields["add_generation_prompt"] = false.into();
        fields[TEMPLATE_SWITCH] = template_switch(self.way.keeps_thinking_on);
    }

    /// Returns the answer in a reply, unless the model thought anew. A server may repeat the trace.
    pub fn answer_in(self, reply: &Value) -> Option<String> {
        let Parted { trace, thoughts, answer } = Parted::from_reply(reply);
        let is_new = trace.has_thoughts() && thoughts.trim() != self.trace.trim();
        answer.filter(|_| !is_new).map(|answer| answer.trim_start().into())
    }
}

impl Server {
    /// Fails where the server cannot go on from this trace.
    pub(super) fn prefill<'a>(&self, context: &Context, trace: &'a Trace) -> Outcome<Prefill<'a>> {
        let is_hidden = trace.text.is_empty() && trace.tokens != Some(0);
        let cause = match if is_hidden { Ok(None) } else { self.prefill_way()? } {
            Ok(Some(way)) => return Ok(Ok(Prefill { way, trace: &trace.text })),
            Ok(None) if is_hidden => "hides the model's traces, and so cannot go on from one",
            Ok(None) => "cannot go on from a closed trace",
            Err(error) => return self.failure(context, error).map(Err),
        };
        let cause = format!(
            "the server {cause}, as it must to score choices, or to answer once the budget has ended a trace; run the model locally, or for free answers raise --reasoning-tokens in a new folder"
        );
        self.monitor().warn(&cause);
        Ok(Err(Failure::Other(cause)))
    }

    fn prefill_way(&self) -> Exchange<Option<PrefillWay>> {
        let mut known = lock(&self.thinking_state.prefill_way);
        if let Some(known) = *known {
            return Ok(Ok(known));
        }
        for way in PrefillWay::ALL {
            match self.takes(way)? {
                Ok(true) => return Ok(Ok(*known.insert(Some(way)))),
                Ok(false)
                | Err(RequestError::Refused { .. })
                | Err(RequestError::Exhausted { status: Some(500), .. }) => {}
                Err(error) => return Ok(Err(error)),
            }
        }
        Ok(Ok(*known.insert(None)))
    }

    /// Tells whether a trace that is sent this way reaches the model, and an answer follows it.
    fn takes(&self, way: PrefillWay) -> Exchange<bool> {
        let (question, mut lengths) = (Context::Chat(vec![Message::user(PROBE)]), Vec::new());
        for repeats in [1, 1 + PROBE_REPEATS] {
            let prefill = Prefill { way, trace: &PROBE_TRACE.repeat(repeats) };
            let mut fields = json!({"max_tokens": PROBE_TOKENS, "temperature": 0});
            prefill.set(&mut fields, &question, "");
            let reply = match self.complete(&question, &fields)? {
                Ok(reply) => reply,
                Err(error) => return Ok(Err(error)),
            };
            match prefill.answer_in(&reply).and(reply["usage"]["prompt_tokens"].as_u64()) {
                Some(length) => lengths.push(length),
                None => return Ok(Ok(false)),
            }
        }
        let added_words = PROBE_REPEATS * PROBE_TRACE.split_whitespace().count();
        Ok(Ok(lengths[1].saturating_sub(lengths[0]) >= added_words as u64))
    }
}
