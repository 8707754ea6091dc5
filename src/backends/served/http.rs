//! Posts to a server, with bounded and visible retries. The key goes nowhere else.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use corvid_diagnostics::{Monitor, refuse};
use corvid_hub::http_agent;
use serde_json::Value;
use ureq::Agent;

use super::{Endpoint, lock};

const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_OWN_WAIT: Duration = Duration::from_secs(30);

/// A server that asks for more than this is better left until later.
const LONGEST_ASKED_WAIT: Duration = Duration::from_secs(15 * 60);

#[derive(Debug, Clone, Copy)]
pub struct RetryPolicy {
    pub retries: u32,
    pub timeout: Duration,
}

/// The reason that one request got no reply, though others may.
pub enum RequestError {
    Refused {
        status: u16,
        message: String,
    },
    /// The fault outlasted the retries.
    Exhausted(String),
}

pub struct Http {
    pub endpoint: Endpoint,
    key: Option<String>,
    policy: RetryPolicy,
    agent: Agent,
    pub monitor: Monitor,
    /// The server asked for no request before this time, which holds for every thread.
    not_before: Mutex<Instant>,
}

struct Response {
    status: u16,
    retry_after: Option<Duration>,
    body: String,
}

impl Http {
    pub fn new(
        endpoint: Endpoint,
        key: Option<String>,
        policy: RetryPolicy,
        monitor: Monitor,
    ) -> Result<Self> {
        let key = key.map(|key| key.trim().to_owned()).filter(|key| !key.is_empty());
        if key.as_ref().is_some_and(|key| !key.bytes().all(|byte| byte.is_ascii_graphic())) {
            refuse!("the API key holds a character that no key has; set it again");
        }
        Ok(Self {
            endpoint,
            key,
            policy,
            agent: http_agent(),
            monitor,
            not_before: Instant::now().into(),
        })
    }

    /// The outer error is one that every request would meet.
    pub fn post(&self, route: &str, body: &Value) -> Result<Result<Value, RequestError>> {
        let (endpoint, RetryPolicy { retries, timeout }) = (&self.endpoint, self.policy);
        let mut attempt = 0;
        loop {
            let not_before = *lock(&self.not_before);
            std::thread::sleep(not_before.saturating_duration_since(Instant::now()));
            self.monitor.check()?;
            let (cause, asked) = match self.send(route, body) {
                Ok(Response { status: 200..300, body, .. }) => {
                    match serde_json::from_str::<Value>(&body) {
                        Ok(reply) if reply["choices"].is_array() => return Ok(Ok(reply)),
                        _ => (
                            format!(
                                "the server's reply is no completion ({})",
                                self.message(&body)
                            ),
                            None,
                        ),
                    }
                }
                Ok(Response { status: status @ (401 | 403), body, .. }) => refuse!(
                    "{endpoint} answered {status} ({}); set OPENAI_API_KEY to a key that it takes",
                    self.message(&body)
                ),
                Ok(Response { status: status @ 300..=399, .. }) => {
                    refuse!("{endpoint} redirects ({status}); pass its final address as --endpoint")
                }
                Ok(Response { status, retry_after, body }) => {
                    let message = self.message(&body);
                    // llama.cpp refuses `echo` with a 500.
                    if !matches!(status, 408 | 409 | 429 | 500 | 502..) || message.contains("echo")
                    {
                        return Ok(Err(RequestError::Refused { status, message }));
                    }
                    (format!("the server answered {status} ({message})"), retry_after)
                }
                // Sending a slow request again would only make the server slower.
                Err(ureq::Error::Timeout(ureq::Timeout::Global)) => {
                    let cause =
                        format!("no reply came within {timeout:?}, which --timeout can raise");
                    return Ok(Err(RequestError::Exhausted(cause)));
                }
                Err(error) if attempt == retries && is_unreachable(&error) => bail!(
                    "cannot reach {endpoint} ({}); check that the server is up, then run the same command to resume",
                    self.message(&error.to_string())
                ),
                Err(error) => {
                    (format!("the connection failed ({})", self.message(&error.to_string())), None)
                }
            };
            if attempt == retries {
                return Ok(Err(RequestError::Exhausted(format!("{cause}, {} times", retries + 1))));
            }
            attempt += 1;
            self.wait(&cause, attempt, asked)?;
        }
    }

    fn wait(&self, cause: &str, attempt: u32, asked: Option<Duration>) -> Result<()> {
        let own = FIRST_WAIT.saturating_mul(1 << (attempt - 1).min(16)).min(LONGEST_OWN_WAIT);
        let wait = asked.unwrap_or(own);
        if wait > LONGEST_ASKED_WAIT {
            bail!(
                "{cause} and asks for a wait of {wait:.0?}; run the same command then, to resume"
            );
        }
        self.monitor
            .info(format!("{cause}; retry {attempt} of {} in {wait:.1?}", self.policy.retries));
        if asked.is_some() {
            let mut not_before = lock(&self.not_before);
            *not_before = (Instant::now() + wait).max(*not_before);
        }
        std::thread::sleep(wait);
        Ok(())
    }

    fn send(&self, route: &str, body: &Value) -> Result<Response, ureq::Error> {
        let Endpoint { base, query, is_local } = &self.endpoint;
        let mut config = (self.agent.post(format!("{base}/{route}{query}")).config())
            .max_redirects(0)
            .timeout_recv_response(None)
            .timeout_recv_body(None)
            .timeout_global(Some(self.policy.timeout));
        if *is_local {
            config = config.proxy(None);
        }
        let mut request = config.build().content_type("application/json");
        if let Some(key) = &self.key {
            request = request.header("authorization", format!("Bearer {key}"));
        }
        let mut response = request.send(body.to_string())?;
        let retry_after =
            response.headers().get("retry-after").and_then(|value| value.to_str().ok());
        Ok(Response {
            status: response.status().as_u16(),
            retry_after: retry_after.and_then(parse_retry_after),
            body: response
                .body_mut()
                .with_config()
                .limit(64 << 20)
                .lossy_utf8(true)
                .read_to_string()?,
        })
    }

    /// Returns the gist of an error's body, on one line, without any secret that it repeats.
    fn message(&self, body: &str) -> String {
        let parsed = serde_json::from_str::<Value>(body).unwrap_or_default();
        let places = [&parsed["error"]["message"], &parsed["error"], &parsed["message"]];
        let mut text = places.iter().find_map(|place| place.as_str()).unwrap_or(body).to_owned();
        let values = self.endpoint.query.split(['?', '&', '=']).filter(|value| value.len() >= 16);
        for secret in self.key.as_deref().into_iter().chain(values) {
            text = text.replace(secret, "[key]");
        }
        format!("{:.400}", Vec::from_iter(text.split_whitespace()).join(" "))
    }
}

/// A connection that broke does not count, since one request may have caused that.
fn is_unreachable(error: &ureq::Error) -> bool {
    use std::io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    match error {
        ureq::Error::Io(error) => {
            ![BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof].contains(&error.kind())
        }
        _ => true,
    }
}

/// Reads a number of seconds, or a date.
fn parse_retry_after(value: &str) -> Option<Duration> {
    if let Ok(seconds) = value.trim().parse() {
        return Duration::try_from_secs_f64(seconds).ok();
    }
    let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(value).ok()?;
    Some(date.duration_since(jiff::Timestamp::now()).try_into().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        assert_eq!(parse_retry_after("3"), Some(Duration::from_secs(3)));
        assert_eq!(parse_retry_after("Sun, 06 Nov 1994 08:49:37 GMT"), Some(Duration::ZERO));
        assert!(parse_retry_after("Fri, 01 Jan 2100 00:00:00 GMT").unwrap() > LONGEST_ASKED_WAIT);
        assert_eq!([parse_retry_after("-1"), parse_retry_after("soon")], [None, None]);
    }
}
