//! Keeps the sides' hidden states on the disk until the comparison is written, so that it can resume.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::states::HiddenStates;
use crate::records::storage::{unwritable, write_json};

/// Names a piece of work by all that it depends on, so that a later call finds it, and nothing stale.
#[derive(Clone, Copy, Hash, Serialize, Deserialize)]
pub struct CacheKey(u64);

impl CacheKey {
    /// A build with another hasher, which keys its states differently, also has other cache keys.
    pub fn of(causes: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        (env!("CARGO_PKG_VERSION"), causes).hash(&mut hasher);
        Self(hasher.finish())
    }
}

/// Each of its files is whole, or absent.
pub struct StateCache(PathBuf);

impl StateCache {
    pub fn of(comparison: &Path) -> Self {
        Self(comparison.join(".states"))
    }

    pub fn has_states(&self, key: CacheKey) -> bool {
        self.path(key, "f32").is_file()
    }

    pub fn states(&self, key: CacheKey, hidden_size: usize) -> Result<HiddenStates> {
        HiddenStates::read(&self.path(key, "f32"), hidden_size)
    }

    pub fn put_states(&self, key: CacheKey, states: &HiddenStates) -> Result<()> {
        fs::create_dir_all(&self.0).with_context(|| unwritable(&self.0))?;
        states.save(&self.path(key, "f32"))
    }

    /// Returns how far a pass had come that went on after its states were saved.
    pub fn resume_point<T: DeserializeOwned>(&self, key: CacheKey) -> Option<T> {
        let bytes = fs::read(self.path(key, "json")).ok().filter(|_| self.has_states(key))?;
        serde_json::from_slice(&bytes).ok()
    }

    pub fn put_resume_point(&self, key: CacheKey, resume_point: &impl Serialize) -> Result<()> {
        write_json(&self.path(key, "json"), resume_point)
    }

    pub fn clear(&self) -> Result<()> {
        match fs::remove_dir_all(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => {
                result.with_context(|| format!("cannot remove {}; delete it", self.0.display()))
            }
        }
    }

    fn path(&self, CacheKey(key): CacheKey, extension: &str) -> PathBuf {
        self.0.join(format!("{key:016x}.{extension}"))
    }
}
