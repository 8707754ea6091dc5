//! One commit of a repository on the hub, and its files.

use std::fs;
use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, Result};
use corvid_diagnostics::{Cancelled, Monitor, refuse};
use hf_hub::{Cache, CacheRepo, Repo, RepoType};

use crate::cache::{create_parent, link, unwritable};
use crate::checksum::is_sha1;
use crate::client::Client;
use crate::download::download;
use crate::settings::Hub;

/// One commit of a model's repository.
pub struct Repository {
    id: String,
    commit: String,
    folder: PathBuf,
    cached: CacheRepo,
    /// There is no client while offline.
    client: Option<Client>,
}

impl Repository {
    /// Pins `revision` to a commit, so that all files come from the same one.
    pub fn open(hub: Hub, id: &str, revision: &str, monitor: &Monitor) -> Result<Self> {
        let repo = Repo::with_revision(id.into(), RepoType::Model, revision.into());
        let folder = hub.cache.join(repo.folder_name());
        let cached = Cache::new(hub.cache.clone()).repo(repo);
        let mut client = (!hub.offline).then(|| Client::new(hub, id, monitor));
        let cached_commit = fs::read_to_string(folder.join("refs").join(revision)).ok();
        let cached_commit =
            cached_commit.map(|commit| commit.trim().to_owned()).filter(|commit| is_sha1(commit));

        let commit = match (&client, cached_commit) {
            _ if is_sha1(revision) => revision.into(),
            (None, Some(commit)) => commit,
            (None, None) => {
                refuse!("{id} is not in the cache, and HF_HUB_OFFLINE is set; unset it")
            }
            (Some(online), cached_commit) => match (online.commit(revision), cached_commit) {
                (Ok(commit), cached_commit) => {
                    if cached_commit.as_ref() != Some(&commit) {
                        cached.create_ref(&commit).with_context(|| unwritable(&folder))?;
                    }
                    commit
                }
                (Err(error), _) if error.is::<Cancelled>() => return Err(error),
                (Err(error), Some(commit)) => {
                    monitor.note(format!("using the cached {id}, since {error:#}"));
                    client = None;
                    commit
                }
                (Err(error), None) => return Err(error),
            },
        };
        Ok(Self { id: id.into(), commit, folder, cached, client })
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn commit(&self) -> &str {
        &self.commit
    }

    pub fn is_offline(&self) -> bool {
        self.client.is_none()
    }

    /// Returns the cache's folder for this commit's files.
    pub fn snapshot(&self) -> PathBuf {
        self.cached.pointer_path(&self.commit)
    }

    pub(crate) fn absence_marker(&self, name: &str) -> PathBuf {
        self.folder.join(".no_exist").join(&self.commit).join(name)
    }

    /// Returns whether the hub is out of reach and the cache knows nothing of the file.
    pub fn is_unknown(&self, name: &str) -> bool {
        self.is_offline()
            && !self.snapshot().join(name).exists()
            && !self.absence_marker(name).exists()
    }

    /// Lists the files that the hub has. The list is empty while offline.
    pub fn list(&self) -> Result<Vec<String>> {
        let Some(client) = &self.client else { return Ok(Vec::new()) };
        let listing = client.listing(&self.commit)?;
        let files = listing["siblings"].as_array().into_iter().flatten();
        Ok(files.filter_map(|file| file["rfilename"].as_str().map(String::from)).collect())
    }

    /// Reads a file without storing it. Returns `None` if it is cached or the hub is out of reach.
    pub fn stream_uncached(&self, name: &str) -> Result<Option<impl Read + use<>>> {
        let client = self.client.as_ref().filter(|_| !self.snapshot().join(name).is_file());
        client.map(|client| Ok(client.read(&self.commit, name, 0)?.1)).transpose()
    }

    /// Returns the file's path, after downloading it if need be, or `None` if there is no such file.
    pub fn fetch(&self, name: &str) -> Result<Option<PathBuf>> {
        let path = self.snapshot().join(name);
        let absence = self.absence_marker(name);
        if path.is_file() {
            return Ok(Some(path));
        }
        let Some(client) = self.client.as_ref().filter(|_| !absence.exists()) else {
            return Ok(None);
        };
        let Some(file) = client.metadata(&self.commit, name)? else {
            // The marker only saves a request. It is written only for a commit that has given other
            // files.
            if self.snapshot().is_dir() {
                let _ = create_parent(&absence).and_then(|()| fs::write(&absence, ""));
            }
            return Ok(None);
        };
        let blob = self.folder.join("blobs").join(&file.hash);
        download(client, &file, &self.folder, &blob)?;
        link(&blob, &path, name).with_context(|| unwritable(&self.folder))?;
        Ok(Some(path))
    }
}
