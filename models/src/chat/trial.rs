//! Trying a template in a child process, before this one compiles it.
//!
//! Counting Jinja's steps does not bound a text that doubles, one slow filter or a chain of
//! operators that overflows the stack. Only the system can, and it does so by ending a process.

use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, thread};

use anyhow::{Result, anyhow};

use super::jinja::{Fault, Jinja};

const SECONDS: u32 = 2;
const MEMORY_BYTES: u32 = 1 << 30;

/// A quarter of what the threads that render have.
const STACK_BYTES: usize = 512 << 10;

/// Enough that whatever doubles at each turn shows.
const TURNS: usize = 65;

/// The child says this first, so that a failure to start is not blamed on the template.
const STARTED: &str = "started\n";

static ENABLED: AtomicBool = AtomicBool::new(false);

pub struct TemplateTrial;

impl TemplateTrial {
    pub const SUBCOMMAND: &str = "try-template";

    /// For a program that answers [`Self::SUBCOMMAND`] with [`Self::serve`].
    pub fn enable() {
        ENABLED.store(true, Ordering::Relaxed);
    }

    /// Tries the template on standard input, and writes why it is unfit, if it is.
    pub fn serve(out: &mut impl Write) -> Result<()> {
        corvid_kernels::process::confine(SECONDS, MEMORY_BYTES);
        let source = io::read_to_string(io::stdin())?;
        write!(out, "{STARTED}")?;
        out.flush()?;
        let trial =
            thread::Builder::new().stack_size(STACK_BYTES).spawn(move || overrun(&source))?;
        let fault = trial.join().map_err(|_| anyhow!("the template's trial failed"))?;
        Ok(write!(out, "{}", fault.map(|fault| fault.to_string()).unwrap_or_default())?)
    }

    /// Why the template is unfit. Where no child can be had, it goes untried.
    pub(super) fn objection(source: &str) -> Option<String> {
        if !ENABLED.load(Ordering::Relaxed) {
            return None;
        }
        let mut command = Command::new(env::current_exe().ok()?);
        command.arg(Self::SUBCOMMAND).env("RUST_BACKTRACE", "0");
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().ok()?;
        // A child that did not read it all has not started.
        let _ = child.stdin.take()?.write_all(source.as_bytes());
        let output = child.wait_with_output().ok()?;
        match String::from_utf8_lossy(&output.stdout).strip_prefix(STARTED)? {
            _ if !output.status.success() => {
                Some("it grows without bound, nests too deeply or takes too long".into())
            }
            "" => None,
            fault => Some(fault.into()),
        }
    }
}

/// Any other fault may be these messages', and is reported when real ones meet it.
fn overrun(source: &str) -> Option<Fault> {
    let jinja = Jinja::compile(source, ["<s>", "</s>"].map(String::from)).ok()?;
    let turns = [("user", "Which is next?"), ("assistant", "The fourth.")].into_iter().cycle();
    let turns = Vec::from_iter([("system", "Be brief.")].into_iter().chain(turns.take(TURNS)));
    let conversations = [&turns[1..2], &turns[..2], &turns[1..], &turns[..]];
    let mut faults = conversations.into_iter().filter_map(|turns| jinja.render(turns).err());
    faults.find(|fault| !matches!(fault, Fault::Other(_)))
}
