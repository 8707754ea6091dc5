//! A task as JSON Lines, such as an export. Text is taken exactly as it is.

use anyhow::{Result, anyhow, bail};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::entry::{Entry, Field};
use crate::Context;
use crate::files::{Text, json_lines};

pub fn entries(file: &str, text: &str) -> Result<Vec<Entry>> {
    let entries = json_lines(file, text)?.into_iter().map(|(number, line)| {
        let place = format!("line {number} of {file}");
        let entry = entry(line).map_err(|error| anyhow!("{place}: {error}"))?;
        Ok(Entry { place, ..entry })
    });
    entries.collect()
}

fn entry(line: &str) -> Result<Entry> {
    let fields: Map<String, Value> = serde_json::from_str(line).map_err(|cause| {
        let cause = cause.to_string().replace("at line 1 column", "at column");
        anyhow!("it is not a JSON object ({cause}); write one whole item a line")
    })?;
    let mut entry = Entry::default();
    for (name, value) in fields {
        match (Field::named(&name)?, value) {
            (_, Value::Null) => {}
            (Field::Messages, list) => {
                entry.set_context(Context::Chat(parse(
                    &name,
                    list,
                    "objects with a role and a content",
                )?))?;
            }
            (Field::Choices, list) => {
                let choices = parse::<Text>(&name, list, "strings")?;
                entry.choices = choices.into_iter().map(|choice| choice.0).enumerate().collect();
            }
            (Field::Stop, list @ Value::Array(_)) => {
                entry.stop = Some(parse(&name, list, "strings")?)
            }
            (Field::Condition, Value::Object(levels)) if name.eq_ignore_ascii_case("condition") => {
                entry.condition.extend(levels);
            }
            (Field::Condition, level) => _ = entry.condition.insert(name, level),
            (field, Value::String(text)) => entry.set(field, &name, &text)?,
            (field, Value::Number(number)) => entry.set(field, &name, &number.to_string())?,
            _ => bail!("'{name}' has the wrong type; make it a string"),
        }
    }
    Ok(entry)
}

fn parse<T: DeserializeOwned>(name: &str, list: Value, of: &str) -> Result<Vec<T>> {
    serde_json::from_value(list)
        .map_err(|_| anyhow!("'{name}' has the wrong type; make it a list of {of}"))
}
