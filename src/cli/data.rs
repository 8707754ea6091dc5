//! `corvid data`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::Subcommand;

use super::output::shown;
use crate::context::JobContext;
use crate::jobs::data::fetch;

#[derive(Subcommand)]
pub enum DataArgs {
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

impl DataArgs {
    pub fn execute(self, out: &mut impl Write, context: &JobContext) -> Result<()> {
        let Self::Fetch { names, from } = self;
        for path in fetch(&names, from.as_deref(), &context.monitor)? {
            writeln!(out, "{}", shown(&path))?;
        }
        Ok(())
    }
}
