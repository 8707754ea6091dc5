//! `corvid completions`.

use std::io::Write;

use anyhow::Result;
use clap::{Args, Command};
use clap_complete::Shell;

#[derive(Args)]
pub struct CompletionsArgs {
    /// The shell that is to read the script
    shell: Shell,
}

impl CompletionsArgs {
    pub fn execute(self, program: &Command, out: &mut impl Write) -> Result<()> {
        // The generator would offer hidden subcommands, and panics on a closed pipe.
        let shown = program.get_subcommands().filter(|command| !command.is_hide_set());
        let mut program =
            Command::new("corvid").version(env!("CARGO_PKG_VERSION")).subcommands(shown.cloned());
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut program, "corvid", &mut script);
        Ok(out.write_all(&script)?)
    }
}
