//! A task as a table. Cells are trimmed, and one space joins a context and a choice.

use std::collections::HashMap;

use anyhow::{Result, anyhow, bail};

use super::doubts::is_a_list;
use super::entry::Entry;
use super::field::Field;
use super::shapes::{KEYS, PROMPTS};
use crate::files::{Row, Table};
use crate::notices::Notify;
use crate::{Context, join};

const DATED: &str = "a further column holds a date, a time or a formula's error, which is left \
                     out; format the column as text";
const GAP: &str = "a choice is empty, though a later one is not, and is left out; pandas does that \
                   to None and NA, so check it";
const BLANK_STOP: &str = "the stop is only spaces, which are trimmed, so a newline ends the \
                          answer; to stop at a space, write the task in JSON";
const ESCAPED: &str = "the context holds \\n, which is sent as a backslash and an n; for a newline, \
                       break the line inside the cell";
const SPACED: &str = "a space is put between the context and each choice, though the context ends \
                      where none belongs; to join them exactly, write the task in JSON";

pub fn entries(file: &str, bytes: &[u8], notify: Notify) -> Result<Vec<Entry>> {
    let table = Table::new(file, bytes, &[PROMPTS, KEYS])?;
    let columns = columns(&table).map_err(|error| anyhow!("in {file}, {error}"))?;
    table.notices().into_iter().for_each(notify);
    table.rows().map(|row| entry(file, row, &columns)).collect()
}

fn columns(table: &Table) -> Result<Vec<(Field, &str)>> {
    let (mut columns, mut headings) = (Vec::new(), HashMap::new());
    for heading in table.headings.iter().filter(|heading| !heading.is_empty()) {
        let field = Field::named(heading)?;
        if let Some(earlier) = headings.insert(field, heading).filter(|_| field != Field::Extra) {
            bail!("'{earlier:.80}' and '{heading:.80}' give the same thing; keep one");
        }
        columns.push((field, heading.as_str()));
    }
    Ok(columns)
}

fn entry(file: &str, row: Row, columns: &[(Field, &str)]) -> Result<Entry> {
    let mut entry = Entry { place: format!("row {} of {file}", row.number), ..Entry::default() };
    let mut first_empty_choice = usize::MAX;
    for &(field, heading) in columns {
        let cell = match row.get(heading) {
            // A date beside an item is no reason to refuse it.
            Err(_) if field == Field::Extra => {
                entry.doubts.push(DATED);
                continue;
            }
            cell => cell?,
        };
        let text = match (field, cell.trim()) {
            (Field::Choice(number), "") => {
                first_empty_choice = first_empty_choice.min(number);
                continue;
            }
            (_, "") => {
                entry
                    .doubts
                    .extend((field == Field::Stop && cell.contains(' ')).then_some(BLANK_STOP));
                continue;
            }
            (Field::Choice(_), text) => format!(" {text}"),
            (Field::Stop, text) if is_a_list(text) => {
                return Err(
                    row.error("its stop is a list; give one string, or write the task in JSON")
                );
            }
            (Field::Stop, text) => text.replace("\\n", "\n"),
            (_, text) => text.into(),
        };
        let name = heading.to_lowercase();
        entry.set(field, &name, &text).map_err(|error| row.error(error))?;
    }
    entry.doubts.extend(entry.choices.range(first_empty_choice..).next().map(|_| GAP));
    if let Some(Context::Text(context)) = &entry.context {
        let is_spaced = !entry.choices.is_empty() && join::takes_no_space(context);
        entry.doubts.extend(is_spaced.then_some(SPACED));
        entry.doubts.extend(context.contains("\\n").then_some(ESCAPED));
    }
    Ok(entry)
}
