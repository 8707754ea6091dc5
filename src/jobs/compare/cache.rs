//! Keeps the sides' hidden states on the disk until the comparison is written, so that it can resume.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::states::HiddenStates;
use crate::jobs::cache::{Cache, CacheKey};
use crate::records::storage::unwritable;

/// Each of its files is whole, or absent.
pub struct StateCache(Cache);

impl StateCache {
    pub fn of(comparison: &Path) -> Self {
        Self(Cache { folder: comparison.join(".states") })
    }

    pub fn has_states(&self, key: CacheKey) -> bool {
        self.0.path(key, "f32").is_file()
    }

    pub fn states(&self, key: CacheKey, hidden_size: usize) -> Result<HiddenStates> {
        HiddenStates::read(&self.0.path(key, "f32"), hidden_size)
    }

    pub fn put_states(&self, key: CacheKey, states: &HiddenStates) -> Result<()> {
        fs::create_dir_all(&self.0.folder).with_context(|| unwritable(&self.0.folder))?;
        states.save(&self.0.path(key, "f32"))
    }

    /// Returns how far a pass had come that went on after its states were saved.
    pub fn resume_point<T: DeserializeOwned>(&self, key: CacheKey) -> Option<T> {
        self.0.get(key).filter(|_| self.has_states(key))
    }

    pub fn put_resume_point(&self, key: CacheKey, resume_point: &impl Serialize) -> Result<()> {
        self.0.put(key, resume_point).map(drop)
    }

    pub fn clear(&self) -> Result<()> {
        let folder = &self.0.folder;
        match fs::remove_dir_all(folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => {
                result.with_context(|| format!("cannot remove {}; delete it", folder.display()))
            }
        }
    }
}
