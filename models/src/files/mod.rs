//! A model's files, in a folder or on the hub.

mod content;

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use corvid_diagnostics::{BadInput, Monitor, refuse};
use corvid_hub::{Hub, Repository};

use self::content::refuse_lfs_pointer;
pub use self::content::{read_bytes, read_text};
use crate::config::Config;

pub enum Files {
    Folder(PathBuf),
    Hub(Box<Repository>),
}

impl Files {
    pub fn on_hub(id: &str, revision: &str, monitor: &Monitor) -> Result<Self> {
        Ok(Self::Hub(Box::new(Repository::open(Hub::from_env()?, id, revision, monitor)?)))
    }

    /// Returns the file's path on this machine, after downloading it if need be.
    pub fn fetch(&self, name: &str) -> Result<Option<PathBuf>> {
        if Path::new(name).components().any(|part| !matches!(part, std::path::Component::Normal(_)))
        {
            refuse!("{self} refers to '{name}', which lies outside it; fetch the model again");
        }
        let path = match self {
            Self::Folder(folder) => Some(folder.join(name)).filter(|path| path.is_file()),
            Self::Hub(repository) => repository.fetch(name)?,
        };
        path.as_deref().map_or(Ok(()), refuse_lfs_pointer)?;
        Ok(path)
    }

    /// Opens the file. Only the part that is read is downloaded.
    pub fn stream(&self, name: &str) -> Result<Box<dyn Read>> {
        if let Self::Hub(repository) = self
            && let Some(remote) = repository.stream_uncached(name)?
        {
            return Ok(Box::new(remote));
        }
        Ok(Box::new(File::open(self.require(name)?)?))
    }

    /// Lists the files that are on this machine already.
    pub fn local_names(&self) -> Vec<String> {
        match self {
            Self::Folder(folder) => names_in(folder, 0),
            Self::Hub(repository) => names_in(&repository.snapshot(), 1),
        }
    }

    pub fn list(&self) -> Result<Vec<String>> {
        match self {
            Self::Hub(repository) if !repository.is_offline() => repository.list(),
            _ => Ok(self.local_names()),
        }
    }

    pub fn require(&self, name: &str) -> Result<PathBuf> {
        match self.fetch(name)? {
            Some(path) => Ok(path),
            None => Err(self.missing(name)),
        }
    }

    pub fn missing(&self, what: &str) -> anyhow::Error {
        let fix = match self {
            Self::Hub(repository) if repository.is_offline() => {
                "only its cached part can be read while offline, so connect and unset HF_HUB_OFFLINE"
            }
            _ => "check that it is a whole language model",
        };
        BadInput(format!("{self} has no {what}; {fix}")).into()
    }

    /// Offline, a file that was never downloaded looks like one that the model lacks.
    pub fn warn_if_uncached(&self, names: &[&str], monitor: &Monitor) {
        for name in names {
            if matches!(self, Self::Hub(repository) if repository.is_unknown(name)) {
                monitor.warn(format!(
                    "{name} of {self} is not cached, so prompts or end tokens may be wrong; run once online"
                ));
            }
        }
    }

    pub fn text(&self, name: &str) -> Result<Option<String>> {
        self.fetch(name)?.map(|path| read_text(&path)).transpose()
    }

    /// A file that is absent reads as an empty object.
    pub fn json(&self, name: &str) -> Result<Config> {
        Config::parse(format!("{name} of {self}"), self.text(name)?.as_deref().unwrap_or("{}"))
    }

    pub fn revision(&self) -> Option<&str> {
        match self {
            Self::Folder(_) => None,
            Self::Hub(repository) => Some(repository.commit()),
        }
    }
}

impl std::fmt::Display for Files {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Folder(folder) => folder.display().fmt(formatter),
            Self::Hub(repository) => repository.id().fmt(formatter),
        }
    }
}

/// Lists the files in a folder, and in its subfolders down to `depth`.
fn names_in(folder: &Path, depth: usize) -> Vec<String> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if entry.path().is_file() {
            names.push(name);
        } else if depth > 0 {
            names.extend(
                names_in(&entry.path(), depth - 1).iter().map(|inner| format!("{name}/{inner}")),
            );
        }
    }
    names
}
