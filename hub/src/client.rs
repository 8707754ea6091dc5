//! The hub's HTTP interface.

use anyhow::{Context, Result, anyhow, bail};
use corvid_diagnostics::{BadInput, Monitor};
use hf_hub::RepoType;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::Body;
use ureq::http::{Method, Response, StatusCode};

use crate::cancellable::{self, BodyReader};
use crate::checksum::{is_sha1, is_sha256};
use crate::http::{MAX_REDIRECTS, header, redirect_target};
use crate::settings::Hub;
use crate::transport::{Patience, Transport};

const IN_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const IN_PATH: &AsciiSet = &IN_SEGMENT.remove(b'/');

pub struct Client {
    pub transport: Transport,
    kind: RepoType,
    id: String,
}

pub struct RemoteFile {
    pub name: String,
    pub commit: String,
    /// Some proxies take the size out of the reply.
    pub size: Option<u64>,
    /// The SHA-256 of a large file, or the SHA-1 of a small one. A mirror may give a tag of its own
    /// instead, which says nothing about the content.
    pub hash: Option<String>,
}

/// What the replies to a HEAD say of a file. A redirect may say some of it, and its target the rest.
#[derive(Default)]
struct Description {
    commit: Option<String>,
    etag: Option<String>,
    size: Option<u64>,
}

impl Client {
    pub fn new(hub: Hub, kind: RepoType, id: &str, monitor: &Monitor) -> Self {
        Self { transport: Transport::new(hub, monitor), kind, id: id.into() }
    }

    pub fn monitor(&self) -> &Monitor {
        &self.transport.monitor
    }

    /// Returns the commit that a branch or tag points to.
    pub fn commit(&self, revision: &str, patience: Patience) -> Result<String> {
        let usual_file = if self.is_a_dataset() { "README.md" } else { "config.json" };
        let (description, response) = self.head(revision, usual_file, patience)?;
        let commit = match (description.commit, response.status().as_u16()) {
            (Some(commit), _) => commit,
            // A repository of GGUF files has no config, and some mirrors drop the header.
            (None, 404 | ..400) => {
                self.listing(revision, patience)?["sha"].as_str().unwrap_or_default().to_owned()
            }
            (None, _) => return Err(self.status_error(&response)),
        };
        if !is_sha1(&commit) {
            bail!("the hub named no commit for {}; check HF_ENDPOINT", self.id);
        }
        Ok(commit)
    }

    pub fn listing(&self, revision: &str, patience: Patience) -> Result<serde_json::Value> {
        let revision = utf8_percent_encode(revision, IN_SEGMENT);
        let kinds = if self.is_a_dataset() { "datasets" } else { "models" };
        let path = format!("/api/{kinds}/{}/revision/{revision}", self.id);
        let mut response = self.get(&path, 0, patience)?;
        if !response.status().is_success() {
            return Err(self.status_error(&response));
        }
        let body = cancellable::call(self.monitor(), move || response.body_mut().read_to_vec())??;
        serde_json::from_slice(&body).with_context(|| {
            format!("the hub's list of the files of {} is unreadable; check HF_ENDPOINT", self.id)
        })
    }

    /// Returns the file's size and hash, or `None` if the commit has no such file.
    pub fn metadata(&self, commit: &str, name: &str) -> Result<Option<RemoteFile>> {
        let (Description { etag, size, .. }, response) =
            self.head(commit, name, Patience::Retry)?;
        let only_the_file =
            header(&response, "x-error-code").is_none_or(|code| code == "EntryNotFound");
        if response.status() == StatusCode::NOT_FOUND && only_the_file {
            return Ok(None);
        } else if response.status().as_u16() >= 400 {
            return Err(self.status_error(&response));
        }
        let Some(etag) = etag else {
            bail!("the hub gave no hash for {name} of {}; check HF_ENDPOINT", self.id)
        };
        let etag = etag.trim_start_matches("W/").trim_matches('"').to_lowercase();
        let hash = Some(etag).filter(|etag| is_sha1(etag) || is_sha256(etag));
        Ok(Some(RemoteFile { name: name.into(), commit: commit.into(), size, hash }))
    }

    /// Returns where the body starts, and the body. It starts at `offset`, or at 0 if the server
    /// takes no ranges.
    pub fn read(&self, commit: &str, name: &str, offset: u64) -> Result<(u64, BodyReader)> {
        let response = self.get(&self.path(commit, name), offset, Patience::Retry)?;
        let start = match response.status() {
            StatusCode::OK => 0,
            StatusCode::PARTIAL_CONTENT => offset,
            StatusCode::RANGE_NOT_SATISFIABLE if offset > 0 => return self.read(commit, name, 0),
            _ => return Err(self.status_error(&response)),
        };
        Ok((start, BodyReader::start(response.into_body().into_reader(), self.monitor())?))
    }

    fn path(&self, revision: &str, name: &str) -> String {
        let revision = utf8_percent_encode(revision, IN_SEGMENT);
        format!("/{}/resolve/{revision}/{}", self.page(), utf8_percent_encode(name, IN_PATH))
    }

    fn is_a_dataset(&self) -> bool {
        matches!(self.kind, RepoType::Dataset)
    }

    fn page(&self) -> String {
        format!("{}{}", if self.is_a_dataset() { "datasets/" } else { "" }, self.id)
    }

    /// Follows redirects until the file is described. The hub describes a large file as it sends us
    /// to a store, whose own tag is no hash.
    fn head(
        &self,
        revision: &str,
        name: &str,
        patience: Patience,
    ) -> Result<(Description, Response<Body>)> {
        let mut url = self.transport.url(&self.path(revision, name))?;
        let mut known = Description::default();
        for _ in 0..MAX_REDIRECTS {
            let response = self.transport.send(Method::HEAD, &url, 0, patience)?;
            let target = redirect_target(&url, &response)?;
            let text = |name: &str| header(&response, name).map(String::from);
            let size = |name: &str| header(&response, name)?.parse().ok();
            known.commit = known.commit.or(text("x-repo-commit"));
            known.etag = known.etag.or(text("x-linked-etag"));
            known.size = known.size.or(size("x-linked-size"));
            match target {
                None => {
                    known.size = known.size.or(size("content-length"));
                    known.etag = known.etag.or(text("etag"));
                }
                Some(_) if known.etag.is_some() && known.size.is_some() => {}
                Some(target) => {
                    let leaves = !self.transport.is_on_the_hub(&target);
                    if leaves && known.commit.is_some() {
                        known.etag = known.etag.or(text("etag"));
                    }
                    if !leaves || known.etag.is_none() {
                        url = target;
                        continue;
                    }
                }
            }
            return Ok((known, response));
        }
        Err(self.circle_error())
    }

    fn get(&self, path: &str, offset: u64, patience: Patience) -> Result<Response<Body>> {
        let mut url = self.transport.url(path)?;
        for _ in 0..MAX_REDIRECTS {
            let response = self.transport.send(Method::GET, &url, offset, patience)?;
            match redirect_target(&url, &response)? {
                Some(target) => url = target,
                None => return Ok(response),
            }
        }
        Err(self.circle_error())
    }

    fn circle_error(&self) -> anyhow::Error {
        anyhow!("the hub redirects {} in a circle; check HF_ENDPOINT, or try again later", self.id)
    }

    fn status_error(&self, response: &Response<Body>) -> anyhow::Error {
        let (id, status) = (&self.id, response.status());
        let page = format!("https://huggingface.co/{}", self.page());
        let message = match (header(response, "x-error-code"), status.as_u16()) {
            (Some("GatedRepo"), _) => format!(
                "{id} is gated: accept its licence at {page}, then set HF_TOKEN to your access token"
            ),
            (Some("RevisionNotFound"), _) => {
                format!("{id} has no such revision; check the part after '@'")
            }
            (_, 407) => "the proxy wants a password (407); write it into the proxy's URL".into(),
            (_, 401 | 403 | 404) if self.is_a_dataset() => format!(
                "the hub does not offer the data set {id} ({status}); check the spelling, or set HF_TOKEN if \
                 it is gated or private, or pass a folder that holds {id} as --datasets"
            ),
            (_, 401 | 403 | 404) => format!(
                "{id} is not a folder, and the hub does not offer it ({status}); check the spelling, \
                 or, if it is gated or private, accept its licence at {page} and set HF_TOKEN"
            ),
            _ => return anyhow!("the hub answered {status} for {id}; try again later"),
        };
        BadInput(message).into()
    }
}
