//! Switches a served model's thinking off or on, and finds out whether it thought.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use corvid_tasks::{Context, Message};
use serde_json::{Value, json};

use super::http::RequestError;
use super::prefill::PrefillWay;
use super::trace::{Parted, Trace};
use super::{Exchange, Server, lock};

/// vLLM, SGLang and llama.cpp pass this field's variables to the chat template.
pub const TEMPLATE_SWITCH: &str = "chat_template_kwargs";

/// Ollama and OpenAI read this field. Many others refuse it, so it is sent only to a model that has
/// thought in spite of the first.
const EFFORT_SWITCH: &str = "reasoning_effort";

pub const PROBE: &str = "What is 2 plus 3? Reply with the number alone.";
const PROBE_TOKENS: usize = 1024;

/// What the replies have shown so far.
#[derive(Default)]
pub struct ThinkingState {
    sent_template_switch: AtomicBool,
    takes_effort_switch: AtomicBool,
    pub replies_with_trace: AtomicU64,
    template_opens_trace: Mutex<Option<bool>>,
    /// Once it is probed, this says how the server takes a closed trace, if it does.
    pub prefill_way: Mutex<Option<Option<PrefillWay>>>,
}

pub fn template_switch(is_on: bool) -> Value {
    // Qwen and GLM read the first variable, and DeepSeek and Kimi the second.
    json!({"enable_thinking": is_on, "thinking": is_on})
}

impl Server {
    /// Adds every switch that the server is known to take, or has not yet refused.
    pub(super) fn switch_thinking_off(&self, fields: &mut Value) {
        fields[TEMPLATE_SWITCH] = template_switch(false);
        self.thinking_state.sent_template_switch.store(true, Relaxed);
        if self.thinking_state.takes_effort_switch.load(Relaxed) {
            fields[EFFORT_SWITCH] = "none".into();
        }
    }

    /// Lists the switches that were sent and not refused.
    pub(super) fn thinking_switches(&self) -> Vec<String> {
        let switches = [
            (TEMPLATE_SWITCH, &self.thinking_state.sent_template_switch),
            (EFFORT_SWITCH, &self.thinking_state.takes_effort_switch),
        ];
        let taken =
            switches.iter().filter(|(name, sent)| sent.load(Relaxed) && !self.refuses(name));
        taken.map(|&(name, _)| name.into()).collect()
    }

    fn may_think(&self) -> bool {
        self.thinking.is_some() || self.reasoning_tokens > 0
    }

    /// `--reasoning-tokens` by itself leaves the choice to the server.
    fn switch_thinking(&self, fields: &mut Value) {
        if self.thinking.is_some() {
            fields[TEMPLATE_SWITCH] = template_switch(true);
        } else if !self.may_think() {
            self.switch_thinking_off(fields);
        }
    }

    /// Asks for a chat's next turn, and again if the model thought although it may not.
    pub(super) fn chat(&self, context: &Context, mut fields: Value) -> Exchange<Value> {
        self.switch_thinking(&mut fields);
        if self.may_think() {
            return self.complete(context, &fields);
        }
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
                self.thinking_state.takes_effort_switch.fetch_or(second.is_ok(), Relaxed);
                Ok(second)
            }
        }
    }

    /// Parts a reply. One that is cut off may have no mark, and yet be all trace.
    pub(super) fn part(&self, reply: &Value, is_cut_off: bool) -> Exchange<Parted> {
        let mut parted = Parted::from_reply(reply);
        // With thinking off, a closing mark may be a slip that says nothing of other replies.
        if parted.trace == Trace::OpenedByTemplate && self.may_think() {
            *lock(&self.thinking_state.template_opens_trace) = Some(true);
        } else if is_cut_off && parted.trace == Trace::Unmarked {
            match self.template_opens_trace()? {
                Ok(true) => {
                    let thoughts = parted.answer.unwrap_or_default();
                    parted = Parted { trace: Trace::OpenedByTemplate, thoughts, answer: None }
                }
                Ok(false) => {}
                Err(error) => return Ok(Err(error)),
            }
        }
        if parted.trace.has_thoughts() {
            self.thinking_state.replies_with_trace.fetch_add(1, Relaxed);
            if self.thinking.is_none() {
                self.monitor().note("the served model thinks before it answers, which a local one does only with --thinking on");
            }
        }
        Ok(Ok(parted))
    }

    /// Asks an easy question once, with room to reach the end of a trace.
    fn template_opens_trace(&self) -> Exchange<bool> {
        let mut known = lock(&self.thinking_state.template_opens_trace);
        if known.is_none() {
            let mut fields = json!({"max_tokens": PROBE_TOKENS, "temperature": 0});
            self.switch_thinking(&mut fields);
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
