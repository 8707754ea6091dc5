//! A JSON object of settings, read with errors that name the file and the key.

use std::collections::HashSet;
use std::sync::{Mutex, PoisonError};

use anyhow::{Result, ensure};
use corvid_diagnostics::{OrRefuse, refuse};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::findings::Findings;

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

/// Python writes `NaN` and `Infinity`, which JSON lacks. As strings they fail only where a number
/// is read from them.
fn quote_non_finite(text: &str) -> String {
    let (mut quoted, mut in_string, mut escaped) = (String::new(), false, false);
    let mut rest = text;
    while let Some(next) = rest.chars().next() {
        let is_next = |word: &&str| !in_string && rest.starts_with(word);
        if let Some(word) = ["NaN", "Infinity", "-Infinity"].into_iter().find(is_next) {
            quoted.extend(["\"", word, "\""]);
            rest = &rest[word.len()..];
            continue;
        }
        in_string ^= next == '"' && !escaped;
        escaped = next == '\\' && !escaped;
        quoted.push(next);
        rest = &rest[next.len_utf8()..];
    }
    quoted
}

#[derive(Debug)]
pub struct Config {
    origin: String,
    values: Map<String, Value>,
    asked: Mutex<HashSet<String>>,
    findings: Findings,
}

impl Config {
    pub fn new(origin: String, values: Map<String, Value>) -> Self {
        Self { origin, values, asked: Mutex::default(), findings: Findings::default() }
    }

    /// Sends what is found in this config and its sections to `findings`.
    pub fn reporting_to(self, findings: &Findings) -> Self {
        Self { findings: findings.clone(), ..self }
    }

    pub fn findings(&self) -> &Findings {
        &self.findings
    }

    /// Sends a note whose subject is this config.
    pub fn note(&self, predicate: impl std::fmt::Display) {
        self.findings.note(format!("{} {predicate}", self.origin));
    }

    pub fn parse(origin: String, text: &str) -> Result<Self> {
        check_json_size(text.as_bytes())
            .or_refuse(|cause| format!("{origin} is unusable: {cause}; fetch or mend the file"))?;
        let values =
            serde_json::from_str(text).or_else(|_| serde_json::from_str(&quote_non_finite(text)));
        let values = values.or_refuse(|cause| {
            format!("{origin} is not a JSON object: {cause}; fetch or mend the file")
        })?;
        Ok(Self::new(origin, values))
    }

    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// Reads a key. A null counts as absent.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.ignore(&[key]);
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

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.values.keys().map(String::as_str)
    }

    /// Accounts for keys that change nothing in this model.
    pub fn ignore(&self, keys: &[&str]) {
        let mut asked = self.asked.lock().unwrap_or_else(PoisonError::into_inner);
        asked.extend(keys.iter().map(|&key| key.into()));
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

    /// Reads a dimension under any of its spellings, which must agree.
    pub fn size(&self, keys: &[&str], default: Option<usize>) -> Result<usize> {
        let mut found = None;
        for key in keys {
            let Some(stated) = self.get::<f64>(key)? else { continue };
            let size = stated as usize;
            if size as f64 != stated || !(1..=MAX_SIZE).contains(&size) {
                refuse!("{}: '{key}' cannot be {}; correct it", self.origin, self.values[*key]);
            }
            if let Some((other, _)) = found.replace((key, size)).filter(|&(_, own)| own != size) {
                refuse!("{}: '{other}' and '{key}' disagree; remove the wrong one", self.origin);
            }
        }
        found.map(|(_, size)| size).or(default).map_or_else(|| self.require(keys[0]), Ok)
    }

    /// An empty section counts as absent.
    pub fn section(&self, key: &str) -> Result<Option<Self>> {
        let values = self.get::<Map<_, _>>(key)?.filter(|values| !values.is_empty());
        let origin = format!("'{key}' in {}", self.origin);
        Ok(values.map(|values| Self::new(origin, values).reporting_to(&self.findings)))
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

#[test]
fn pythons_numbers_that_json_lacks_fail_only_where_they_are_read() {
    let text = r#"{"a": [-Infinity, NaN], "b": "\\\" NaN \\", "c": Infinity, "d": 2}"#;
    let config = Config::parse("a file".into(), text).unwrap();
    assert_eq!(config.require::<String>("b").unwrap(), r#"\" NaN \"#);
    assert_eq!(config.size(&["d"], None).unwrap(), 2);
    assert!(config.get::<f32>("c").unwrap_err().to_string().contains("'c' is unusable"));
}
