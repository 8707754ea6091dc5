//! Records in JSON: one a line, in one array, or indented one after another.

use std::fmt;

use anyhow::{Result, anyhow};
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use super::limits::{check_json, check_record_size};

pub type Object = Map<String, Value>;

pub struct Record {
    /// The record's line or number, and its file.
    pub place: String,
    pub fields: Object,
}

/// Tells JSON from a table, whose title may also start with a bracket.
pub fn opens_a_record(text: &str) -> bool {
    text.trim_start_matches(|c: char| c == '[' || c.is_whitespace()).starts_with('{')
}

fn is_one_a_line(text: &str) -> bool {
    let first_line = text.trim_start().lines().next().unwrap_or_default().trim_end();
    !first_line.starts_with('[') && !first_line.ends_with(['{', '['])
}

/// JSON Lines are parsed one at a time, so only each line's values are limited.
pub fn each_record(
    name: &str,
    text: &str,
    mut visit: impl FnMut(Record) -> Result<()>,
) -> Result<()> {
    if !is_one_a_line(text) {
        return records(name, text)?.into_iter().try_for_each(visit);
    }
    (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()).try_for_each(
        |(number, line)| {
            let place = format!("line {number} of {name}");
            check_record_size(&place, line.len())?;
            let fields = parse_object(line).map_err(|cause| anyhow!("{place}: {cause}"))?;
            visit(Record { place, fields })
        },
    )
}

pub fn records(name: &str, text: &str) -> Result<Vec<Record>> {
    check_json(name, text)?;
    if is_one_a_line(text) {
        let mut all = Vec::new();
        each_record(name, text, |record| {
            all.push(record);
            Ok(())
        })?;
        return Ok(all);
    }
    let mut values = Vec::new();
    for value in serde_json::Deserializer::from_str(text).into_iter() {
        match value.map_err(|cause| anyhow!("{name} is not usable JSON: {cause}; mend it there"))? {
            Unambiguous(Value::Array(more)) => values.extend(more),
            Unambiguous(value) => values.push(value),
        }
    }
    numbered(name, values)
}

/// Takes the elements of an array in the file `name`.
pub fn numbered(name: &str, values: Vec<Value>) -> Result<Vec<Record>> {
    let records = (1..).zip(values).map(|(number, value)| {
        let place = format!("item {number} of {name}");
        match value {
            Value::Object(fields) => Ok(Record { place, fields }),
            _ => Err(anyhow!("{place}: it is not a JSON object; give it named fields, in braces")),
        }
    });
    records.collect()
}

/// Parses one line of JSON Lines. An error names the cause and the fix.
pub fn parse_object(line: &str) -> Result<Object, String> {
    let cause = match serde_json::from_str(line) {
        Ok(Unambiguous(Value::Object(fields))) => return Ok(fields),
        Ok(_) => "it has no braces around it".into(),
        Err(error) => {
            let cause = error.to_string().replace("at line 1 column", "at column");
            if error.is_data() {
                return Err(format!("{cause}; keep one"));
            }
            cause
        }
    };
    Err(format!("it is not a JSON object ({cause}); write one whole object a line"))
}

/// A value in which no object has a key twice. serde_json would silently keep the last.
struct Unambiguous(Value);

impl<'de> Deserialize<'de> for Unambiguous {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ValueVisitor).map(Self)
    }
}

struct ValueVisitor;

impl<'de> Visitor<'de> for ValueVisitor {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<Value, A::Error> {
        let mut list = Vec::new();
        while let Some(Unambiguous(element)) = elements.next_element()? {
            list.push(element);
        }
        Ok(list.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut fields = Object::new();
        while let Some((key, Unambiguous(value))) = entries.next_entry::<String, _>()? {
            if fields.contains_key(&key) {
                return Err(A::Error::custom(format!("the key '{key:.80}' comes twice")));
            }
            fields.insert(key, value);
        }
        Ok(fields.into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(text: &str) -> Result<Value> {
        Ok(records("t.json", text)?.into_iter().map(|record| record.fields).collect())
    }

    #[test]
    fn every_layout_gives_the_same_records() {
        let expected = json!([{"a": [1, -2, 0.5, null], "b": {"c": true}}, {"a": "é\n"}]);
        let [first, second] = [&expected[0], &expected[1]];
        for text in [
            format!("{first}\n\n{second}"),
            format!("{first:#}\n{second:#}\n"),
            format!("\n {expected}"),
            format!("{expected:#}"),
        ] {
            assert_eq!(read(&text).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn a_fault_is_named_with_its_place() {
        for (text, words) in [
            ("{}\n{\"a\": 1, \"a\": 2}", "line 2 of t.json: the key 'a' comes twice"),
            ("[\n{\"b\": [{\"a\": 1, \"a\": 1}]}]", "the key 'a' comes twice at line 2"),
            ("{\"a\": 1\n{\"a\": 2}", "line 1 of t.json: it is not a JSON object"),
            ("[{},\n{}", "t.json is not usable JSON"),
            ("[{}, 2]", "item 2 of t.json: it is not a JSON object"),
        ] {
            let error = read(text).unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
    }
}
