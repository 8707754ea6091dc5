//! Switches a served model's thinking off, as a local model's is, and finds out whether that worked.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use corvid_tasks::{Context, Message};
use serde_json::{Value, json};

use super::http::RequestError;
use super::trace::{Parted, Trace};
use super::{Exchange, Server, lock};

/// vLLM, SGLang and llama.cpp pass this field's variables to the chat template.
pub const TEMPLATE_SWITCH: &str = "chat_template_kwargs";

/// Ollama and OpenAI read this field. Many others refuse it, so it is sent only to a model that has
/// thought in spite of the first.
const EFFORT_SWITCH: &str = "reasoning_effort";

const PROBE: &str = "What is 2 plus 3? Reply with the number alone.";
const PROBE_TOKENS: usize = 1024;

/// What the replies have shown so far.
#[derive(Default)]
pub struct ThinkingState {
    sent_template_switch: AtomicBool,
    takes_effort_switch: AtomicBool,
    pub replies_with_trace: AtomicU64,
    template_opens_trace: Mutex<Option<bool>>,
}

impl Server {
    /// Adds every switch that the server is known to take, or has not yet refused.
    pub(super) fn switch_thinking_off(&self, fields: &mut Value) {
        // Qwen and GLM read the first variable, and DeepSeek and Kimi the second.
        fields[TEMPLATE_SWITCH] = json!({"enable_thinking": false, "thinking": false});
        self.thinking.sent_template_switch.store(true, Relaxed);
        if self.thinking.takes_effort_switch.load(Relaxed) {
            fields[EFFORT_SWITCH] = "none".into();
        }
    }

    /// Lists the switches that were sent and not refused.
    pub(super) fn thinking_switches(&self) -> Vec<String> {
        let switches = [
            (TEMPLATE_SWITCH, &self.thinking.sent_template_switch),
            (EFFORT_SWITCH, &self.thinking.takes_effort_switch),
        ];
        let taken =
            switches.iter().filter(|(name, sent)| sent.load(Relaxed) && !self.refuses(name));
        taken.map(|&(name, _)| name.into()).collect()
    }

    /// Asks for a chat's next turn, without thinking unless `--reasoning-tokens` allows for it.
    pub(super) fn chat(&self, context: &Context, mut fields: Value) -> Exchange<Value> {
        if self.reasoning_tokens > 0 {
            return self.complete(context, &fields);
        }
        self.switch_thinking_off(&mut fields);
        let first = self.complete(context, &fields)?;
        let thought = first.as_ref().is_ok_and(|own| Parted::from_reply(own).trace.has_thoughts());
        if !thought || !fields[EFFORT_SWITCH].is_null() || self.refuses(EFFORT_SWITCH) {
            return Ok(first);
        }
        fields[EFFORT_SWITCH] = "none".into();
        match self.complete(context, &fields)? {
            // Not every server names the field, but the request has just passed without it.
            Err(RequestError::Refused { status: 400 | 422, .. }) => {
                lock(&self.refused).insert(EFFORT_SWITCH);
                Ok(first)
            }
            second => {
                self.thinking.takes_effort_switch.fetch_or(second.is_ok(), Relaxed);
                Ok(second)
            }
        }
    }

    /// Parts a reply. One that is cut off may have no mark, and yet be all trace.
    pub(super) fn part(&self, reply: &Value, is_cut_off: bool) -> Exchange<Parted> {
        let mut parted = Parted::from_reply(reply);
        // With thinking off, a closing mark may be a slip that says nothing of other replies.
        if parted.trace == Trace::OpenedByTemplate && self.reasoning_tokens > 0 {
            *lock(&self.thinking.template_opens_trace) = Some(true);
        } else if is_cut_off && parted.trace == Trace::Unmarked {
            match self.template_opens_trace()? {
                Ok(true) => parted = Parted { trace: Trace::OpenedByTemplate, answer: None },
                Ok(false) => {}
                Err(error) => return Ok(Err(error)),
            }
        }
        if parted.trace.has_thoughts() {
            self.thinking.replies_with_trace.fetch_add(1, Relaxed);
            self.monitor()
                .note("the served model thinks before it answers, which a local one does not");
        }
        Ok(Ok(parted))
    }

    /// Asks an easy question once, with room to reach the end of a trace.
    fn template_opens_trace(&self) -> Exchange<bool> {
        let mut known = lock(&self.thinking.template_opens_trace);
        if known.is_none() {
            let mut fields = json!({"max_tokens": PROBE_TOKENS, "temperature": 0});
            if self.reasoning_tokens == 0 {
                self.switch_thinking_off(&mut fields);
            }
            let question = Context::Chat(vec![Message::user(PROBE)]);
            *known = Some(match self.complete(&question, &fields)? {
                Ok(reply) => Parted::from_reply(&reply).trace == Trace::OpenedByTemplate,
                // No model that thinks is served with so short a context.
                Err(error) if error.is_too_long() => false,
                Err(error) => return Ok(Err(error)),
            });
        }
        Ok(Ok(*known == Some(true)))
    }
}
