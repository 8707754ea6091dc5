//! The hub's HTTP interface.

use anyhow::{Context, Result, anyhow, bail};
use corvid_diagnostics::{BadInput, Monitor};
use ureq::http::{Method, Request, Response, StatusCode};
use ureq::{Agent, Body};

use crate::cancellable::{self, BodyReader};
use crate::checksum::{is_sha1, is_sha256};
use crate::http::http_agent;
use crate::settings::Hub;

const MAX_REDIRECTS: u32 = 8;

pub struct Client {
    agent: Agent,
    hub: Hub,
    id: String,
    monitor: Monitor,
}

pub struct RemoteFile {
    pub name: String,
    pub commit: String,
    pub size: u64,
    /// The SHA-256 of a large file, or git's SHA-1 of a small one.
    pub hash: String,
}

impl Client {
    pub fn new(hub: Hub, id: &str, monitor: &Monitor) -> Self {
        Self { agent: http_agent(), hub, id: id.into(), monitor: monitor.clone() }
    }

    pub fn monitor(&self) -> &Monitor {
        &self.monitor
    }

    /// Returns the commit that a branch or tag points to.
    pub fn commit(&self, revision: &str) -> Result<String> {
        let revision = revision.replace('/', "%2F");
        let response = self.head(&revision, "config.json")?;
        let commit = match header(&response, "x-repo-commit") {
            Some(commit) => commit.to_owned(),
            // A repository of GGUF files has no config.
            None if response.status() == StatusCode::NOT_FOUND => {
                self.listing(&revision)?["sha"].as_str().unwrap_or_default().to_owned()
            }
            None => return Err(self.status_error(&response)),
        };
        if !is_sha1(&commit) {
            bail!("{} named no commit for {}; check HF_ENDPOINT", self.hub.endpoint, self.id);
        }
        Ok(commit)
    }

    pub fn listing(&self, revision: &str) -> Result<serde_json::Value> {
        let path = format!("/api/models/{}/revision/{revision}", self.id);
        let mut response = self.send(Method::GET, &path, 0)?;
        if !response.status().is_success() {
            return Err(self.status_error(&response));
        }
        let body = cancellable::call(&self.monitor, move || response.body_mut().read_to_vec())??;
        serde_json::from_slice(&body)
            .with_context(|| format!("the hub's list of the files of {} is unreadable", self.id))
    }

    /// Returns the file's size and hash, or `None` if the commit has no such file.
    pub fn metadata(&self, commit: &str, name: &str) -> Result<Option<RemoteFile>> {
        let response = self.head(commit, name)?;
        let only_the_file =
            header(&response, "x-error-code").is_none_or(|code| code == "EntryNotFound");
        if response.status() == StatusCode::NOT_FOUND && only_the_file {
            return Ok(None);
        } else if response.status().as_u16() >= 400 {
            return Err(self.status_error(&response));
        }
        let either = |linked, own| header(&response, linked).or_else(|| header(&response, own));
        let hash = either("x-linked-etag", "etag").unwrap_or_default();
        let hash = hash.trim_start_matches("W/").trim_matches('"');
        match either("x-linked-size", "content-length").and_then(|size| size.parse().ok()) {
            Some(size) if is_sha1(hash) || is_sha256(hash) => Ok(Some(RemoteFile {
                name: name.into(),
                commit: commit.into(),
                size,
                hash: hash.to_lowercase(),
            })),
            _ => {
                bail!("the hub gave no size and hash for {name} of {}; check HF_ENDPOINT", self.id)
            }
        }
    }

    /// Returns where the body starts, and the body. It starts at `offset`, or at 0 if the server
    /// takes no ranges.
    pub fn read(&self, commit: &str, name: &str, offset: u64) -> Result<(u64, BodyReader)> {
        let response = self.send(Method::GET, &self.path(commit, name), offset)?;
        let start = match response.status() {
            StatusCode::OK => 0,
            StatusCode::PARTIAL_CONTENT => offset,
            _ => return Err(self.status_error(&response)),
        };
        Ok((start, BodyReader::start(response.into_body().into_reader(), &self.monitor)?))
    }

    fn path(&self, revision: &str, name: &str) -> String {
        format!("/{}/resolve/{revision}/{}", self.id, name.replace(' ', "%20"))
    }

    /// Follows redirects within the hub only: the one that leaves it describes the file.
    fn head(&self, revision: &str, name: &str) -> Result<Response<Body>> {
        let mut path = self.path(revision, name);
        for _ in 0..MAX_REDIRECTS {
            let response = self.send(Method::HEAD, &path, 0)?;
            match header(&response, "location") {
                Some(next) if next.starts_with('/') => path = next.into(),
                _ => return Ok(response),
            }
        }
        bail!("the hub redirects {name} of {} in a circle; try again later", self.id)
    }

    fn send(&self, method: Method, path: &str, offset: u64) -> Result<Response<Body>> {
        let endpoint = &self.hub.endpoint;
        let redirects = if method == Method::HEAD { 0 } else { MAX_REDIRECTS };
        let mut request = Request::builder().method(method).uri(format!("{endpoint}{path}"));
        request = request.header("accept-encoding", "identity");
        if let Some(token) = &self.hub.token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        if offset > 0 {
            request = request.header("range", format!("bytes={offset}-"));
        }
        let request = request.body(()).context("check HF_ENDPOINT and HF_TOKEN")?;
        let request = self.agent.configure_request(request).max_redirects(redirects).build();
        let agent = self.agent.clone();
        cancellable::call(&self.monitor, move || agent.run(request))?.map_err(|cause| {
            anyhow!(
                "the hub cannot be reached for {} ({cause}); check the network, or pass a folder",
                self.id
            )
        })
    }

    fn status_error(&self, response: &Response<Body>) -> anyhow::Error {
        let (id, status) = (&self.id, response.status());
        let page = format!("https://huggingface.co/{id}");
        let message = match (header(response, "x-error-code"), status.as_u16()) {
            (Some("GatedRepo"), _) => format!(
                "{id} is gated: accept its licence at {page}, then set HF_TOKEN to your access token"
            ),
            (Some("RevisionNotFound"), _) => {
                format!("{id} has no such revision; check the part after '@'")
            }
            (_, 401 | 403 | 404) => format!(
                "{id} is not a folder, and the hub does not offer it ({status}); check the spelling, \
                 or, if it is gated or private, accept its licence at {page} and set HF_TOKEN"
            ),
            _ => return anyhow!("the hub answered {status} for {id}; try again later"),
        };
        BadInput(message).into()
    }
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}
