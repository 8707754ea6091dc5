//! The hub's address, the cache's folder and the access token, as the environment sets them.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::environment::Environment;
use crate::http::Proxies;

/// The settings for reaching the hub. The type has no `Debug`, which would show the token.
#[derive(Clone)]
pub struct Hub {
    pub(crate) endpoint: String,
    pub(crate) cache: PathBuf,
    pub(crate) token: Option<String>,
    pub(crate) offline: bool,
    pub(crate) symlinks: bool,
    pub(crate) proxies: Proxies,
    /// The longest silence before a file's size and hash arrive.
    pub(crate) etag_timeout: Duration,
    /// The longest silence during a download.
    pub(crate) download_timeout: Duration,
    /// The wait before the first retry, unless the hub names one.
    pub(crate) first_wait: Duration,
}

impl Hub {
    pub fn from_env() -> Result<Self> {
        Self::new(&Environment::current())
    }

    /// Each list of variables is in `huggingface_hub`'s order of precedence.
    pub(crate) fn new(env: &Environment) -> Result<Self> {
        let home = env.path(&["HF_HOME"]).or_else(|| {
            let default = || Some(env.home.as_ref()?.join(".cache"));
            Some(env.path(&["XDG_CACHE_HOME"]).or_else(default)?.join("huggingface"))
        });
        let in_home = |name| Some(home.as_ref()?.join(name));
        let cache = env.path(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"]).or_else(|| in_home("hub"));
        let saved_token = || {
            let path = env.path(&["HF_TOKEN_PATH"]).or_else(|| in_home("token"))?;
            Some(std::fs::read_to_string(path).ok()?.trim().to_owned())
        };
        let token = env.first(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]).map(String::from);
        let sends_token = !env.is_on(&["HF_HUB_DISABLE_IMPLICIT_TOKEN"]);
        let endpoint = env.first(&["HF_ENDPOINT"]).unwrap_or("https://huggingface.co");
        let seconds = Duration::from_secs;
        Ok(Self {
            endpoint: endpoint.trim_end_matches('/').into(),
            cache: cache.context("there is no home folder for the model cache; set HF_HOME")?,
            token: token.or_else(saved_token).filter(|token| sends_token && !token.is_empty()),
            offline: env.is_on(&["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]),
            symlinks: !env.is_on(&["HF_HUB_DISABLE_SYMLINKS"]),
            proxies: Proxies::new(env),
            etag_timeout: env.seconds("HF_HUB_ETAG_TIMEOUT")?.unwrap_or(seconds(10)),
            download_timeout: env.seconds("HF_HUB_DOWNLOAD_TIMEOUT")?.unwrap_or(seconds(120)),
            first_wait: seconds(1),
        })
    }

    pub fn offline(self) -> Self {
        Self { offline: true, ..self }
    }
}
