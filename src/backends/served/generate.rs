//! Asks a server for free answers.
//!
//! Stop strings are not sent. A server removes the one that it met without saying which, and would
//! also meet them inside a model's thinking, so the reply is cut here.

use corvid_models::Thinking;
use corvid_tasks::{Context, Failure, Finish, Generation, Sampling};
use serde_json::{Value, json};

use super::{Outcome, Server};

impl Server {
    pub(super) fn generate(
        &self,
        context: &Context,
        max_tokens: usize,
        sampling: Option<Sampling>,
    ) -> Outcome<Generation> {
        // A server fills in what is left out, often from the model's own taste for penalties.
        let mut fields = json!({
            "max_tokens": max_tokens.saturating_add(self.reasoning_tokens),
            "temperature": 0, "top_p": 1, "frequency_penalty": 0, "presence_penalty": 0,
            "repetition_penalty": 1, "repeat_penalty": 1,
        });
        if let Some(Sampling { temperature, seed }) = sampling {
            fields["temperature"] = temperature.into();
            // Some servers take only 31 bits.
            fields["seed"] = (seed % (1 << 31)).into();
            (fields["top_k"], fields["min_p"]) = ((-1).into(), 0.into());
        }
        match self.complete(context, &fields)? {
            Ok(reply) => Ok(generation(context, &reply["choices"][0])),
            Err(error) => self.failure(context, error).map(Err),
        }
    }
}

fn generation(context: &Context, choice: &Value) -> Result<Generation, Failure> {
    let failure = |what: &str| {
        Failure::Other(format!("{what}; see the server's log, and run the same command again"))
    };
    let finish = match choice["finish_reason"].as_str() {
        Some("length") => Finish::Length,
        Some(reason @ ("content_filter" | "abort" | "error")) => {
            return Err(failure(&format!("the server ended its reply with '{reason}'")));
        }
        _ => Finish::Eos,
    };
    let text = match context {
        Context::Text(_) => choice["text"].as_str(),
        // A model that was cut off while it thought has said nothing yet.
        Context::Chat(_) => match choice["message"]["content"].as_str() {
            Some(content) => Some(Thinking::strip(content).unwrap_or_default()),
            None => (finish == Finish::Length).then_some(""),
        },
    };
    Ok(Generation {
        text: text.ok_or_else(|| failure("the server's reply holds no text"))?.into(),
        finish,
    })
}
