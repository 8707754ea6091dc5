//! The Python that models may run: the `monty` interpreter, in a child process of this program.
//!
//! The interpreter reaches files, the network and the environment only through calls to its host,
//! and none is answered. The child ends itself at its limits, so it never outlives them, even as an
//! orphan.

mod gaps;
mod session;
mod watchdog;

use std::io::{self, Write};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use corvid_diagnostics::OrRefuse;
use corvid_tasks::{Execution, Failure};

/// The hidden subcommand that [`serve`] answers.
pub const SUBCOMMAND: &str = "python-cells";

/// What the system needs to find this program's libraries. The code cannot read even these.
const LOADER_VARIABLES: [&str; 4] = ["LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "PATH", "SYSTEMROOT"];

/// The tasks' [`corvid_tasks::Interpreter`].
pub fn run(cells: &[String]) -> Result<Execution, Failure> {
    run_in_a_child(cells).map_err(|cause| {
        Failure::Other(format!("cannot run the model's Python ({cause:#}); run the command again"))
    })
}

fn run_in_a_child(cells: &[String]) -> Result<Execution> {
    let kept = LOADER_VARIABLES.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    let mut child = Command::new(std::env::current_exe()?)
        .arg(SUBCOMMAND)
        .env_clear()
        .envs(kept)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    // The child reads all of its input before it writes, so neither side waits for the other.
    let sent = serde_json::to_writer(child.stdin.take().context("it has no input")?, cells);
    let ended = child.wait_with_output()?;
    let complaint = String::from_utf8_lossy(&ended.stderr);
    ensure!(ended.status.success(), "{}: {}", ended.status, complaint.trim());
    sent?;
    Ok(serde_json::from_slice(&ended.stdout)?)
}

/// The child's side: a JSON list of cells on standard input, and the last one's execution out.
pub fn serve(out: &mut impl Write) -> Result<()> {
    let cells = serde_json::from_reader(io::stdin().lock()).or_refuse(|cause| {
        format!("cannot read the cells: {cause}; pass a JSON list of strings")
    })?;
    Ok(serde_json::to_writer(out, &watchdog::supervise(cells)?)?)
}
