//! A task in JSON, such as an export. Text is taken exactly as it is.

use std::collections::HashMap;

use anyhow::{Result, anyhow, bail};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::big_bench;
use super::entry::Entry;
use super::field::Field;
use crate::files::json::{self, Object, Record};
use crate::files::{Text, heading_key};
use crate::notices::{Notify, quoted};
use crate::{Context, Message};

const FRACTION: &str = "an answer or a choice is a number that JSON does not keep as it was \
                        written, so that 0.50 becomes 0.5; put it in quotes";
const ANY_ONE: &str = "the answer is a list, so any one of its texts alone is right; if the whole \
                       list is meant, write it as one string";

pub fn entries(file: &str, text: &str, notify: Notify) -> Result<Vec<Entry>> {
    let mut records = json::records(file, text)?;
    if let [Record { fields, .. }] = &mut records[..]
        && let Some(items) = take_wrapped_items(fields)
    {
        let (mut wrapper, mut items) = (std::mem::take(fields), json::numbered(file, items)?);
        big_bench::convert(file, &mut wrapper, &mut items, notify)?;
        if let Some(names) = quoted(wrapper.keys()) {
            notify(format!(
                "in {file}, nothing reads {names}, beside the list of items; write any setting into each item"
            ));
        }
        records = items;
    }
    records.into_iter().map(from_record).collect()
}

pub fn from_record(Record { place, fields }: Record) -> Result<Entry> {
    let entry = entry(fields).map_err(|error| anyhow!("{place}: {error}"))?;
    Ok(Entry { place, ..entry })
}

/// Takes the items out of an object that is no item, and has just one list of objects.
fn take_wrapped_items(fields: &mut Object) -> Option<Vec<Value>> {
    if fields
        .keys()
        .any(|name| ["context", "question", "messages", "answer"].contains(&&*heading_key(name)))
    {
        return None;
    }
    let mut lists = fields.iter().filter(|(_, value)| value[0].is_object());
    let name = lists.next().filter(|_| lists.next().is_none())?.0.clone();
    fields.shift_remove(&name)?.as_array_mut().map(std::mem::take)
}

fn entry(fields: Object) -> Result<Entry> {
    let (mut entry, mut names) = (Entry::default(), HashMap::new());
    for (name, value) in fields.into_iter().filter(|(_, value)| !value.is_null()) {
        let field = Field::named(&name)?;
        let rival = match field {
            Field::Choices => names.iter().find(|(own, _)| matches!(own, Field::Choice(_))),
            Field::Choice(_) => names.get_key_value(&Field::Choices),
            _ => None,
        };
        let earlier = rival.map(|(_, name)| name).cloned().or(names.insert(field, name.clone()));
        if let Some(earlier) = earlier.filter(|_| field != Field::Extra) {
            bail!("'{earlier:.80}' and '{name:.80}' give the same thing; keep one");
        }
        entry.doubts.extend(doubt(field, &value));
        entry.doubts.extend((field == Field::Answer && !value[1].is_null()).then_some(ANY_ONE));
        set(&mut entry, field, name, value)?;
    }
    Ok(entry)
}

fn doubt(field: Field, value: &Value) -> Option<&'static str> {
    let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    match field {
        Field::Messages => values.iter().find_map(Message::doubt_about),
        Field::Answer | Field::Aliases | Field::Alias(_) | Field::Choices | Field::Choice(_) => {
            values.iter().any(Value::is_f64).then_some(FRACTION)
        }
        _ => None,
    }
}

fn set(entry: &mut Entry, field: Field, name: String, value: Value) -> Result<()> {
    let texts = |list| {
        Ok::<_, anyhow::Error>(
            parse::<Text>(&name, list, "strings")?.into_iter().map(|text| text.0),
        )
    };
    match (field, value) {
        (Field::Messages, list) => {
            let messages = parse(&name, list, "objects with a role and a content")?;
            entry.set_context(Context::Chat(messages))?;
        }
        (Field::Choices, table @ Value::Object(_)) => _ = entry.extras.insert(name, table),
        (Field::Choices, list) => {
            entry.choices = texts(list)?.enumerate().collect();
            entry.lists_its_choices = true;
        }
        (Field::Aliases, list) => entry.aliases.extend(texts(list)?),
        (Field::Answer, list @ Value::Array(_)) => {
            let mut answers = texts(list)?;
            entry.answer = answers.next();
            entry.aliases.extend(answers);
        }
        (Field::Stop, list @ Value::Array(_)) => entry.stop = Some(parse(&name, list, "strings")?),
        (Field::Extra, Value::Object(levels)) if name.eq_ignore_ascii_case("condition") => {
            entry.condition.extend(levels);
        }
        (Field::Extra, level) => _ = entry.extras.insert(name, level),
        (field, Value::String(text)) => entry.set(field, &name, &text)?,
        (field, Value::Number(number)) => entry.set(field, &name, &number.to_string())?,
        _ => bail!("'{name}' has the wrong type; make it a string"),
    }
    Ok(())
}

fn parse<T: DeserializeOwned>(name: &str, list: Value, of: &str) -> Result<Vec<T>> {
    serde_json::from_value(list)
        .map_err(|_| anyhow!("'{name}' has the wrong type; make it a list of {of}"))
}
