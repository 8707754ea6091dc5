//! The methods of Python's strings, lists and dictionaries that minijinja lacks, or that differ there.

use minijinja::value::ValueKind;
use minijinja::{Error, State, Value};
use minijinja_contrib::pycompat;

use super::arguments::{Argument, bind};
use super::{invalid, print};

pub fn call(
    state: &State,
    value: &Value,
    method: &str,
    arguments: &[Value],
) -> Result<Value, Error> {
    if method == "sliced" {
        return sliced(value, arguments);
    } else if let Some(text) = value.as_str() {
        return of_text(state, text, method, arguments);
    }
    // minijinja's sums of lists are lazy, and have no methods.
    let value = match value.kind() {
        ValueKind::Iterable => value.try_iter()?.collect(),
        _ => value.clone(),
    };
    match (value.kind(), method, arguments) {
        (ValueKind::Seq | ValueKind::Map, "copy", []) => Ok(value),
        (ValueKind::Seq, "index", [item]) => {
            let place = value.try_iter()?.position(|own| own == *item);
            place.map(Value::from).ok_or_else(|| invalid(format!("{item} is not in the list")))
        }
        (ValueKind::Map, "get", [key, default]) => {
            let found = value.as_object().and_then(|map| map.get_value(key));
            Ok(found.unwrap_or_else(|| default.clone()))
        }
        _ => pycompat::unknown_method_callback(state, &value, method, arguments),
    }
}

/// This is `value[start:stop:step]`.
fn sliced(value: &Value, arguments: &[Value]) -> Result<Value, Error> {
    let [start, stop, step] = bind(arguments, ["start", "stop", "step"])?;
    let step = step.integer_or(1)?;
    let has_order =
        matches!(value.kind(), ValueKind::String | ValueKind::Seq | ValueKind::Iterable);
    if step == 0 || !has_order {
        return Err(invalid(format!("a value that is {} has no such slice", value.kind())));
    }
    let mut items = Vec::from_iter(value.try_iter()?);
    let length = items.len() as i64;
    let place = |bound: Argument, omitted| {
        let Some(place) = bound.given().map(|_| bound.integer_or(0)).transpose()? else {
            return Ok::<_, Error>(omitted as usize);
        };
        let place = if place < 0 { place + length } else { place };
        Ok(if step < 0 { length - 1 - place.max(-1) } else { place }.clamp(0, length) as usize)
    };
    let places = place(start, 0)?..place(stop, length)?;
    if step < 0 {
        items.reverse();
    }
    let taken = items.get(places).unwrap_or_default().iter().step_by(step.unsigned_abs() as usize);
    Ok(match value.as_str() {
        Some(_) => String::from_iter(taken.filter_map(Value::as_str)).into(),
        None => taken.cloned().collect(),
    })
}

pub fn of_text(
    state: &State,
    text: &str,
    method: &str,
    arguments: &[Value],
) -> Result<Value, Error> {
    let is_all = |test: fn(char) -> bool| !text.is_empty() && text.chars().all(test);
    Ok(match method {
        "isalnum" => is_all(char::is_alphanumeric).into(),
        "isalpha" => is_all(char::is_alphabetic).into(),
        "isdecimal" | "isdigit" | "isnumeric" => is_all(char::is_numeric).into(),
        "isspace" => is_all(is_space).into(),
        "islower" => has_only_case(text, char::is_lowercase).into(),
        "isupper" => has_only_case(text, char::is_uppercase).into(),
        "istitle" => (text.chars().any(is_cased)
            && capitalize_words(text, |last| !is_cased(last)) == text)
            .into(),
        "swapcase" => {
            let swap = |own: char| match own.is_uppercase() {
                true => own.to_lowercase().to_string(),
                false => own.to_uppercase().to_string(),
            };
            String::from_iter(text.chars().map(swap)).into()
        }
        "startswith" | "endswith" if arguments.len() > 1 => {
            let window = sliced(&text.into(), &arguments[1..])?;
            pycompat::unknown_method_callback(state, &window, method, &arguments[..1])?
        }
        "title" => capitalize_words(text, |last| !is_cased(last)).into(),
        "capitalize" => capitalize_words(text, |_| false).into(),
        "strip" | "lstrip" | "rstrip" => {
            let [characters] = bind(arguments, ["chars"])?;
            strip(text, method, &characters).into()
        }
        "removeprefix" | "removesuffix" | "partition" | "rpartition" => {
            let [part] = bind(arguments, ["part"])?;
            around(text, method, &part.text()?)
        }
        "split" | "rsplit" => {
            let [separator, limit] = bind(arguments, ["sep", "maxsplit"])?;
            Value::from_iter(split(text, method == "rsplit", &separator, limit.limit()?)?)
        }
        "splitlines" => {
            let [keep_ends] = bind(arguments, ["keepends"])?;
            Value::from_iter(lines(text, keep_ends.is_true()))
        }
        "replace" => {
            let [old, new, count] = bind(arguments, ["old", "new", "count"])?;
            text.replacen(&old.text()?, &new.text()?, count.limit()?).into()
        }
        "find" | "rfind" | "index" | "rindex" | "count" => {
            let [part, start, end] = bind(arguments, ["sub", "start", "end"])?;
            search(text, method, &part.text()?, [start, end])?.into()
        }
        "center" | "ljust" | "rjust" | "zfill" => {
            let [width, fill] = bind(arguments, ["width", "fillchar"])?;
            pad(text, method, width.width_or(80)?, &fill.text_or(" ")?).into()
        }
        "format" => {
            let arguments: Result<Vec<_>, _> = arguments.iter().map(print::collection).collect();
            pycompat::unknown_method_callback(state, &text.into(), method, &arguments?)?
        }
        _ => pycompat::unknown_method_callback(state, &text.into(), method, arguments)?,
    })
}

/// Python counts four separators of ASCII as spaces, and Unicode does not.
pub fn is_space(character: char) -> bool {
    character.is_whitespace() || ('\x1c'..='\x1f').contains(&character)
}

fn is_cased(character: char) -> bool {
    character.is_lowercase() || character.is_uppercase()
}

pub fn has_only_case(text: &str, case: fn(char) -> bool) -> bool {
    text.chars().any(case) && text.chars().filter(|&own| is_cased(own)).all(case)
}

/// A word begins the text, or follows a character that `parts_words`.
pub fn capitalize_words(text: &str, parts_words: fn(char) -> bool) -> String {
    let (mut result, mut begins_word) = (String::new(), true);
    for character in text.chars() {
        if begins_word {
            result.extend(character.to_uppercase());
        } else {
            result.extend(character.to_lowercase());
        }
        begins_word = parts_words(character);
    }
    result
}

fn strip<'a>(text: &'a str, method: &str, characters: &Argument) -> &'a str {
    let characters = characters.given().and_then(Value::as_str);
    let is_stripped = |own| characters.map_or(is_space(own), |all| all.contains(own));
    match method {
        "lstrip" => text.trim_start_matches(is_stripped),
        "rstrip" => text.trim_end_matches(is_stripped),
        _ => text.trim_matches(is_stripped),
    }
}

/// Answers the methods that take a text apart at one `part` of it.
fn around(text: &str, method: &str, part: &str) -> Value {
    let parted = |(before, after)| [before, part, after];
    match method {
        "removeprefix" => text.strip_prefix(part).unwrap_or(text).into(),
        "removesuffix" => text.strip_suffix(part).unwrap_or(text).into(),
        "partition" => Value::from_iter(text.split_once(part).map_or([text, "", ""], parted)),
        _ => Value::from_iter(text.rsplit_once(part).map_or(["", "", text], parted)),
    }
}

fn split<'a>(
    text: &'a str,
    from_end: bool,
    separator: &Argument,
    limit: usize,
) -> Result<Vec<&'a str>, Error> {
    let separator = separator.given().and_then(Value::as_str);
    let split_once = |rest: &'a str| match (separator, from_end) {
        (Some(separator), false) => rest.split_once(separator),
        (Some(separator), true) => rest.rsplit_once(separator).map(|(rest, part)| (part, rest)),
        (None, false) => rest.split_once(is_space),
        (None, true) => rest.rsplit_once(is_space).map(|(rest, part)| (part, rest)),
    };
    // Without a separator, a run of spaces parts two words.
    let skip_spaces = |rest: &'a str| match (separator, from_end) {
        (Some(_), _) => rest,
        (None, false) => rest.trim_start_matches(is_space),
        (None, true) => rest.trim_end_matches(is_space),
    };
    if separator == Some("") {
        return Err(invalid("the separator is empty"));
    }
    let (mut parts, mut rest) = (Vec::new(), skip_spaces(text));
    while let Some((part, after)) = split_once(rest).filter(|_| parts.len() < limit) {
        parts.push(part);
        rest = skip_spaces(after);
    }
    parts.extend(Some(rest).filter(|rest| separator.is_some() || !rest.is_empty()));
    if from_end {
        parts.reverse();
    }
    Ok(parts)
}

pub fn lines(mut text: &str, keep_ends: bool) -> Vec<&str> {
    let ends_line = |own| "\n\r\x0b\x0c\x1c\x1d\x1e\u{85}\u{2028}\u{2029}".contains(own);
    let mut lines = Vec::new();
    while let Some((end, mark)) = text.match_indices(ends_line).next() {
        let next = end + if text[end..].starts_with("\r\n") { 2 } else { mark.len() };
        lines.push(&text[..if keep_ends { next } else { end }]);
        text = &text[next..];
    }
    lines.extend(Some(text).filter(|text| !text.is_empty()));
    lines
}

/// Python's places count characters, where Rust's count bytes.
fn search(text: &str, method: &str, part: &str, [start, end]: [Argument; 2]) -> Result<i64, Error> {
    let length = text.chars().count() as i64;
    let offset = |place: i64| {
        let place = if place < 0 { (place + length).max(0) } else { place };
        text.char_indices().nth(place as usize).map_or(text.len(), |(offset, _)| offset)
    };
    let (start, end) = (offset(start.integer_or(0)?), offset(end.integer_or(length)?));
    let window = text.get(start..end).unwrap_or_default();
    let found = match method {
        "count" => return Ok(window.matches(part).count() as i64),
        "find" | "index" => window.find(part),
        _ => window.rfind(part),
    };
    match found {
        Some(offset) => Ok(text[..start + offset].chars().count() as i64),
        None if method.ends_with("find") => Ok(-1),
        None => Err(invalid(format!("{part:?} is not in the text"))),
    }
}

fn pad(text: &str, method: &str, width: usize, fill: &str) -> String {
    let missing = width.saturating_sub(text.chars().count());
    let left = match method {
        "zfill" => {
            let (sign, digits) = text.split_at(text.starts_with(['+', '-']).into());
            return format!("{sign}{}{digits}", "0".repeat(missing));
        }
        "ljust" => 0,
        "rjust" => missing,
        _ => missing / 2 + (missing & width & 1),
    };
    let fill = String::from_iter(fill.chars().take(1));
    format!("{}{text}{}", fill.repeat(left), fill.repeat(missing - left))
}
