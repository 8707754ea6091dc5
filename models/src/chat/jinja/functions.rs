//! The functions that a template may call.

use jiff::civil::{DateTime, datetime};
use minijinja::value::Rest;
use minijinja::{Environment, Error, Value};
use minijinja_contrib::globals::{cycler, joiner};

use super::invalid;

/// Templates that ask for today's date get this one, so that a prompt is the same on every day.
const DATE: DateTime = datetime(2024, 7, 26, 0, 0, 0, 0);

/// These are the directives that jiff reads otherwise than Python does for a time without a zone.
const DIRECTIVES: [(&str, &str); 7] = [
    ("%c", "%a %b %e %H:%M:%S %Y"),
    ("%f", "%6f"),
    ("%r", "%I:%M:%S %p"),
    ("%x", "%m/%d/%y"),
    ("%X", "%H:%M:%S"),
    ("%z", ""),
    ("%Z", ""),
];

pub fn add_to(environment: &mut Environment) {
    environment.add_function("raise_exception", |message: String| Err::<(), _>(invalid(message)));
    environment.add_function("strftime_now", strftime_now);
    environment.add_function("cycler", |items: Rest<Value>| cycler(items.0));
    environment.add_function("joiner", joiner);
    // A template may have a variable of this name.
    environment.remove_global("debug");
}

fn strftime_now(format: &str) -> Result<String, Error> {
    let respell = |part: &str| {
        DIRECTIVES.iter().fold(part.to_owned(), |part, (python, jiff)| part.replace(python, jiff))
    };
    let format = Vec::from_iter(format.split("%%").map(respell)).join("%%");
    jiff::fmt::strtime::format(format, DATE).map_err(invalid)
}
