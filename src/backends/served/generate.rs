//! Asks a server for free answers.
//!
//! Stop strings are not sent. A server removes the one that it met without saying which, and would
//! also meet them inside a model's thinking, so the reply is cut here.

use corvid_tasks::{Context, Failure, Finish, Generation, Sampling};
use serde_json::{Value, json};

use super::trace::{Parted, Trace};
use super::{Outcome, Server};

/// A server's reply, with what was read from it.
pub struct Completion {
    pub reply: Value,
    pub parted: Parted,
    pub finish: Finish,
}

pub fn generation_fields(max_tokens: usize, sampling: Option<Sampling>) -> Value {
    // A server fills in what is left out, often from the model's own taste for penalties.
    let mut fields = json!({
        "max_tokens": max_tokens,
        "temperature": 0, "top_p": 1, "frequency_penalty": 0, "presence_penalty": 0,
        "repetition_penalty": 1, "repeat_penalty": 1,
    });
    if let Some(Sampling { temperature, seed }) = sampling {
        fields["temperature"] = temperature.into();
        // Some servers take only 31 bits.
        fields["seed"] = (seed % (1 << 31)).into();
        (fields["top_k"], fields["min_p"]) = ((-1).into(), 0.into());
    }
    fields
}

impl Server {
    pub(super) fn generate(
        &self,
        context: &Context,
        max_tokens: usize,
        sampling: Option<Sampling>,
    ) -> Outcome<Generation> {
        let fields = generation_fields(max_tokens.saturating_add(self.reasoning_tokens), sampling);
        let completion = self.completion(context, fields)?;
        Ok(completion.and_then(|own| self.generation(own.parted, own.finish)))
    }

    pub(super) fn completion(&self, context: &Context, fields: Value) -> Outcome<Completion> {
        let reply = match context {
            Context::Text(_) => self.complete(context, &fields)?,
            Context::Chat(_) => self.chat(context, fields)?,
        };
        let reply = match reply {
            Ok(reply) => reply,
            Err(error) => return self.failure(context, error).map(Err),
        };
        let finish = match finish(&reply) {
            Ok(finish) => finish,
            Err(failure) => return Ok(Err(failure)),
        };
        let parted = match context {
            Context::Text(_) => {
                let answer = reply["choices"][0]["text"].as_str().map(String::from);
                Ok(Parted { trace: Trace::Unmarked, thoughts: String::new(), answer })
            }
            Context::Chat(_) => self.part(&reply, finish == Finish::Length)?,
        };
        match parted {
            Ok(parted) => Ok(Ok(Completion { reply, parted, finish })),
            Err(error) => self.failure(context, error).map(Err),
        }
    }

    /// A model that has had no room to think, or whose answer was lost, has not answered wrongly.
    pub(super) fn generation(&self, parted: Parted, finish: Finish) -> Result<Generation, Failure> {
        let is_cut_off = finish == Finish::Length;
        let text = match parted.answer {
            Some(answer) => answer,
            None if is_cut_off && self.reasoning_tokens > 0 => {
                let fix = "raise --reasoning-tokens, in a new folder";
                self.monitor().warn(format!("some replies were cut off before an answer; {fix}"));
                String::new()
            }
            None if is_cut_off => return Err(Failure::Other(NO_ROOM_TO_THINK.into())),
            None if parted.trace.has_thoughts() => return Err(Failure::Other(ALL_TRACE.into())),
            None => return Err(server_fault("the server's reply holds no text")),
        };
        Ok(Generation { text, finish })
    }
}

const NO_ROOM_TO_THINK: &str = "the model spent its token limit on thinking, which the server \
    does not switch off; pass --thinking on --reasoning-tokens 4000, in a new folder";

const ALL_TRACE: &str = "the reply is a reasoning trace with no answer; check that the server's \
    reasoning parser suits the model, and if thinking is off, pass --thinking on";

pub fn finish(reply: &Value) -> Result<Finish, Failure> {
    match reply["choices"][0]["finish_reason"].as_str() {
        Some("length" | "model_length" | "max_tokens") => Ok(Finish::Length),
        Some(reason @ ("content_filter" | "abort" | "error" | "insufficient_system_resource")) => {
            Err(server_fault(&format!("the server ended its reply with '{reason}'")))
        }
        _ => Ok(Finish::Eos),
    }
}

fn server_fault(what: &str) -> Failure {
    Failure::Other(format!("{what}; see the server's log, and run the same command again"))
}
