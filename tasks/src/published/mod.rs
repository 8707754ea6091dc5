//! The authors' own files: fetched at a pinned commit, checked by SHA-256, and cached.

mod pins;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use anyhow::{Context, Result, bail};
use sha2::{Digest, Sha256};

pub use self::pins::Repository;
use self::pins::{PINS, Pin};
use crate::files::{self, Files, Npz};

/// A failure that is not the fault of the call or its input, such as the network's.
#[derive(Debug)]
pub struct EnvironmentError(pub String);

impl fmt::Display for EnvironmentError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl std::error::Error for EnvironmentError {}

/// Opens the `.tar.gz` of a repository at its commit, whose files are all in one top folder.
type Download = Box<dyn Fn(&Repository) -> Result<Box<dyn Read>> + Send + Sync>;

pub struct Published {
    cache: PathBuf,
    download: Download,
}

impl Published {
    pub fn new(cache: PathBuf, download: Download) -> Self {
        Self { cache, download }
    }

    /// Returns the studies that have published files.
    pub fn studies() -> Vec<&'static str> {
        let mut studies = Vec::from_iter(PINS.iter().map(|pin| pin.study));
        studies.dedup();
        studies
    }

    /// Caches what is missing of these studies, from the network or from a copy, and returns where
    /// each of their files is kept.
    pub fn fetch(&self, studies: &[&str], from: Option<&Path>) -> Result<Vec<PathBuf>> {
        let wanted = Vec::from_iter(PINS.iter().filter(|pin| studies.contains(&pin.study)));
        let missing =
            Vec::from_iter(wanted.iter().copied().filter(|pin| self.cached(pin).is_none()));
        for pins in missing.chunk_by(|a, b| a.repository == b.repository) {
            self.obtain(pins, from)?;
        }
        Ok(wanted.iter().map(|pin| self.place(pin)).collect())
    }

    /// Returns a pinned folder's files, by their paths in the repository. They are fetched on first
    /// use.
    pub(crate) fn folder(&self, study: &str, path: &str) -> Result<Files> {
        let pin = PINS.iter().find(|pin| pin.study == study && pin.path == path);
        let pin =
            pin.with_context(|| EnvironmentError(format!("{study} has no published {path}")))?;
        if let Some(files) = self.cached(pin) {
            return Ok(files);
        }
        self.fetch(&[study], None)?;
        self.cached(pin).with_context(|| unwritable(&self.cache))
    }

    /// Returns a pinned file, by its path in the repository. It is fetched on first use.
    pub(crate) fn file(&self, study: &str, path: &str) -> Result<Vec<u8>> {
        Ok(self.folder(study, path)?.into_values().next().unwrap_or_default())
    }

    pub(crate) fn npz(&self, study: &str, path: &str) -> Result<Npz> {
        Npz::new(path, self.file(study, path)?)
    }

    fn cached(&self, pin: &Pin) -> Option<Files> {
        let bytes = fs::read(self.place(pin)).ok()?;
        let files = if pin.is_packed() {
            files::unpack(&bytes[..], &|_| true).ok()?
        } else {
            Files::from([(pin.path.into(), bytes)])
        };
        pin.matches(&files).then_some(files)
    }

    fn place(&self, pin: &Pin) -> PathBuf {
        let packed = || format!("{}.tar.gz", pin.path.trim_end_matches('/').replace('*', "x"));
        let name = if pin.is_packed() { packed() } else { pin.path.into() };
        self.cache.join(pin.repository.folder).join(name)
    }

    /// All the pins must be of one repository.
    fn obtain(&self, pins: &[&Pin], from: Option<&Path>) -> Result<()> {
        let repository = pins[0].repository;
        let wanted = |name: &str| pins.iter().any(|pin| pin.covers(name));
        let found = match from {
            Some(copy) => files::gather(&copy.join(repository.folder), &wanted)?,
            None => self.download(repository, &wanted)?,
        };
        for pin in pins {
            let own = found.iter().filter(|(name, _)| pin.covers(name));
            let own = Files::from_iter(own.map(|(name, bytes)| (name.clone(), bytes.clone())));
            if !pin.matches(&own) {
                let fault = if own.is_empty() {
                    "is missing"
                } else {
                    "does not have its published SHA-256"
                };
                let Repository { name, commit, folder } = repository;
                match from {
                    Some(copy) => bail!(
                        "{} {fault}; copy it again from {name} at {commit}",
                        copy.join(folder).join(pin.path).display()
                    ),
                    None => bail!(EnvironmentError(format!(
                        "{} in the download of {name} {fault}; try again",
                        pin.path
                    ))),
                }
            }
            self.store(pin, &own).with_context(|| unwritable(&self.cache))?;
        }
        Ok(())
    }

    fn download(&self, repository: &Repository, wanted: &dyn Fn(&str) -> bool) -> Result<Files> {
        fn inner(name: &str) -> &str {
            name.split_once('/').map_or("", |(_top, inner)| inner)
        }
        let files = (self.download)(repository)
            .and_then(|archive| files::unpack(archive, &|name| wanted(inner(name))));
        let files = files.map_err(|cause| {
            EnvironmentError(format!(
                "cannot download {} ({cause:#}); check the network, or run `corvid data fetch --from DIR` on a copy",
                repository.name
            ))
        })?;
        Ok(files.into_iter().map(|(name, bytes)| (inner(&name).into(), bytes)).collect())
    }

    fn store(&self, pin: &Pin, files: &Files) -> std::io::Result<()> {
        let place = self.place(pin);
        let draft = place.with_extension(format!("{}.draft", std::process::id()));
        fs::create_dir_all(place.parent().unwrap_or(&self.cache))?;
        if pin.is_packed() {
            fs::write(&draft, files::pack(files)?)?;
        } else {
            fs::write(&draft, &files[pin.path])?;
        }
        fs::rename(draft, place)
    }
}

fn unwritable(cache: &Path) -> EnvironmentError {
    EnvironmentError(format!(
        "cannot write to {} (free some space, or set CORVID_CACHE)",
        cache.display()
    ))
}

impl Pin {
    fn is_folder(&self) -> bool {
        self.path.ends_with('/')
    }

    /// Tells whether the pin is kept as an archive, as a folder is, and a file whose name Windows
    /// forbids.
    fn is_packed(&self) -> bool {
        self.is_folder() || self.path.contains('*')
    }

    fn covers(&self, name: &str) -> bool {
        name == self.path
            || (self.is_folder() && name.starts_with(self.path) && name.ends_with(".txt"))
    }

    fn matches(&self, files: &Files) -> bool {
        let hex = |bytes: &[u8]| format!("{:x}", Sha256::digest(bytes));
        if self.is_folder() {
            let lines = files.iter().map(|(name, bytes)| format!("{}  {name}\n", hex(bytes)));
            hex(String::from_iter(lines).as_bytes()) == self.sha256
        } else {
            files.get(self.path).is_some_and(|bytes| hex(bytes) == self.sha256)
        }
    }
}
