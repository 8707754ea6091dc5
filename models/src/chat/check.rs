//! Checking a template in a child process, before this one compiles it.
//!
//! Counting Jinja's steps does not bound a text that doubles, one slow filter or a chain of
//! operators that overflows the stack. Only the system can, and it does so by ending a process.

use std::io::{self, Read, Write};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::{fmt, thread};

use anyhow::{Result, anyhow};

use super::jinja::{Jinja, RenderError, Switches};

const MAX_SECONDS: u32 = 2;
const MAX_MEMORY_BYTES: u32 = 1 << 30;

/// This is a quarter of the stack of the threads that render.
const STACK_BYTES: usize = 512 << 10;

/// These are enough turns to show a text that doubles at each one.
const TURNS: usize = 65;

/// The child says this first, so that a failure to start is not blamed on the template.
const STARTED: &str = "started\n";

/// Starts the child process that checks a template.
#[derive(Clone)]
pub struct TemplateCheck(Arc<dyn Fn() -> Command + Send + Sync>);

impl fmt::Debug for TemplateCheck {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("TemplateCheck").finish_non_exhaustive()
    }
}

impl TemplateCheck {
    /// The command must start a program that calls [`Self::serve`] on its standard input and output.
    pub fn new(command: impl Fn() -> Command + Send + Sync + 'static) -> Self {
        Self(Arc::new(command))
    }

    /// Renders the template in `input`, and writes why it is unfit, if it is. This limits the time
    /// and memory of the whole process for good, so only the child may call it.
    pub fn serve(input: impl Read, out: &mut impl Write) -> Result<()> {
        corvid_kernels::process::confine(MAX_SECONDS, MAX_MEMORY_BYTES);
        let source = io::read_to_string(input)?;
        write!(out, "{STARTED}")?;
        out.flush()?;
        let renderer = thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn(move || exceeded_limit(&source))?;
        let fault = renderer.join().map_err(|_| anyhow!("the check of the template failed"))?;
        Ok(write!(out, "{}", fault.map(|fault| fault.to_string()).unwrap_or_default())?)
    }

    /// Returns why the template is unfit. If no child can be started, the template goes unchecked.
    pub(super) fn find_fault(&self, source: &str) -> Option<String> {
        let mut command = (self.0)();
        command.env("RUST_BACKTRACE", "0");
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

/// Returns the limit that sample conversations make the template exceed. Any other error may be due
/// to these messages, and is reported when real ones meet it.
fn exceeded_limit(source: &str) -> Option<RenderError> {
    let jinja = Jinja::compile_alone(source).ok()?;
    let turns = [("user", "Which is next?"), ("assistant", "The fourth.")].into_iter().cycle();
    let turns = Vec::from_iter([("system", "Be brief.")].into_iter().chain(turns.take(TURNS)));
    let conversations = [&turns[1..2], &turns[..2], &turns[1..], &turns[..]];
    let prompts = conversations.map(|turns| (turns, Switches::PROMPT));
    let others = [(&turns[1..3], Switches::FINISHED), (&turns[1..2], Switches::THINKING)];
    let renderings = prompts.into_iter().chain(others);
    let mut faults = renderings.filter_map(|(turns, switches)| jinja.render(turns, switches).err());
    faults.find(|fault| !matches!(fault, RenderError::Other(_)))
}
