//! Reads server-sent events. A fuzz target includes this file, so it uses nothing of the crate.

use std::io::{self, BufRead};
use std::time::Instant;

use serde_json::{Value, json};

/// Joins the events into one completion, which also holds the times of a `TimedReply`.
/// An error's event, or a body that is no stream, is returned as it is.
pub(super) fn gather(body: impl BufRead, clock: Instant, sent: f64) -> io::Result<String> {
    let mut whole = json!({"choices": [{}], "sent": sent});
    let (mut arrivals, mut other_lines, mut has_events) = (Vec::new(), String::new(), false);
    for line in body.split(b'\n') {
        let (line, now) = (line?, clock.elapsed().as_secs_f64());
        let line = String::from_utf8_lossy(&line);
        let Some(data) = line.strip_prefix("data:").map(str::trim) else {
            other_lines += &line;
            continue;
        };
        if data == "[DONE]" {
            continue;
        }
        let event = serde_json::from_str::<Value>(data).unwrap_or_default();
        if !event["choices"].is_array() && !event["usage"].is_object() {
            return Ok(data.into());
        }
        has_events = true;
        let (choice, delta) = (&event["choices"][0], &event["choices"][0]["delta"]);
        let texts =
            [&choice["text"], &delta["content"], &delta["reasoning_content"], &delta["reasoning"]];
        if texts.iter().any(|text| text.as_str().is_some_and(|text| !text.is_empty())) {
            arrivals.push(now);
        }
        if !choice["finish_reason"].is_null() {
            whole["choices"][0]["finish_reason"] = choice["finish_reason"].clone();
        }
        for key in ["usage", "system_fingerprint"].into_iter().filter(|key| !event[key].is_null()) {
            whole[key] = event[key].clone();
        }
    }
    (whole["arrivals"], whole["ended"]) = (arrivals.into(), clock.elapsed().as_secs_f64().into());
    Ok(if has_events { whole.to_string() } else { other_lines })
}
