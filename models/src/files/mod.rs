//! A model's files, in a folder or on the hub.

mod content;

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;

use self::content::refuse_lfs_pointer;
pub use self::content::{read_bytes, read_text, sha256};
use crate::config::Config;
use crate::hub::Repository;
use crate::{notice, refuse};

pub enum Files {
    Folder(PathBuf),
    Hub(Box<Repository>),
}

impl Files {
    /// Where the file is on this machine, after downloading it if need be.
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

    /// The file's content, of which only what is read is downloaded.
    pub fn stream(&self, name: &str) -> Result<Box<dyn Read>> {
        if let Self::Hub(repository) = self
            && let Some(remote) = repository.stream_uncached(name)?
        {
            return Ok(Box::new(remote));
        }
        Ok(Box::new(File::open(self.require(name)?)?))
    }

    /// The files that are on this machine already.
    pub fn at_hand(&self) -> Vec<String> {
        match self {
            Self::Folder(folder) => names_in(folder, 0),
            Self::Hub(repository) => names_in(&repository.snapshot(), 1),
        }
    }

    pub fn list(&self) -> Result<Vec<String>> {
        match self {
            Self::Hub(repository) if !repository.is_offline() => repository.list(),
            _ => Ok(self.at_hand()),
        }
    }

    pub fn require(&self, name: &str) -> Result<PathBuf> {
        match self.fetch(name)? {
            Some(path) => Ok(path),
            None => Err(self.lacks(name)),
        }
    }

    pub fn lacks(&self, what: &str) -> anyhow::Error {
        let fix = match self {
            Self::Hub(repository) if repository.is_offline() => {
                "only its cached part can be read while offline, so connect and unset HF_HUB_OFFLINE"
            }
            _ => "check that it is a whole language model",
        };
        crate::BadInput(format!("{self} has no {what}; {fix}")).into()
    }

    /// Offline, a file that was never downloaded looks like one that the model lacks.
    pub fn warn_of_gaps(&self, names: &[&str]) {
        for name in names {
            if matches!(self, Self::Hub(repository) if repository.is_unknown(name)) {
                notice(format!(
                    "warning: {name} of {self} is not cached, so prompts or end tokens may be wrong; run once online"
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

/// The files in a folder, and in its subfolders down to `depth`.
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
