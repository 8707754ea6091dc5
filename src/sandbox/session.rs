//! Cells run one after another, with their variables kept.

use std::borrow::Cow;
use std::time::Duration;

use corvid_tasks::{Ending, Execution};
use monty::MontyRepl;
use monty_types::{
    CompileOptions, ExcType, MontyException, MontyObject, PrintWriter, PrintWriterCallback,
    ResourceLimits, ResourceTracker,
};

use super::unsupported;

/// Each cell gets this much processor time.
pub const MAX_TIME: Duration = Duration::from_secs(2);
pub const MAX_MEMORY: usize = 128 << 20;
/// A cell's output is limited to this many bytes, since it all goes into the model's context.
const MAX_OUTPUT: usize = 2000;

pub enum Limit {
    Time,
    Memory,
    Output,
}

impl Limit {
    /// The wording holds no measurement, so the model reads the same on every machine.
    pub fn execution(self, printed: &str) -> Execution {
        let limit = match self {
            Self::Time => format!("time limit of {} seconds", MAX_TIME.as_secs()),
            Self::Memory => format!("memory limit of {} MiB", MAX_MEMORY >> 20),
            Self::Output => format!("output limit of {MAX_OUTPUT} bytes"),
        };
        let message = format!("Stopped at the {limit}. This code's variables are lost.");
        Execution { output: on_a_new_line(printed, &message), ending: Ending::OverLimit }
    }
}

pub struct Session(MontyRepl);

impl Session {
    pub fn new() -> Self {
        // With no counting allocator, this refuses only single results that are too large.
        let limits = ResourceTracker::new(ResourceLimits::default().max_memory(MAX_MEMORY));
        Self(MontyRepl::new("main.py", limits, CompileOptions::default()))
    }

    pub fn run(&mut self, cell: &str) -> Execution {
        let mut printed = Printed::default();
        let result = self.0.feed_run(cell, Vec::new(), PrintWriter::Callback(&mut printed));
        let (last_line, ending) = match result.map_err(unsupported::as_python_has_it) {
            _ if printed.overflowed => return Limit::Output.execution(&printed.text),
            Ok(MontyObject::None) => (String::new(), Ending::Finished),
            Ok(value) => (value.py_repr(), Ending::Finished),
            Err(error) if error.exc_type() == ExcType::MemoryError => {
                return Limit::Memory.execution("");
            }
            Err(error) if unsupported::is_unsupported(&error) => {
                let advice = "This interpreter lacks that part of Python; do without it.";
                (format!("{}\n{advice}", describe(&error)), Ending::Unsupported)
            }
            Err(error) => (describe(&error), Ending::Raised),
        };
        let output = on_a_new_line(&printed.text, &last_line);
        if output.len() > MAX_OUTPUT {
            return Limit::Output.execution(&output[..output.floor_char_boundary(MAX_OUTPUT)]);
        }
        Execution { output, ending }
    }
}

/// Shows only the innermost frame, since a runaway recursion has a thousand.
fn describe(error: &MontyException) -> String {
    let innermost = Vec::from_iter(error.traceback().last().cloned());
    let message = error.message().map(String::from);
    MontyException::with_traceback(error.exc_type(), message, innermost).to_string()
}

fn on_a_new_line(printed: &str, more: &str) -> String {
    format!("{}\n{more}", printed.trim_end()).trim_matches('\n').into()
}

#[derive(Default)]
struct Printed {
    text: String,
    overflowed: bool,
}

impl PrintWriterCallback for Printed {
    fn stdout_write(&mut self, output: Cow<'_, str>) -> Result<(), MontyException> {
        let fitting = output.floor_char_boundary(MAX_OUTPUT - self.text.len());
        self.text.push_str(&output[..fitting]);
        self.overflowed |= fitting < output.len();
        if self.overflowed { Err(MontyException::runtime_error("too much output")) } else { Ok(()) }
    }

    fn stdout_push(&mut self, end: char) -> Result<(), MontyException> {
        self.stdout_write(end.to_string().into())
    }
}
