//! The one error type of the library.

use std::fmt;

use corvid_diagnostics::{BadInput, Cancelled};

/// Why a call failed. Its message names the cause and the fix.
pub struct Error(pub(super) anyhow::Error);

impl Error {
    /// Tells whether the fault lies in what was passed, for which the program exits with status 2.
    pub fn is_bad_input(&self) -> bool {
        self.0.is::<BadInput>()
    }

    /// Tells whether the call ended because of [`Options::cancelled_by`](crate::Options::cancelled_by).
    pub fn is_cancelled(&self) -> bool {
        self.0.is::<Cancelled>()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:#}", self.0)
    }
}

/// This is the same as `Display`, since it is what a failed `main` prints.
impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl std::error::Error for Error {}
