//! Keeps results in files that are named by all that they depend on, so that none is ever stale.

use std::fmt::Debug;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use crate::records::storage::write_json;

pub struct Cache {
    folder: PathBuf,
    shared_causes: String,
}

impl Cache {
    pub fn new(folder: &Path, shared_causes: impl Debug) -> Self {
        let shared_causes = format!("{} {shared_causes:?}", env!("CARGO_PKG_VERSION"));
        Self { folder: folder.into(), shared_causes }
    }

    /// Returns the path of the result that has these causes.
    pub fn key(&self, causes: impl Debug) -> PathBuf {
        let hash = Sha256::digest(format!("{} {causes:?}", self.shared_causes));
        self.folder.join(format!("{hash:x}"))
    }

    /// A damaged file counts as absent, so its work is done again.
    pub fn get<T: DeserializeOwned>(&self, key: &Path) -> Option<T> {
        serde_json::from_slice(&fs::read(key).ok()?).ok()
    }

    pub fn put<T: Serialize>(&self, key: &Path, value: T) -> Result<T> {
        write_json(key, &value).map(|()| value)
    }
}
