//! A model's files, in a folder or on the hub.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::Result;
use sha2::{Digest, Sha256};

use crate::config::Config;
use crate::hub::Repository;
use crate::{Blame, refuse};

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
        match self {
            Self::Folder(folder) => Ok(Some(folder.join(name)).filter(|path| path.is_file())),
            Self::Hub(repository) => repository.fetch(name),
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
            _ => "check that it is a whole language model in the transformers layout",
        };
        crate::BadInput(format!("{self} has no {what}; {fix}")).into()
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

/// Reads UTF-8, with or without a byte-order mark.
pub fn read_text(path: &Path) -> Result<String> {
    let text = fs::read_to_string(path)
        .blame(|cause| format!("cannot read {}: {cause}; it must be UTF-8 text", path.display()))?;
    Ok(text.strip_prefix('\u{feff}').map(String::from).unwrap_or(text))
}

/// A file's SHA-256. The hub's cache names large files by theirs, which spares reading them.
pub fn sha256(path: &Path) -> Result<String> {
    let real = fs::canonicalize(path)?;
    let in_cache = real.parent().is_some_and(|folder| folder.ends_with("blobs"));
    match real.file_name().and_then(|name| name.to_str()) {
        Some(name) if in_cache && crate::hub::is_hex(name, 64) => Ok(name.into()),
        _ => {
            let mut hasher = Sha256::new();
            std::io::copy(&mut File::open(path)?, &mut hasher)?;
            Ok(format!("{:x}", hasher.finalize()))
        }
    }
}
