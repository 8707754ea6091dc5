//! Runs the Python that a model writes, with the `monty` interpreter in a child process.
//!
//! The interpreter reaches files, the network and the environment only through calls to its host,
//! and none is answered. The child ends itself at its limits, so it never outlives them, even as an
//! orphan.

mod session;
mod unsupported;
mod watchdog;

use std::io::{Read, Write};
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use corvid_diagnostics::OrRefuse;
use corvid_tasks::{Execution, Failure, Interpreter};

use crate::context::Launcher;

/// The hidden subcommand that [`serve`] answers.
pub const SUBCOMMAND: &str = "python-cells";

/// The system needs these to find the program's libraries. The code cannot read even these.
const LOADER_VARIABLES: [&str; 4] = ["LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "PATH", "SYSTEMROOT"];

const NO_LAUNCHER: &str = "the model's Python runs in a child process; name a program for it with Options::worker_program";

pub fn interpreter(launcher: Option<Launcher>) -> Interpreter {
    Arc::new(move |cells| {
        let launcher = launcher.as_ref().ok_or(Failure::Other(NO_LAUNCHER.into()))?;
        run_in_a_child(cells, launcher).map_err(|cause| {
            Failure::Other(format!(
                "cannot run the model's Python ({cause:#}); run the command again"
            ))
        })
    })
}

fn run_in_a_child(cells: &[String], launcher: &Launcher) -> Result<Execution> {
    let kept = LOADER_VARIABLES.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    let mut child = launcher
        .command(SUBCOMMAND)
        .env_clear()
        .envs(kept)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    // The child reads all of its input before it writes, so neither side waits for the other.
    let sent = serde_json::to_writer(child.stdin.take().context("it has no input")?, cells);
    let ended = child.wait_with_output()?;
    let stderr = String::from_utf8_lossy(&ended.stderr);
    ensure!(ended.status.success(), "{}: {}", ended.status, stderr.trim());
    sent?;
    Ok(serde_json::from_slice(&ended.stdout)?)
}

/// In the child, this reads a JSON list of cells and writes the last one's execution.
pub fn serve(input: impl Read, out: &mut impl Write) -> Result<()> {
    let cells = serde_json::from_reader(input).or_refuse(|cause| {
        format!("cannot read the cells: {cause}; pass a JSON list of strings")
    })?;
    Ok(serde_json::to_writer(out, &watchdog::supervise(cells)?)?)
}
