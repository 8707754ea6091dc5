//! Telling the user's mistakes from other failures, and telling the user.

use std::fmt::{self, Display};
use std::io::Write;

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
            let cause = format!("{cause:#}").lines().next().unwrap_or_default().to_owned();
            BadInput(message(cause)).into()
        })
    }
}

/// Escapes control characters, so that text from a file or a model cannot drive the terminal.
pub fn printable(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if character.is_control() && character != '\n' {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Writes a line to standard error. A closed one is no reason to stop a run.
pub fn notice(message: impl Display) {
    let _ = writeln!(std::io::stderr(), "{}", printable(&message.to_string()));
}
