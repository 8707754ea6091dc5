//! The errors that a caller tells apart from other failures.

use std::fmt::{self, Display};

/// An error that the user can mend by changing the call or its input. Anywhere in an error's chain,
/// it makes the program exit with status 2.
#[derive(Debug)]
pub struct BadInput(pub String);

impl Display for BadInput {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl std::error::Error for BadInput {}

/// The caller cancelled the job.
#[derive(Debug)]
pub struct Cancelled;

impl Display for Cancelled {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        "the job was cancelled; the same call again resumes what it saved".fmt(formatter)
    }
}

impl std::error::Error for Cancelled {}

/// Returns a [`BadInput`] error with the formatted message.
#[macro_export]
macro_rules! refuse {
    ($($message:tt)+) => {
        return Err($crate::BadInput(format!($($message)+)).into())
    };
}

pub trait OrRefuse<T> {
    /// Turns the error into [`BadInput`], with a message written around its cause.
    fn or_refuse(self, message: impl FnOnce(String) -> String) -> anyhow::Result<T>;
}

impl<T, E: Display> OrRefuse<T> for Result<T, E> {
    fn or_refuse(self, message: impl FnOnce(String) -> String) -> anyhow::Result<T> {
        self.map_err(|cause| {
            // Only the first line is kept, since candle appends a backtrace.
            let cause = abridged(format!("{cause:#}").lines().next().unwrap_or_default());
            BadInput(message(cause)).into()
        })
    }
}

/// Shortens a text for a message, since a file may hold a value of any length.
pub fn abridged(text: &str) -> String {
    const MAX_CHARACTERS: usize = 500;
    match text.char_indices().nth(MAX_CHARACTERS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into(),
    }
}

/// Tells whether the error is only that the reader of the output has gone.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let cause = error.downcast_ref::<std::io::Error>();
    cause.is_some_and(|cause| cause.kind() == std::io::ErrorKind::BrokenPipe)
}
