//! Telling the user's mistakes from other failures.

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

/// Returns a [`BadInput`] error with the formatted message.
#[macro_export]
macro_rules! refuse {
    ($($message:tt)+) => {
        return Err($crate::BadInput(format!($($message)+)).into())
    };
}

pub trait Blame<T> {
    /// Turns the error into [`BadInput`], with a message written around its cause.
    fn blame(self, message: impl FnOnce(String) -> String) -> anyhow::Result<T>;
}

impl<T, E: Display> Blame<T> for Result<T, E> {
    fn blame(self, message: impl FnOnce(String) -> String) -> anyhow::Result<T> {
        self.map_err(|cause| {
            // candle appends a backtrace.
            let cause = abridged(format!("{cause:#}").lines().next().unwrap_or_default());
            BadInput(message(cause)).into()
        })
    }
}

/// The error for anything that a model needs and Corvid lacks.
pub fn unsupported(finding: String) -> anyhow::Error {
    let fix =
        "serve the model with vLLM or llama.cpp and pass --endpoint, or use another checkpoint";
    BadInput(format!("{}, which Corvid does not implement; {fix}", abridged(&finding))).into()
}

/// A message may quote a value of any length from a file.
pub fn abridged(text: &str) -> String {
    const MAX_CHARACTERS: usize = 500;
    match text.char_indices().nth(MAX_CHARACTERS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into(),
    }
}
