//! Where the sides' work for the KL waits, until the comparison is written.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::States;
use crate::storage::{unwritable, write_json};

/// Names a piece of work by all that it depends on, so that a later call finds it, and nothing stale.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Stamp(u64);

impl Stamp {
    /// A build with another hasher, whose states have other keys, also has other stamps.
    pub fn of(causes: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        (env!("CARGO_PKG_VERSION"), causes).hash(&mut hasher);
        Self(hasher.finish())
    }
}

/// Each of its files is whole, or absent.
pub struct Shelf(PathBuf);

impl Shelf {
    pub fn of(comparison: &Path) -> Self {
        Self(comparison.join(".states"))
    }

    pub fn has_states(&self, stamp: Stamp) -> bool {
        self.path(stamp, "f32").is_file()
    }

    pub fn states(&self, stamp: Stamp, width: usize) -> Result<States> {
        States::read(&self.path(stamp, "f32"), width)
    }

    pub fn put_states(&self, stamp: Stamp, states: &States) -> Result<()> {
        fs::create_dir_all(&self.0).with_context(|| unwritable(&self.0))?;
        states.save(&self.path(stamp, "f32"))
    }

    /// How far a pass had come, that went on after its states were saved.
    pub fn bookmark<T: DeserializeOwned>(&self, stamp: Stamp) -> Option<T> {
        let bytes = fs::read(self.path(stamp, "json")).ok().filter(|_| self.has_states(stamp))?;
        serde_json::from_slice(&bytes).ok()
    }

    pub fn put_bookmark(&self, stamp: Stamp, bookmark: &impl Serialize) -> Result<()> {
        write_json(&self.path(stamp, "json"), bookmark)
    }

    pub fn clear(&self) -> Result<()> {
        match fs::remove_dir_all(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => {
                result.with_context(|| format!("cannot remove {}; delete it", self.0.display()))
            }
        }
    }

    fn path(&self, Stamp(stamp): Stamp, extension: &str) -> PathBuf {
        self.0.join(format!("{stamp:016x}.{extension}"))
    }
}
