//! Posts to a server, with bounded and visible retries. The key goes nowhere else.

use std::io::BufReader;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use corvid_diagnostics::{Monitor, refuse};
use corvid_hub::{HttpClient, asked_wait};
use serde_json::Value;
use ureq::Proxy;

use super::{Endpoint, events, lock};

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
    /// The fault outlasted the retries. The status is that of the last reply, if one came.
    Exhausted {
        status: Option<u16>,
        cause: String,
    },
}

impl RequestError {
    pub fn is_too_long(&self) -> bool {
        // Servers use these words for a prompt beyond the context.
        const WORDS: [&str; 6] = [
            "context length",
            "context_length",
            "context window",
            "context size",
            "maximum model length",
            "prompt is too long",
        ];
        let Self::Refused { message, .. } = self else { return false };
        WORDS.iter().any(|words| message.to_lowercase().contains(words))
    }
}

pub struct Http {
    pub endpoint: Endpoint,
    key: Option<String>,
    policy: RetryPolicy,
    client: HttpClient,
    proxy: Option<Proxy>,
    pub monitor: Monitor,
    /// The server asked for no request before this time, which holds for every thread.
    not_before: Mutex<Instant>,
    /// The times of streamed replies count from this.
    clock: Instant,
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
        let client = HttpClient::from_env();
        let proxy =
            if endpoint.is_local { None } else { client.proxy_for(&endpoint.base.parse()?)? };
        Ok(Self {
            endpoint,
            key,
            policy,
            client,
            proxy,
            monitor,
            not_before: Instant::now().into(),
            clock: Instant::now(),
        })
    }

    pub fn retries(&self) -> u32 {
        self.policy.retries
    }

    /// The outer error is one that every request would meet.
    pub fn post(&self, route: &str, body: &Value) -> Result<Result<Value, RequestError>> {
        let (endpoint, RetryPolicy { retries, timeout }) = (&self.endpoint, self.policy);
        let mut attempt = 0;
        loop {
            let not_before = *lock(&self.not_before);
            std::thread::sleep(not_before.saturating_duration_since(Instant::now()));
            self.monitor.check()?;
            let response = self.send(route, body);
            let status = response.as_ref().ok().map(|response| response.status);
            let (cause, asked) = match response {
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
                    let refuses_echo = status == 500 && message.contains("echo");
                    if !matches!(status, 408 | 409 | 429 | 500 | 502..) || refuses_echo {
                        return Ok(Err(RequestError::Refused { status, message }));
                    }
                    (format!("the server answered {status} ({message})"), retry_after)
                }
                // Sending a slow request again would only make the server slower.
                Err(ureq::Error::Timeout(ureq::Timeout::Global)) => {
                    let cause =
                        format!("no reply came within {timeout:?}, which --timeout can raise");
                    return Ok(Err(RequestError::Exhausted { status, cause }));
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
                let cause = format!("{cause}, {} times", retries + 1);
                return Ok(Err(RequestError::Exhausted { status, cause }));
            }
            attempt += 1;
            self.wait(&cause, attempt, asked)?;
        }
    }

    pub fn wait(&self, cause: &str, attempt: u32, asked: Option<Duration>) -> Result<()> {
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
        let Endpoint { base, query, .. } = &self.endpoint;
        let config = (self.client.agent().post(format!("{base}/{route}{query}")).config())
            .proxy(self.proxy.clone())
            .timeout_global(Some(self.policy.timeout));
        let mut request = config.build().content_type("application/json");
        if let Some(key) = &self.key {
            request = request.header("authorization", format!("Bearer {key}"));
        }
        let sent = self.clock.elapsed().as_secs_f64();
        let mut response = request.send(body.to_string())?;
        let (status, retry_after) = (response.status(), asked_wait(&response));
        let reader = response.body_mut().with_config().limit(64 << 20);
        let body = if body["stream"] == true && status.is_success() {
            events::gather(BufReader::new(reader.reader()), self.clock, sent)?
        } else {
            reader.lossy_utf8(true).read_to_string()?
        };
        Ok(Response { status: status.as_u16(), retry_after, body })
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
