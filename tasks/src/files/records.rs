//! The rows of a data file in any format, one at a time.

use std::path::Path;

use anyhow::Result;

use super::json::{self, Object, Record};
use super::{Table, decode, heading_key, parquet, read};
use crate::notices::Notify;

pub enum Format {
    Parquet,
    /// The decoded text.
    Json(String),
    Table,
}

impl Format {
    pub fn of(name: &str, bytes: &[u8]) -> Result<Self> {
        let is_named =
            |endings: &[&str]| endings.iter().any(|own| name.to_lowercase().ends_with(own));
        if bytes.starts_with(parquet::MAGIC) || is_named(&[".parquet"]) {
            return Ok(Self::Parquet);
        }
        Ok(match decode(name, bytes) {
            text if is_named(&[".jsonl", ".json", ".ndjson"])
                || text.as_deref().is_ok_and(json::opens_a_record) =>
            {
                Self::Json(text?)
            }
            _ => Self::Table,
        })
    }
}

/// A table's headings are found by the `columns` that are wanted, and take their spelling. Its cells
/// are trimmed text.
pub fn each_record(
    name: &str,
    path: &Path,
    columns: &[&str],
    notify: Notify,
    mut visit: impl FnMut(Record) -> Result<()>,
) -> Result<()> {
    let bytes = read(path)?;
    let table = match Format::of(name, &bytes)? {
        Format::Parquet => return parquet::each_record(name, path, visit),
        Format::Json(text) => {
            drop(bytes);
            return json::each_record(name, &text, visit);
        }
        // The first row then serves, and a template's error lists its headings.
        Format::Table => Table::new(name, &bytes, columns).or_else(|error| {
            let table = Table::new(name, &bytes, &[]).ok();
            table
                .filter(|table| {
                    columns.iter().any(|own| !table.has(own))
                        && columns.iter().any(|own| table.has(own))
                })
                .ok_or(error)
        })?,
    };
    table.notices().into_iter().for_each(notify);
    let headings =
        Vec::from_iter(table.headings.iter().filter(|own| !own.is_empty()).map(|heading| {
            (
                heading,
                Vec::from_iter(
                    columns.iter().filter(|own| heading_key(own) == heading_key(heading)),
                ),
            )
        }));
    table.rows().try_for_each(|row| {
        let mut fields = Object::new();
        for (heading, spellings) in &headings {
            let cell = match row.get(heading) {
                Err(_) if spellings.is_empty() => continue,
                cell => cell?.trim(),
            };
            let names = spellings.iter().map(|own| own.to_string()).chain([heading.to_string()]);
            fields.extend(names.map(|name| (name, cell.into())));
        }
        visit(Record { place: format!("row {} of {name}", row.number), fields })
    })
}
