//! Times a reply that streams. Only `bench` asks for one.

use anyhow::{Result, bail};
use corvid_diagnostics::refuse;
use corvid_tasks::Context;
use serde::Deserialize;
use serde_json::json;

use super::Server;
use super::generate::{finish, generation_fields};

/// A reply's times, in seconds on a clock that all of one server's requests share, and the server's counts.
#[derive(Deserialize)]
pub struct TimedReply {
    pub sent: f64,
    /// When each piece of text came.
    pub arrivals: Vec<f64>,
    pub ended: f64,
    usage: Option<TokenCounts>,
}

#[derive(Clone, Copy, Default, Deserialize)]
pub struct TokenCounts {
    pub prompt_tokens: u32,
    pub completion_tokens: u32,
    prompt_tokens_details: Option<PromptDetails>,
}

#[derive(Clone, Copy, Deserialize)]
struct PromptDetails {
    cached_tokens: Option<u32>,
}

impl TimedReply {
    pub fn counts(&self) -> TokenCounts {
        self.usage.unwrap_or_default()
    }

    /// A first token may have no text, and is then known to have come only by the reply's end.
    pub fn first_token(&self) -> f64 {
        self.arrivals.first().copied().unwrap_or(self.ended)
    }
}

impl TokenCounts {
    /// Returns the prompt's tokens, less any that the server says it had cached.
    pub fn prompt_tokens_computed(self) -> u32 {
        let cached = self.prompt_tokens_details.and_then(|details| details.cached_tokens);
        self.prompt_tokens.saturating_sub(cached.unwrap_or(0))
    }
}

impl Server {
    /// Asks for exactly so many tokens, where the server can be told not to end early.
    pub fn time(&self, context: &Context, tokens: usize) -> Result<TimedReply> {
        let (mut fields, endpoint) = (generation_fields(tokens, None), &self.http.endpoint);
        (fields["stream"], fields["ignore_eos"]) = (true.into(), true.into());
        fields["stream_options"] = json!({"include_usage": true});
        let reply = match self.complete(context, &fields)? {
            Ok(reply) => reply,
            Err(error) if error.is_too_long() => {
                refuse!(
                    "{}, or lower --prompt, --generate, --depth or --streams",
                    self.failure(context, error)?
                )
            }
            Err(error) => bail!("{}", self.failure(context, error)?),
        };
        if let Err(failure) = finish(&reply) {
            bail!("{failure}");
        } else if reply["arrivals"].is_null() {
            refuse!(
                "{endpoint} does not stream its replies, so they cannot be timed; check any proxy before it"
            );
        }
        match serde_json::from_value::<TimedReply>(reply) {
            Ok(reply) if reply.counts().prompt_tokens > 0 => Ok(reply),
            _ => refuse!(
                "{endpoint} does not count the tokens of a streamed reply; upgrade it to one that takes stream_options"
            ),
        }
    }
}

#[test]
fn only_events_with_text_are_arrivals() {
    let read = |body: &str| {
        super::events::gather(body.as_bytes(), std::time::Instant::now(), 0.0).unwrap()
    };
    let events = [
        r#"{"choices": [{"delta": {"role": "assistant", "content": ""}}], "usage": null}"#,
        r#"{"choices": [{"delta": {"reasoning_content": "a"}}]}"#,
        r#"{"choices": [{"delta": {"content": "b"}, "finish_reason": "length"}]}"#,
        r#"{"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 4}}}"#,
        "[DONE]",
    ];
    let body = events.map(|event| format!(": ping\r\ndata: {event}\r\n\r\n")).concat();
    let reply: TimedReply = serde_json::from_str(&read(&body)).unwrap();
    assert_eq!((reply.arrivals.len(), reply.counts().prompt_tokens_computed()), (2, 5));
    assert_eq!(read(&format!("{body}data:{{\"error\": 1}}\n")), "{\"error\": 1}");
    assert_eq!(read("{\n\"choices\": []}"), "{\"choices\": []}");
}
