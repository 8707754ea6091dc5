//! `corvid data`, and where the published files come from.

use std::env;
use std::io::{Read, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Subcommand;
use corvid_diagnostics::{BadInput, refuse};
use corvid_hub::http_agent;
use corvid_tasks::{EnvironmentError, Published, Repository};

use crate::text::{notice, printable};

#[derive(Subcommand)]
pub enum Data {
    /// Put the authors' items and answers in the cache (CORVID_CACHE), and print their paths
    Fetch {
        /// Tasks, such as digit-matrices or n-back [default: all]
        #[arg(value_name = "NAME")]
        names: Vec<String>,
        /// Take them from a folder that holds copies of the repositories, not from the network
        #[arg(long, value_name = "DIR")]
        from: Option<PathBuf>,
    },
}

impl Data {
    pub fn execute(self, out: &mut impl Write) -> Result<()> {
        let (Self::Fetch { names, from }, known) = (self, Published::studies());
        let mut studies = Vec::from_iter(names.iter().flat_map(|name| name.split('/').next()));
        if studies.is_empty() || studies.contains(&"all") {
            studies.clone_from(&known);
        }
        if let Some(unknown) = studies.iter().find(|study| !known.contains(study)) {
            refuse!("'{unknown}' has no published files; choose from {}", known.join(", "));
        }
        for path in published().fetch(&studies, from.as_deref()).map_err(user_error)? {
            writeln!(out, "{}", printable(&path.display().to_string()))?;
        }
        Ok(())
    }
}

pub fn published() -> Published {
    let chosen = env::var_os("CORVID_CACHE").filter(|path| !path.is_empty()).map(PathBuf::from);
    let cache = chosen.unwrap_or_else(|| dirs::cache_dir().unwrap_or_default().join("corvid"));
    Published::new(cache.join("published"), Box::new(download))
}

fn download(Repository { name, commit, .. }: &Repository) -> Result<Box<dyn Read>> {
    let host = env::var("CORVID_DATA_ENDPOINT").unwrap_or("https://codeload.github.com".into());
    notice(format!("downloading {name} at {commit:.7}"));
    let response = http_agent()
        .get(format!("{}/{name}/tar.gz/{commit}", host.trim_end_matches('/')))
        .call()?;
    ensure!(response.status().is_success(), "the server answered {}", response.status());
    Ok(Box::new(response.into_body().into_reader()))
}

/// Takes an error from the tasks, which is the user's to mend unless it says otherwise.
pub fn user_error(error: anyhow::Error) -> anyhow::Error {
    if error.is::<EnvironmentError>() { error } else { BadInput(format!("{error:#}")).into() }
}
