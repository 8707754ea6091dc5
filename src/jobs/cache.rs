//! Keeps results in files that are named by all that they depend on, so that a job can resume and
//! finds nothing stale.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::records::storage::write_json;

const NAME_DIGITS: usize = 16;

#[derive(Clone, Copy, Hash, Serialize, Deserialize)]
pub struct CacheKey(u64);

impl CacheKey {
    /// A build with another hasher, which keys hidden states differently, also has other cache keys.
    pub fn of(causes: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        (env!("CARGO_PKG_VERSION"), causes).hash(&mut hasher);
        Self(hasher.finish())
    }
}

pub struct Cache {
    pub folder: PathBuf,
}

impl Cache {
    pub fn path(&self, CacheKey(key): CacheKey, extension: &str) -> PathBuf {
        self.folder.join(format!("{key:0NAME_DIGITS$x}.{extension}"))
    }

    /// Lists the files that are named by a key, and none that somebody else keeps in the folder.
    pub fn files(&self) -> impl Iterator<Item = PathBuf> {
        let is_key =
            |name: &str| name.len() == NAME_DIGITS && u64::from_str_radix(name, 16).is_ok();
        let is_own =
            move |path: &Path| path.file_prefix().and_then(|own| own.to_str()).is_some_and(is_key);
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        entries.map(|entry| entry.path()).filter(move |path| is_own(path))
    }

    /// A damaged file counts as absent, so its work is done again.
    pub fn get<T: DeserializeOwned>(&self, key: CacheKey) -> Option<T> {
        serde_json::from_slice(&fs::read(self.path(key, "json")).ok()?).ok()
    }

    pub fn put<T: Serialize>(&self, key: CacheKey, value: T) -> Result<T> {
        write_json(&self.path(key, "json"), &value).map(|()| value)
    }
}
