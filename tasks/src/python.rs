//! What a task sees of the Python interpreter.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Failure;

/// Runs the cells in order, in one fresh session as a notebook would, and reports on the last.
/// A `Failure` means that no interpreter could be run, which is no fault of the code.
pub type Interpreter = Arc<dyn Fn(&[String]) -> Result<Execution, Failure> + Send + Sync>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Execution {
    /// The text that the cell printed, then its last expression's value or its error.
    pub output: String,
    pub ending: Ending,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Finished,
    /// The code raised an error through its own mistake.
    Raised,
    /// The code needs something that Python has and this interpreter lacks.
    Unsupported,
    /// The code was stopped for its time, memory or output.
    OverLimit,
}
