//! What the forge makes, and with which models. Each field means what its flag does.

use std::path::PathBuf;

use corvid_models::Precision;
use serde::{Deserialize, Serialize};

use crate::backends::served::{RawUrl, ServerOptions};
use crate::backends::{LoadOptions, RuntimeOptions};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ForgeSpec {
    pub themes: usize,
    pub seed: u64,
    pub temperature: f32,
    pub max_tokens: usize,
    pub out: PathBuf,
    pub writers: Vec<NameAtUrl>,
    /// With no judges, the writers judge.
    pub judges: Vec<NameAtUrl>,
    /// The server of every model that has no URL of its own.
    pub endpoint: Option<RawUrl>,
    /// The environment variable that holds each server's key.
    pub keys: Vec<NameAtUrl>,
    pub server: ServerOptions,
    pub precision: Precision,
    pub load: LoadOptions,
    pub runtime: RuntimeOptions,
}

/// A name that may be followed by `@URL`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NameAtUrl {
    pub name: String,
    pub url: Option<RawUrl>,
}

impl From<&str> for NameAtUrl {
    /// A hub id with a revision has an `@` too, but no `://` after it.
    fn from(text: &str) -> Self {
        let at = text.split_once("://").and_then(|(before, _)| before.rfind('@'));
        let (name, url) = at.map_or((text, None), |at| (&text[..at], Some(&text[at + 1..])));
        Self { name: name.into(), url: url.map(|url| RawUrl(url.into())) }
    }
}
