//! Standard output, and the forms that a command's results can be printed in.

use std::io::{self, ErrorKind, Write};
use std::path::Path;

use anyhow::Result;
use clap::Args;
use serde::Serialize;

use crate::table::Markup;
use crate::text::printable;

pub struct Stdout {
    /// A closed pipe is then no error, so the command goes on to the exit status that is due.
    pub outlives_reader: bool,
}

impl Stdout {
    fn or_if_unread<T>(&self, result: io::Result<T>, done: T) -> io::Result<T> {
        match result {
            Err(error) if self.outlives_reader && error.kind() == ErrorKind::BrokenPipe => Ok(done),
            result => result,
        }
    }
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.or_if_unread(io::stdout().write(bytes), bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.or_if_unread(io::stdout().flush(), ())
    }
}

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
