//! Jinja's filters of texts and numbers, where minijinja's differ or are missing.

use minijinja::value::{Rest, ValueKind};
use minijinja::{Environment, Error, FormatStyle, State, Value, format_filter};

use super::arguments::bind;
use super::methods::{self, capitalize_words, is_space};
use super::{invalid, json, print};

/// These filters print their value, and call a method of that text.
const METHODS: [(&str, &str); 6] = [
    ("capitalize", "capitalize"),
    ("center", "center"),
    ("lower", "lower"),
    ("replace", "replace"),
    ("trim", "strip"),
    ("upper", "upper"),
];

pub fn add_to(environment: &mut Environment) {
    for (name, method) in METHODS {
        environment.add_filter(
            name,
            move |state: &State, value: &Value, arguments: Rest<Value>| {
                methods::of_text(state, &print::text(value)?, method, &arguments)
            },
        );
    }
    environment.add_filter("d", default);
    environment.add_filter("default", default);
    environment.add_filter("e", escape);
    environment.add_filter("escape", escape);
    environment.add_filter("float", float);
    environment.add_filter("forceescape", force_escape);
    environment.add_filter("format", format);
    environment.add_filter("indent", indent);
    environment.add_filter("int", int);
    environment.add_filter("printed", print::collection);
    environment.add_filter("round", round);
    environment.add_filter("safe", safe);
    environment.add_filter("string", string);
    environment.add_filter("title", title);
    environment.add_filter("tojson", json::tojson);
    environment.add_filter("truncate", truncate);
    environment.add_filter("wordcount", wordcount);
    // minijinja's filter of this name would print Rust's notation.
    environment.remove_filter("pprint");
}

fn default(value: Value, arguments: Rest<Value>) -> Result<Value, Error> {
    let [other, if_false] = bind(&arguments, ["default_value", "boolean"])?;
    let is_missing = value.is_undefined() || (if_false.is_true() && !value.is_true());
    Ok(if is_missing { other.0.unwrap_or("".into()) } else { value })
}

fn string(value: &Value) -> Result<Value, Error> {
    Ok(if value.is_safe() { value.clone() } else { print::text(value)?.into() })
}

fn safe(value: &Value) -> Result<Value, Error> {
    Ok(Value::from_safe_string(print::text(value)?.into()))
}

fn escape(value: &Value) -> Result<Value, Error> {
    if value.is_safe() { Ok(value.clone()) } else { force_escape(value) }
}

fn force_escape(value: &Value) -> Result<Value, Error> {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&#34;"), ('\'', "&#39;")];
    let text = print::text(value)?.into_owned();
    let escaped = entities.iter().fold(text, |text, (mark, entity)| text.replace(*mark, entity));
    Ok(Value::from_safe_string(escaped))
}

fn format(format: &Value, arguments: Rest<Value>) -> Result<String, Error> {
    let format = print::text(format)?;
    // A format with named fields takes a dictionary.
    if format.contains("%(") {
        return format_filter(FormatStyle::Printf, &format, &arguments);
    }
    let arguments: Result<Vec<_>, _> = arguments.iter().map(print::collection).collect();
    format_filter(FormatStyle::Printf, &format, &arguments?)
}

fn title(value: &Value) -> Result<String, Error> {
    Ok(capitalize_words(&print::text(value)?, |last| is_space(last) || "-({[<".contains(last)))
}

fn indent(text: &str, arguments: Rest<Value>) -> Result<String, Error> {
    let [width, first, blank] = bind(&arguments, ["width", "first", "blank"])?;
    let (indentation, text) = (width.indentation_or(4)?, format!("{text}\n"));
    let lines = methods::lines(&text, false).into_iter().enumerate().map(|(place, line)| {
        let is_indented =
            if place == 0 { first.is_true() } else { blank.is_true() || !line.is_empty() };
        if is_indented { format!("{indentation}{line}") } else { line.into() }
    });
    Ok(Vec::from_iter(lines).join("\n"))
}

fn truncate(text: String, arguments: Rest<Value>) -> Result<String, Error> {
    let [length, cuts_words, end, leeway] =
        bind(&arguments, ["length", "killwords", "end", "leeway"])?;
    let (length, end) = (length.width_or(255)?, end.text_or("...")?);
    if text.chars().count() <= length + leeway.width_or(5)? {
        return Ok(text);
    }
    let kept = String::from_iter(text.chars().take(length.saturating_sub(end.chars().count())));
    let whole_words = kept.rsplit_once(' ').filter(|_| !cuts_words.is_true());
    Ok(format!("{}{end}", whole_words.map_or(&*kept, |(words, _)| words)))
}

fn wordcount(value: &Value) -> Result<usize, Error> {
    let text = print::text(value)?;
    let words = text.split(|own: char| !own.is_alphanumeric() && own != '_');
    Ok(words.filter(|word| !word.is_empty()).count())
}

fn number(value: &Value) -> Result<Option<f64>, Error> {
    Ok(match value.kind() {
        ValueKind::Undefined => return Err(invalid("an undefined value is no number")),
        ValueKind::Bool => Some(u8::from(value.is_true()).into()),
        _ => value.to_string().trim().parse().ok(),
    })
}

fn float(value: &Value, arguments: Rest<Value>) -> Result<Value, Error> {
    let [default] = bind(&arguments, ["default"])?;
    Ok(number(value)?.map(Value::from).or(default.0).unwrap_or(0.0.into()))
}

fn int(value: &Value, arguments: Rest<Value>) -> Result<Value, Error> {
    let [default, base] = bind(&arguments, ["default", "base"])?;
    let (base, prefix) = match base.integer_or(10)? {
        _ if value.as_str().is_none() => (10, ""),
        2 => (2, "0b"),
        8 => (8, "0o"),
        16 => (16, "0x"),
        base => (base.clamp(2, 36) as u32, ""),
    };
    let digits = value.to_string().to_lowercase();
    let whole = i64::from_str_radix(digits.trim().trim_start_matches(prefix), base).ok();
    let cut = number(value)?.filter(|number| number.is_finite()).map(|number| number as i64);
    Ok(whole.or(cut).map(Value::from).or(default.0).unwrap_or(0.into()))
}

fn round(value: &Value, arguments: Rest<Value>) -> Result<Value, Error> {
    let [precision, method] = bind(&arguments, ["precision", "method"])?;
    let (number, places) = (f64::try_from(value.clone())?, precision.integer_or(0)?.clamp(-30, 30));
    let scale = 10f64.powi(places as i32);
    let nearest = match (&*method.text_or("common")?, usize::try_from(places)) {
        ("ceil", _) => return Ok(((number * scale).ceil() / scale).into()),
        ("floor", _) => return Ok(((number * scale).floor() / scale).into()),
        // Printing rounds the exact value, with ties to even, as Python does.
        (_, Ok(places)) => format!("{number:.places$}").parse().map_err(invalid)?,
        (_, Err(_)) => (number / scale.recip()).round_ties_even() * scale.recip(),
    };
    Ok(if value.is_integer() { (nearest as i64).into() } else { nearest.into() })
}
