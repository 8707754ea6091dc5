//! How Python prints values.

use std::borrow::Cow;

use minijinja::value::ValueKind;
use minijinja::{Error, Value};

use super::arguments::pairs;
use super::invalid;

/// A namespace can hold itself.
const MAX_DEPTH: usize = 64;

/// This is Python's `str`.
pub fn text(value: &Value) -> Result<Cow<'_, str>, Error> {
    Ok(match value.as_str() {
        Some(text) => text.into(),
        None if value.is_undefined() => "".into(),
        None => literal(value, 0)?.into(),
    })
}

/// Prints a list or a dictionary before minijinja would print it in its own way. Any other value
/// stays as it is.
pub fn collection(value: &Value) -> Result<Value, Error> {
    Ok(match value.kind() {
        ValueKind::Seq | ValueKind::Iterable | ValueKind::Map if !value.is_kwargs() => {
            literal(value, 0)?.into()
        }
        _ => value.clone(),
    })
}

pub fn check_depth(depth: usize) -> Result<(), Error> {
    if depth > MAX_DEPTH {
        Err(invalid("a value grows without bound, or nests too deeply"))
    } else {
        Ok(())
    }
}

/// This is Python's `repr`.
fn literal(value: &Value, depth: usize) -> Result<String, Error> {
    check_depth(depth)?;
    let inner = |value: Value| literal(&value, depth + 1);
    Ok(match value.kind() {
        ValueKind::Undefined => "Undefined".into(),
        ValueKind::String => quoted(value.as_str().unwrap_or_default()),
        ValueKind::Number if !value.is_integer() => float(value.clone().try_into()?),
        ValueKind::Seq | ValueKind::Iterable => {
            let items: Result<Vec<_>, _> = value.try_iter()?.map(inner).collect();
            format!("[{}]", items?.join(", "))
        }
        ValueKind::Map => {
            let entry = |(key, value)| Ok(format!("{}: {}", inner(key)?, inner(value)?));
            let entries: Result<Vec<_>, Error> = pairs(value).map(entry).collect();
            format!("{{{}}}", entries?.join(", "))
        }
        _ => value.to_string(),
    })
}

/// Rust turns to an exponent at the same sizes, but writes it without a sign or padding.
pub fn float(number: f64) -> String {
    let text = format!("{number:?}").to_lowercase();
    match text
        .split_once('e')
        .and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?)))
    {
        Some((digits, power)) => format!("{digits}e{power:+03}"),
        None => text,
    }
}

fn quoted(text: &str) -> String {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    let spell = |character: char| match character as u32 {
        _ if character == quote => format!("\\{quote}"),
        _ if "\\\t\n\r".contains(character) => character.escape_default().to_string(),
        _ if is_printable(character) => character.into(),
        code @ ..=0xff => format!("\\x{code:02x}"),
        code @ ..=0xffff => format!("\\u{code:04x}"),
        code => format!("\\U{code:08x}"),
    };
    format!("{quote}{}{quote}", String::from_iter(text.chars().map(spell)))
}

/// Rust escapes the characters that Python does, and also an accent that opens a text.
fn is_printable(character: char) -> bool {
    !format!("a{character}").escape_debug().to_string().starts_with("a\\u") && character != '\0'
}
