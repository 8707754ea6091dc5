//! A JSON object of settings, read with errors that name the file and the key.

use std::collections::HashSet;
use std::sync::{Mutex, PoisonError};

use anyhow::{Result, ensure};
use corvid_diagnostics::{OrRefuse, refuse};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// No real model comes near this in any dimension, and products of two such sizes still fit.
pub const MAX_SIZE: usize = 1 << 24;

/// Refuses JSON that would take gigabytes once parsed. Real tokenizers have up to half as much.
pub fn check_json_size(json: &[u8]) -> Result<()> {
    const MAX_VALUES: usize = 1 << 22;
    let values = || json.iter().filter(|byte| matches!(byte, b',' | b'[' | b'{')).count();
    ensure!(
        json.len() <= MAX_VALUES || values() <= MAX_VALUES,
        "it holds over {MAX_VALUES} values"
    );
    Ok(())
}

#[derive(Debug)]
pub struct Config {
    origin: String,
    values: Map<String, Value>,
    asked: Mutex<HashSet<String>>,
}

impl Config {
    pub fn new(origin: String, values: Map<String, Value>) -> Self {
        Self { origin, values, asked: Mutex::default() }
    }

    pub fn parse(origin: String, text: &str) -> Result<Self> {
        check_json_size(text.as_bytes())
            .or_refuse(|cause| format!("{origin} is unusable: {cause}; fetch or mend the file"))?;
        let values = serde_json::from_str(text).or_refuse(|cause| {
            format!("{origin} is not a JSON object: {cause}; fetch or mend the file")
        })?;
        Ok(Self::new(origin, values))
    }

    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// Reads a key. A null counts as absent.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.asked.lock().unwrap_or_else(PoisonError::into_inner).insert(key.into());
        Option::<T>::deserialize(self.values.get(key).unwrap_or(&Value::Null)).or_refuse(|cause| {
            format!("{}: '{key}' is unusable ({cause}); correct it", self.origin)
        })
    }

    pub fn or<T: DeserializeOwned>(&self, key: &str, default: T) -> Result<T> {
        Ok(self.get(key)?.unwrap_or(default))
    }

    pub fn has(&self, key: &str) -> bool {
        self.values.contains_key(key)
    }

    /// Gives each absent key the family's default. A null stays, since it switches a setting off.
    pub fn fill(&mut self, defaults: Value) {
        for (key, value) in defaults.as_object().into_iter().flatten() {
            self.values.entry(key).or_insert(value.clone());
        }
    }

    pub fn set(&mut self, key: &str, value: Value) {
        self.values.insert(key.into(), value);
    }

    pub fn positive(&self, key: &str) -> Result<Option<f32>> {
        match self.get::<f32>(key)? {
            Some(value) if value <= 0.0 || !value.is_finite() => {
                refuse!("{}: '{key}' cannot be {value}; correct it", self.origin)
            }
            value => Ok(value),
        }
    }

    /// Returns the keys that start with `prefix`, without it.
    pub fn under(&self, prefix: &str) -> Self {
        let values = self
            .values
            .iter()
            .filter_map(|(key, value)| Some((key.strip_prefix(prefix)?.into(), value.clone())));
        Self::new(self.origin.clone(), values.collect())
    }

    pub fn require<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        match self.get(key)? {
            Some(value) => Ok(value),
            None => refuse!("{} lacks '{key}'; add it", self.origin),
        }
    }

    /// Reads a dimension under the first of its spellings that is there.
    pub fn size(&self, keys: &[&str], default: Option<usize>) -> Result<usize> {
        for key in keys {
            match self.get::<usize>(key)? {
                Some(size @ 1..=MAX_SIZE) => return Ok(size),
                Some(size) => refuse!("{}: '{key}' cannot be {size}; correct it", self.origin),
                None => {}
            }
        }
        default.map_or_else(|| self.require(keys[0]), Ok)
    }

    pub fn section(&self, key: &str) -> Result<Option<Self>> {
        let values = self.get(key)?;
        Ok(values.map(|values| Self::new(format!("'{key}' in {}", self.origin), values)))
    }

    /// Lists the settings that nobody has asked for.
    pub fn unread(&self) -> Vec<(&str, &Value)> {
        let asked = self.asked.lock().unwrap_or_else(PoisonError::into_inner);
        let unread =
            self.values.iter().filter(|(key, value)| !value.is_null() && !asked.contains(*key));
        unread.map(|(key, value)| (key.as_str(), value)).collect()
    }

    pub fn unsupported(&self, key: &str, value: impl std::fmt::Display) -> anyhow::Error {
        crate::error::unsupported(format!("{} sets '{key}' to {value}", self.origin))
    }
}
