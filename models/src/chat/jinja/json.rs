//! transformers' `tojson`, which is Python's `json.dumps`.

use minijinja::value::{Rest, ValueKind};
use minijinja::{Error, Value};

use super::arguments::{bind, pairs};
use super::{invalid, print};

struct Style {
    ensure_ascii: bool,
    indent: Option<String>,
    comma: String,
    colon: String,
    sort_keys: bool,
}

pub fn tojson(value: &Value, arguments: Rest<Value>) -> Result<String, Error> {
    let [ensure_ascii, indent, separators, sort_keys] =
        bind(&arguments, ["ensure_ascii", "indent", "separators", "sort_keys"])?;
    let indent = indent.given().map(|_| indent.indentation_or(0)).transpose()?;
    let separator = |place, usual: &str| match separators.given() {
        Some(given) => given.get_item_by_index(place).map(|text| text.to_string()),
        None => Ok(usual.into()),
    };
    let style = Style {
        ensure_ascii: ensure_ascii.is_true(),
        comma: separator(0, if indent.is_some() { "," } else { ", " })?,
        colon: separator(1, ": ")?,
        indent,
        sort_keys: sort_keys.is_true(),
    };
    style.dump(value, 0)
}

impl Style {
    fn dump(&self, value: &Value, depth: usize) -> Result<String, Error> {
        print::check_depth(depth)?;
        Ok(match value.kind() {
            ValueKind::None => "null".into(),
            ValueKind::Bool => value.is_true().to_string(),
            ValueKind::Number => {
                print::text(value)?.replace("inf", "Infinity").replace("nan", "NaN")
            }
            ValueKind::String => self.quote(value.as_str().unwrap_or_default()),
            ValueKind::Seq | ValueKind::Iterable => {
                let items = value.try_iter()?.map(|item| self.dump(&item, depth + 1));
                format!("[{}]", self.lay_out(items.collect::<Result<_, _>>()?, depth))
            }
            ValueKind::Map => {
                let mut entries = Vec::from_iter(pairs(value));
                if self.sort_keys {
                    entries.sort();
                }
                let entries = entries.iter().map(|(key, value)| self.entry(key, value, depth + 1));
                format!("{{{}}}", self.lay_out(entries.collect::<Result<_, _>>()?, depth))
            }
            kind => return Err(invalid(format!("JSON cannot hold a value that is {kind}"))),
        })
    }

    fn entry(&self, key: &Value, value: &Value, depth: usize) -> Result<String, Error> {
        let key = match key.as_str() {
            Some(key) => self.quote(key),
            None => self.quote(&self.dump(key, depth)?),
        };
        Ok(format!("{key}{}{}", self.colon, self.dump(value, depth)?))
    }

    fn lay_out(&self, items: Vec<String>, depth: usize) -> String {
        let Some(indent) = self.indent.as_ref().filter(|_| !items.is_empty()) else {
            return items.join(&self.comma);
        };
        let [outer, inner] = [depth, depth + 1].map(|depth| format!("\n{}", indent.repeat(depth)));
        format!("{inner}{}{outer}", items.join(&format!("{}{inner}", self.comma)))
    }

    fn quote(&self, text: &str) -> String {
        let quoted = serde_json::Value::from(text).to_string();
        if !self.ensure_ascii {
            return quoted;
        }
        let spell = |unit: u16| match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => char::from(byte).to_string(),
            _ => format!("\\u{unit:04x}"),
        };
        quoted.encode_utf16().map(spell).collect()
    }
}
