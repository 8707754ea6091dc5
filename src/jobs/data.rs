//! Fetches the items and answers that the papers' authors published.

use std::env;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use corvid_diagnostics::{BadInput, Cancelled, Monitor, refuse};
use corvid_hub::HttpClient;
use corvid_tasks::{EnvironmentError, Published, Repository};

/// Puts the files of the tasks `names`, or of all, in the cache, and returns their paths.
pub fn fetch(names: &[String], from: Option<&Path>, monitor: &Monitor) -> Result<Vec<PathBuf>> {
    let known = Published::studies();
    let mut studies = Vec::from_iter(names.iter().flat_map(|name| name.split('/').next()));
    if studies.is_empty() || studies.contains(&"all") {
        studies.clone_from(&known);
    }
    if let Some(unknown) = studies.iter().find(|study| !known.contains(study)) {
        refuse!("'{unknown}' has no published files; choose from {}", known.join(", "));
    }
    published(monitor).fetch(&studies, from).map_err(task_error)
}

pub fn published(monitor: &Monitor) -> Published {
    let chosen = env::var_os("CORVID_CACHE").filter(|path| !path.is_empty()).map(PathBuf::from);
    let cache = chosen.unwrap_or_else(|| dirs::cache_dir().unwrap_or_default().join("corvid"));
    let monitor = monitor.clone();
    Published::new(cache.join("published"), Box::new(move |from| download(from, &monitor)))
}

fn download(repository: &Repository, monitor: &Monitor) -> Result<Box<dyn Read>> {
    let Repository { name, commit, .. } = repository;
    let host = env::var("CORVID_DATA_ENDPOINT").unwrap_or("https://codeload.github.com".into());
    monitor.info(format!("downloading {name} at {commit:.7}"));
    let response = HttpClient::from_env()
        .get(&format!("{}/{name}/tar.gz/{commit}", host.trim_end_matches('/')))?;
    ensure!(response.status().is_success(), "the server answered {}", response.status());
    Ok(Box::new(response.into_body().into_reader()))
}

/// Takes an error from the tasks, which is the user's to mend unless it says otherwise.
pub fn task_error(error: anyhow::Error) -> anyhow::Error {
    if error.is::<EnvironmentError>() || error.is::<Cancelled>() {
        error
    } else {
        BadInput(format!("{error:#}")).into()
    }
}
