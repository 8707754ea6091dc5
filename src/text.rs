//! Writing to the user's terminal.

use std::fmt::Display;
use std::io::Write;

use corvid_diagnostics::{Event, Level, Monitor, Unit};
use indicatif::HumanBytes;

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

/// Returns a monitor that prints notices, and the start of each large download.
pub fn monitor() -> Monitor {
    Monitor::new(|event| match event {
        Event::Notice { level: Level::Info, text } => notice(text),
        Event::Notice { level: Level::Note, text } => notice(format!("note: {text}")),
        Event::Notice { level: Level::Warning, text } => notice(format!("warning: {text}")),
        Event::Progress(at) if at.unit == Unit::Bytes && at.done == 0 && at.total >= 10 << 20 => {
            notice(format!("{} ({})", at.stage, HumanBytes(at.total)));
        }
        Event::Progress(_) | Event::StageEnded => {}
    })
}
