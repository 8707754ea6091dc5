//! The forms that a command's results can be printed in.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use clap::Args;
use serde::Serialize;

use crate::table::Markup;
use crate::text::printable;

#[derive(Args)]
pub struct OutputArgs {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print the table in Markdown
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
}

impl OutputArgs {
    pub fn print(
        &self,
        out: &mut impl Write,
        value: &impl Serialize,
        text: impl FnOnce(Markup) -> String,
    ) -> Result<()> {
        let markup = if self.markdown { Markup::Markdown } else { Markup::Plain };
        let text = if self.json { serde_json::to_string_pretty(value)? } else { text(markup) };
        Ok(writeln!(out, "{text}")?)
    }
}

pub fn shown(path: &Path) -> String {
    printable(&path.display().to_string())
}
