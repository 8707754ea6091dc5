//! Writing to the user's terminal.

use std::fmt::Display;
use std::io::Write;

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
