//! Opens the data sets of definitions: on the hub, or in the folder that `--datasets` names.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use corvid_diagnostics::{BadInput, Cancelled, Monitor, refuse};
use corvid_hub::{Hub, Repository};
use corvid_tasks::{DatasetRepository, Datasets, EnvironmentError};
use itertools::Itertools;
use walkdir::WalkDir;

pub fn datasets(folder: Option<PathBuf>, monitor: Monitor) -> Datasets {
    Arc::new(move |id, revision| {
        let Some(folder) = folder.as_ref().map(|folder| folder.join(id)) else {
            let repository = Repository::open_dataset(
                Hub::from_env()?,
                id,
                revision.unwrap_or("main"),
                &monitor,
            )
            .map_err(unless_bad_input)?;
            return Ok(Box::new(OnHub(repository)));
        };
        if !folder.is_dir() {
            refuse!(
                "{} is no folder; put the files of {id} there, or leave out --datasets",
                folder.display()
            );
        }
        if revision.is_some() {
            monitor.note(format!(
                "{id} is read from --datasets, whatever revision its definition names"
            ));
        }
        Ok(Box::new(InFolder(folder)))
    })
}

struct OnHub(Repository);

impl DatasetRepository for OnHub {
    fn list(&self) -> Result<Vec<String>> {
        if self.0.is_offline() {
            files_under(&self.0.snapshot())
        } else {
            self.0.list().map_err(unless_bad_input)
        }
    }

    fn fetch(&self, name: &str) -> Result<Option<PathBuf>> {
        self.0.fetch(name).map_err(unless_bad_input)
    }
}

/// A hub that is out of reach is no fault of the definition.
fn unless_bad_input(error: anyhow::Error) -> anyhow::Error {
    if error.is::<BadInput>() || error.is::<Cancelled>() {
        error
    } else {
        EnvironmentError(format!("{error:#}")).into()
    }
}

struct InFolder(PathBuf);

impl DatasetRepository for InFolder {
    fn list(&self) -> Result<Vec<String>> {
        files_under(&self.0)
    }

    fn fetch(&self, name: &str) -> Result<Option<PathBuf>> {
        Ok(Some(self.0.join(name)).filter(|path| path.is_file()))
    }
}

/// Hidden files are those of git, of a download's cache, or of macOS.
fn files_under(folder: &Path) -> Result<Vec<String>> {
    let entries = WalkDir::new(folder).min_depth(1).follow_links(true).into_iter();
    let entries =
        entries.filter_entry(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let files = entries.filter_ok(|entry| entry.file_type().is_file());
    files
        .map(|entry| {
            Ok(entry?.path().strip_prefix(folder)?.iter().map(|part| part.display()).join("/"))
        })
        .collect()
}
