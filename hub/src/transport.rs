//! Requests to the hub: where the token goes, and how a passing fault is waited out.

use std::fmt;
use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Result, anyhow};
use corvid_diagnostics::{BadInput, Monitor, refuse};
use ureq::Body;
use ureq::http::{Method, Request, Response, Uri};

use crate::cancellable;
use crate::http::{HttpClient, asked_wait, shares_credentials};
use crate::settings::Hub;

pub const RETRIES: u32 = 5;

/// A hub that asks for more than this is better left until later.
const LONGEST_ASKED_WAIT: Duration = Duration::from_secs(15 * 60);

/// A mirror may have to fetch a file before it can describe it.
const PATIENT_ETAG_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq)]
pub enum Patience {
    /// The cache can stand in for the answer, so there is one short try.
    OneTry,
    Retry,
}

/// The hub gave no answer that says anything about the repository.
#[derive(Debug)]
pub struct Unavailable {
    /// It was reached, and said that it is busy or broken.
    pub answered: bool,
    message: String,
}

impl fmt::Display for Unavailable {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.message.fmt(formatter)
    }
}

impl std::error::Error for Unavailable {}

pub struct Transport {
    http: HttpClient,
    hub: Hub,
    pub monitor: Monitor,
}

impl Transport {
    pub fn new(hub: Hub, monitor: &Monitor) -> Self {
        Self { http: HttpClient::new(hub.proxies.clone()), hub, monitor: monitor.clone() }
    }

    /// No message repeats the endpoint, which may hold a password.
    pub fn url(&self, path: &str) -> Result<Uri> {
        match format!("{}{path}", self.hub.endpoint).parse::<Uri>() {
            Ok(url) if matches!(url.scheme_str(), Some("http" | "https")) => Ok(url),
            _ => refuse!("HF_ENDPOINT is not a URL; write it like https://huggingface.co"),
        }
    }

    pub fn is_on_the_hub(&self, url: &Uri) -> bool {
        self.url("/").is_ok_and(|endpoint| shares_credentials(&endpoint, url))
    }

    /// Asks for the bytes from `offset` on. It follows no redirect.
    pub fn send(
        &self,
        method: Method,
        url: &Uri,
        offset: u64,
        patience: Patience,
    ) -> Result<Response<Body>> {
        let timeout = match patience {
            Patience::OneTry => self.hub.etag_timeout,
            _ if method == Method::HEAD => self.hub.etag_timeout.max(PATIENT_ETAG_TIMEOUT),
            _ => self.hub.download_timeout,
        };
        let request = self.request(method, url, offset)?;
        let mut retry = 0;
        loop {
            let (http, request) = (self.http.clone(), request.clone());
            let outcome = cancellable::call(&self.monitor, move || http.send(request, timeout))?;
            let answered = outcome.is_ok();
            let (cause, asked, may_pass) = match outcome {
                Ok(response) if !is_busy(&response) => return Ok(response),
                Ok(busy) => {
                    (format!("the hub answered {}", busy.status()), asked_wait(&busy), true)
                }
                Err(error) if error.is::<BadInput>() => return Err(error),
                Err(error) => {
                    (format!("the hub cannot be reached ({error})"), None, may_pass(&error))
                }
            };
            let fix = match asked {
                Some(wait) if wait > LONGEST_ASKED_WAIT => format!("try again in {wait:.0?}"),
                _ if may_pass && patience == Patience::Retry && retry < RETRIES => {
                    retry += 1;
                    self.wait(&cause, retry, asked)?;
                    continue;
                }
                _ if answered => "try again later".into(),
                _ => "check the network and any proxy, or pass a folder".into(),
            };
            return Err(anyhow!(Unavailable { answered, message: format!("{cause}; {fix}") }));
        }
    }

    /// The wait doubles three times. One that the hub names is in whole seconds, and may have been
    /// rounded down.
    pub fn wait(&self, cause: &str, retry: u32, asked: Option<Duration>) -> Result<()> {
        let first = self.hub.first_wait;
        let wait = asked.map_or(first * (1 << (retry - 1).min(3)), |asked| asked + first);
        self.monitor.info(format!("{cause}; retry {retry} of {RETRIES} in {wait:.0?}"));
        Ok(cancellable::sleep(wait, &self.monitor)?)
    }

    fn request(&self, method: Method, url: &Uri, offset: u64) -> Result<Request<()>> {
        let mut request = Request::builder().method(method).uri(url);
        request = request.header("accept-encoding", "identity");
        // A password in the URL takes the token's place, and ureq sends it.
        let has_password = url.authority().is_some_and(|own| own.as_str().contains('@'));
        if let Some(token) = &self.hub.token
            && self.is_on_the_hub(url)
            && !has_password
        {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        if offset > 0 {
            request = request.header("range", format!("bytes={offset}-"));
        }
        request.body(()).or_else(|_| {
            refuse!("the hub's token holds a character that no token has; set HF_TOKEN again")
        })
    }
}

fn is_busy(response: &Response<Body>) -> bool {
    matches!(response.status().as_u16(), 408 | 429 | 500 | 502..=504)
}

/// A certificate that is not trusted, or a proxy that refuses, will be the same in a moment.
fn may_pass(error: &anyhow::Error) -> bool {
    use ureq::Error::{ConnectionFailed, HostNotFound, Io, Protocol, Timeout};
    match error.downcast_ref() {
        Some(Io(error)) => error.kind() != ErrorKind::InvalidData,
        Some(Timeout(_) | HostNotFound | ConnectionFailed | Protocol(_)) => true,
        _ => false,
    }
}
