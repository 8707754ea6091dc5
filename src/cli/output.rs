//! The forms that a command's findings can be printed in.

use std::io::Write;

use anyhow::Result;
use clap::Args;
use serde::Serialize;

use crate::table::Markup;

#[derive(Args)]
pub struct Output {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Print the table in Markdown
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
}

impl Output {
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
