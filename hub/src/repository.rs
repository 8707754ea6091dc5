//! One commit of a repository on the hub, and its files.

use std::fs;
use std::io::Read;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use corvid_diagnostics::{Cancelled, Monitor, refuse};
use hf_hub::{Cache, CacheRepo, Repo, RepoType};

use crate::cache::create_parent;
use crate::checksum::is_sha1;
use crate::client::Client;
use crate::download::download;
use crate::settings::Hub;
use crate::transport::{Patience, Unavailable};

const OFFLINE: &str = "HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE";

/// One commit of a model's or a data set's repository.
pub struct Repository {
    id: String,
    commit: String,
    folder: PathBuf,
    cached: CacheRepo,
    symlinks: bool,
    client: Client,
    /// The hub has not confirmed the commit, which the cache holds. If the hub then turns out to be
    /// unavailable, the cache stands in for it.
    may_fall_back: bool,
    offline: AtomicBool,
}

impl Repository {
    /// Pins `revision` to a commit, so that all files come from the same one.
    pub fn open(hub: Hub, id: &str, revision: &str, monitor: &Monitor) -> Result<Self> {
        Self::of_kind(RepoType::Model, hub, id, revision, monitor)
    }

    /// Does the same for a data set.
    pub fn open_dataset(hub: Hub, id: &str, revision: &str, monitor: &Monitor) -> Result<Self> {
        Self::of_kind(RepoType::Dataset, hub, id, revision, monitor)
    }

    fn of_kind(
        kind: RepoType,
        hub: Hub,
        id: &str,
        revision: &str,
        monitor: &Monitor,
    ) -> Result<Self> {
        let repo = Repo::with_revision(id.into(), kind, revision.into());
        let folder = hub.cache.join(repo.folder_name());
        let cached = Cache::new(hub.cache.clone()).repo(repo);
        let Hub { mut offline, symlinks, .. } = hub;
        let client = Client::new(hub, kind, id, monitor);
        let known = fs::read_to_string(folder.join("refs").join(revision)).unwrap_or_default();
        let known = known.trim();
        let is_usable = is_sha1(known) && (offline || cached.pointer_path(known).is_dir());

        let (commit, is_confirmed) = match is_usable.then(|| known.to_owned()) {
            _ if is_sha1(revision) => (revision.into(), false),
            Some(commit) if offline => (commit, false),
            None if offline => refuse!("{id} is not in the cache, and {OFFLINE} is set; unset it"),
            None => (client.commit(revision, Patience::Retry)?, true),
            Some(commit) => match client.commit(revision, Patience::OneTry) {
                Ok(commit) => (commit, true),
                Err(error) if error.is::<Cancelled>() => return Err(error),
                Err(error) => {
                    monitor.note(format!("using the cached {id}, since {error:#}"));
                    // A busy hub is still worth waiting for, should a file be missing.
                    offline = !error.downcast_ref().is_some_and(|own: &Unavailable| own.answered);
                    (commit, false)
                }
            },
        };
        if is_confirmed && commit != known {
            // A cache that is read-only may still hold every file.
            let _ = cached.create_ref(&commit);
        }
        let may_fall_back = !is_confirmed && cached.pointer_path(&commit).is_dir();
        let (id, offline) = (id.into(), offline.into());
        Ok(Self { id, commit, folder, cached, symlinks, client, may_fall_back, offline })
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn commit(&self) -> &str {
        &self.commit
    }

    pub fn is_offline(&self) -> bool {
        self.offline.load(Ordering::Relaxed)
    }

    /// Tells whether the cache stands in for a hub that was not asked, or did not answer.
    pub fn relies_on_cache(&self) -> bool {
        self.may_fall_back
    }

    fn online(&self) -> Option<&Client> {
        (!self.is_offline()).then_some(&self.client)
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
        let Some(client) = self.online() else { return Ok(Vec::new()) };
        let listing = client.listing(&self.commit, Patience::Retry)?;
        let files = listing["siblings"].as_array().into_iter().flatten();
        Ok(files.filter_map(|file| file["rfilename"].as_str().map(String::from)).collect())
    }

    /// Reads a file without storing it. Returns `None` if it is cached or the hub is out of reach.
    pub fn stream_uncached(&self, name: &str) -> Result<Option<impl Read + use<>>> {
        let client = self.online().filter(|_| !self.snapshot().join(name).is_file());
        client.map(|client| Ok(client.read(&self.commit, name, 0)?.1)).transpose()
    }

    /// Returns the file's path, after downloading it if need be, or `None` if there is no such file.
    pub fn fetch(&self, name: &str) -> Result<Option<PathBuf>> {
        let path = self.snapshot().join(name);
        let absence = self.absence_marker(name);
        if path.is_file() {
            return Ok(Some(path));
        }
        let Some(client) = self.online().filter(|_| !absence.exists()) else {
            return Ok(None);
        };
        let file = match client.metadata(&self.commit, name) {
            Err(error) if self.may_fall_back && error.is::<Unavailable>() => {
                let warning = format!("{name} of {} is not cached, and {error}", self.id);
                client.monitor().warn(warning);
                self.offline.store(true, Ordering::Relaxed);
                return Ok(None);
            }
            file => file?,
        };
        let Some(file) = file else {
            // The marker only saves a request. It is written only for a commit that has given other
            // files.
            if self.snapshot().is_dir() {
                let _ = create_parent(&absence).and_then(|()| fs::write(&absence, ""));
            }
            return Ok(None);
        };
        download(client, &file, &self.folder, &path, self.symlinks)?;
        Ok(Some(path))
    }
}
