//! Models on the Hugging Face hub, in the cache that Python's `huggingface_hub` also uses.

mod client;
mod download;
#[cfg(test)]
mod tests;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hf_hub::{Cache, CacheRepo, Repo, RepoType};

use self::client::Client;
use crate::{notice, refuse};

/// Where the hub and its cache are, and who asks. It has no `Debug`, which would show the token.
#[derive(Clone)]
pub struct Hub {
    endpoint: String,
    cache: PathBuf,
    token: Option<String>,
    offline: bool,
}

impl Hub {
    pub fn from_env() -> Result<Self> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
        let home = (variable("HF_HOME").map(PathBuf::from))
            .or_else(|| {
                variable("XDG_CACHE_HOME").map(|cache| Path::new(&cache).join("huggingface"))
            })
            .or_else(|| Some(std::env::home_dir()?.join(".cache/huggingface")))
            .context("there is no home folder for the model cache; set HF_HOME")?;
        let is_on = |value: String| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase());
        let endpoint = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        Ok(Self {
            endpoint: endpoint.trim_end_matches('/').into(),
            cache: variable("HF_HUB_CACHE").map_or_else(|| home.join("hub"), PathBuf::from),
            token: (variable("HF_TOKEN").map(|token| token.trim().into()))
                .or_else(|| Cache::new(home.join("hub")).token()),
            offline: variable("HF_HUB_OFFLINE").is_some_and(is_on),
        })
    }

    pub fn offline(self) -> Self {
        Self { offline: true, ..self }
    }
}

/// One commit of one model.
pub struct Repository {
    id: String,
    commit: String,
    folder: PathBuf,
    cached: CacheRepo,
    /// `None` while offline.
    client: Option<Client>,
}

impl Repository {
    /// Pins `revision` to a commit, so that all files come from the same one.
    pub fn open(hub: Hub, id: &str, revision: &str) -> Result<Self> {
        let repo = Repo::with_revision(id.into(), RepoType::Model, revision.into());
        let folder = hub.cache.join(repo.folder_name());
        let cached = Cache::new(hub.cache.clone()).repo(repo);
        let mut client = (!hub.offline).then(|| Client::new(hub, id));
        let known = fs::read_to_string(folder.join("refs").join(revision)).ok();
        let known =
            known.map(|commit| commit.trim().to_owned()).filter(|commit| is_hex(commit, 40));

        let commit = match (&client, known) {
            _ if is_hex(revision, 40) => revision.into(),
            (None, Some(commit)) => commit,
            (None, None) => {
                refuse!("{id} is not in the cache, and HF_HUB_OFFLINE is set; unset it")
            }
            (Some(online), known) => match (online.commit(revision), known) {
                (Ok(commit), known) => {
                    if known.as_ref() != Some(&commit) {
                        cached.create_ref(&commit).with_context(|| unwritable(&folder))?;
                    }
                    commit
                }
                (Err(error), Some(commit)) => {
                    notice(format!("note: using the cached {id}, since {error:#}"));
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

    pub fn snapshot(&self) -> PathBuf {
        self.cached.pointer_path(&self.commit)
    }

    fn absence_marker(&self, name: &str) -> PathBuf {
        self.folder.join(".no_exist").join(&self.commit).join(name)
    }

    /// Whether the file can be neither asked for, nor found or ruled out in the cache.
    pub fn is_unknown(&self, name: &str) -> bool {
        self.is_offline()
            && !self.snapshot().join(name).exists()
            && !self.absence_marker(name).exists()
    }

    pub fn list(&self) -> Result<Vec<String>> {
        let Some(client) = &self.client else { return Ok(Vec::new()) };
        let listing = client.listing(&self.commit)?;
        let files = listing["siblings"].as_array().into_iter().flatten();
        Ok(files.filter_map(|file| file["rfilename"].as_str().map(String::from)).collect())
    }

    /// `None` if the file is in the cache, or cannot be asked for.
    pub fn stream_uncached(&self, name: &str) -> Result<Option<impl std::io::Read + use<>>> {
        let client = self.client.as_ref().filter(|_| !self.snapshot().join(name).is_file());
        client.map(|client| Ok(client.read(&self.commit, name, 0)?.1)).transpose()
    }

    pub fn fetch(&self, name: &str) -> Result<Option<PathBuf>> {
        let path = self.snapshot().join(name);
        let absence = self.absence_marker(name);
        if path.is_file() {
            return Ok(Some(path));
        }
        let Some(client) = self.client.as_ref().filter(|_| !absence.exists()) else {
            return Ok(None);
        };
        let Some(file) = client.describe(&self.commit, name)? else {
            // The marker only saves asking again. It is for a commit that has given us other files.
            if self.snapshot().is_dir() {
                let _ = create_parent(&absence).and_then(|()| fs::write(&absence, ""));
            }
            return Ok(None);
        };
        let blob = self.folder.join("blobs").join(&file.hash);
        download::download(client, &file, &self.folder, &blob)?;
        link(&blob, &path, name).with_context(|| unwritable(&self.folder))?;
        Ok(Some(path))
    }
}

pub fn is_hex(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn unwritable(folder: &Path) -> String {
    format!(
        "cannot write to {}; free some space, or set HF_HOME to another place",
        folder.display()
    )
}

fn create_parent(path: &Path) -> std::io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

/// Makes the snapshot's entry for a blob: a relative link where there are links.
fn link(blob: &Path, entry: &Path, name: &str) -> std::io::Result<()> {
    create_parent(entry)?;
    if entry.is_symlink() && !entry.exists() {
        fs::remove_file(entry)?;
    }
    let up = "../".repeat(name.split('/').count() + 1);
    let relative = Path::new(&up).join("blobs").join(blob.file_name().unwrap_or_default());
    #[cfg(unix)]
    let linked = std::os::unix::fs::symlink(relative, entry);
    #[cfg(windows)]
    let linked = std::os::windows::fs::symlink_file(relative, entry);
    // Another process may have been quicker.
    linked.or_else(|_| if entry.is_file() { Ok(()) } else { fs::rename(blob, entry) })
}
