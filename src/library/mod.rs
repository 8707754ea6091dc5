//! The public library. Its types are opaque, so that what lies behind them can change.

#![warn(missing_docs)]

mod model;
mod request;
mod task;

use std::fmt;

pub use self::model::{Model, Options};
pub use self::request::{Prompt, Reply, Request};
pub use self::task::{Item, Score, Scores, Task};

use corvid_diagnostics::BadInput;

/// Why a call failed. Its message names the cause and the fix.
pub struct Error(anyhow::Error);

impl Error {
    /// Whether the fault lies in what was passed, for which the program exits with status 2.
    pub fn is_bad_input(&self) -> bool {
        self.0.is::<BadInput>()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:#}", self.0)
    }
}

/// The same as `Display`, since this is what a failed `main` prints.
impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl std::error::Error for Error {}
