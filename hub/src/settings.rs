//! The hub's address, the cache's folder and the access token, as the environment sets them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hf_hub::Cache;

/// The settings for reaching the hub. The type has no `Debug`, which would show the token.
#[derive(Clone)]
pub struct Hub {
    pub(crate) endpoint: String,
    pub(crate) cache: PathBuf,
    pub(crate) token: Option<String>,
    pub(crate) offline: bool,
}

impl Hub {
    pub fn from_env() -> Result<Self> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
        let home = (variable("HF_HOME").map(PathBuf::from))
            .or_else(|| {
                variable("XDG_CACHE_HOME").map(|cache| Path::new(&cache).join("huggingface"))
            })
            .or_else(|| Some(std::env::home_dir()?.join(".cache/huggingface")))
            .context("there is no home folder for the model cache; set HF_HOME")?;
        let is_on = |value: String| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase());
        let endpoint = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        Ok(Self {
            endpoint: endpoint.trim_end_matches('/').into(),
            cache: variable("HF_HUB_CACHE").map_or_else(|| home.join("hub"), PathBuf::from),
            token: (variable("HF_TOKEN").map(|token| token.trim().into()))
                .or_else(|| Cache::new(home.join("hub")).token()),
            offline: variable("HF_HUB_OFFLINE").is_some_and(is_on),
        })
    }

    pub fn offline(self) -> Self {
        Self { offline: true, ..self }
    }
}
