//! A task as a table. Cells are trimmed, and one space joins a context and a choice.

use anyhow::{Result, anyhow};

use super::entry::{Entry, Field};
use crate::files::{Row, Table};

pub fn entries(file: &str, bytes: &[u8]) -> Result<Vec<Entry>> {
    let table = Table::new(file, bytes, &["context", "answer"])?;
    let headed = table.headings.iter().filter(|heading| !heading.is_empty());
    let columns = headed.map(|heading| Ok((Field::named(heading)?, heading.as_str())));
    let columns: Vec<_> =
        columns.collect::<Result<_>>().map_err(|error| anyhow!("in {file}, {error}"))?;
    table.rows().map(|row| entry(file, row, &columns)).collect()
}

fn entry(file: &str, row: Row, columns: &[(Field, &str)]) -> Result<Entry> {
    let mut entry = Entry { place: format!("row {} of {file}", row.number), ..Entry::default() };
    for &(field, heading) in columns {
        let cell = match row.get(heading) {
            // A date beside an item is no reason to refuse it.
            Err(_) if field == Field::Condition => continue,
            cell => cell?.trim(),
        };
        let text = match field {
            _ if cell.is_empty() => continue,
            Field::Choice(_) => format!(" {cell}"),
            Field::Stop => cell.replace("\\n", "\n"),
            _ => cell.into(),
        };
        let name = heading.to_lowercase();
        entry.set(field, &name, &text).map_err(|error| row.error(error))?;
    }
    Ok(entry)
}
