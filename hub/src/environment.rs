//! Environment variables, read as Python's libraries read them.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use corvid_diagnostics::refuse;

/// The type has no `Debug`, which would show tokens and passwords.
#[derive(Clone, Default)]
pub struct Environment {
    pub variables: HashMap<String, String>,
    pub home: Option<PathBuf>,
}

impl Environment {
    pub fn current() -> Self {
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        Self { variables: variables.collect(), home: std::env::home_dir() }
    }

    /// Returns the value of the first of these variables that is not blank.
    pub fn first(&self, names: &[&str]) -> Option<&str> {
        let values = names.iter().filter_map(|&name| self.variables.get(name));
        values.map(|value| value.trim()).find(|value| !value.is_empty())
    }

    pub fn is_on(&self, names: &[&str]) -> bool {
        let value = self.first(names).unwrap_or_default().to_lowercase();
        ["1", "on", "yes", "true"].contains(&&*value)
    }

    /// Expands `~` and `$NAME`, which a Dockerfile or a `.env` file leaves as they are.
    pub fn path(&self, names: &[&str]) -> Option<PathBuf> {
        let home = || self.home.as_ref()?.to_str();
        let variable = |name: &str| self.variables.get(name);
        Some((*shellexpand::full_with_context_no_errors(self.first(names)?, home, variable)).into())
    }

    /// A value of 0 stands for the default.
    pub fn seconds(&self, name: &str) -> Result<Option<Duration>> {
        match self.first(&[name]).map(str::parse::<u32>) {
            None | Some(Ok(0)) => Ok(None),
            Some(Ok(seconds)) => Ok(Some(Duration::from_secs(seconds.into()))),
            Some(Err(_)) => refuse!("{name} is not a whole number of seconds; set it like 30"),
        }
    }
}
