//! What a front supplies to a job beside its spec.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use corvid_diagnostics::Monitor;
use corvid_models::TemplateCheck;

/// The subcommand that the launched program answers with [`TemplateCheck::serve`].
pub const TEMPLATE_CHECK: &str = "try-template";

#[derive(Debug, Clone)]
pub struct JobContext {
    pub monitor: Monitor,
    /// Without a launcher, workers run in this process, chat templates go unchecked, and a model's
    /// Python cannot run.
    pub launcher: Option<Launcher>,
    /// Other models have been loaded in this process, so its peak memory is not this job's.
    pub shares_process: bool,
}

impl JobContext {
    pub fn new(monitor: Monitor, launcher: Option<Launcher>) -> Self {
        Self { monitor, launcher, shares_process: false }
    }

    /// Returns the context for one of several runs, whose manifest keeps only its own notices.
    pub fn for_part(&self) -> Self {
        Self { monitor: self.monitor.for_part(), ..self.clone() }
    }

    pub fn template_check(&self) -> Option<TemplateCheck> {
        let launcher = self.launcher.clone()?;
        Some(TemplateCheck::new(move || launcher.command(TEMPLATE_CHECK)))
    }

    pub fn peak_memory(&self) -> Option<usize> {
        crate::machine::peak_memory().filter(|_| !self.shares_process)
    }
}

/// Starts the child processes of a job: workers, the sandbox and the check of a chat template.
#[derive(Debug, Clone)]
pub struct Launcher {
    /// A program that hands its arguments to [`crate::main`].
    pub program: PathBuf,
    /// The words that start a child in place of the program, if there are any. A program that is a
    /// script may not find its interpreter's libraries in the sandbox's empty environment.
    pub child_command: Vec<OsString>,
}

impl Launcher {
    pub fn new(program: PathBuf) -> Self {
        Self { program, child_command: Vec::new() }
    }

    pub fn command(&self, subcommand: &str) -> Command {
        let mut words = self.child_command.iter();
        let mut command = Command::new(words.next().map_or(self.program.as_os_str(), |own| own));
        command.args(words).arg(subcommand);
        command
    }
}
