//! Tables as people save them: CSV with any common separator, TSV, or an `.xlsx` workbook.
//!
//! The headings are found by name, on any sheet and under any title rows. Their letter case, spaces,
//! hyphens and underscores do not matter. Blank rows are passed over.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};

use super::grid::{Cell, Grid};
use super::limits::{Budget, MAX_RECORD_BYTES, MAX_VALUES, too_large};
use super::{decode, read, workbook};

const SEPARATORS: [u8; 4] = *b",\t;|";

/// The most rows that may stand above the headings.
const MAX_TITLE_ROWS: usize = 50;

pub struct Table {
    name: String,
    /// The headings as written, but trimmed. A column with no heading has an empty one.
    pub headings: Vec<String>,
    /// The index of each column, by the key of its heading.
    columns: HashMap<String, usize>,
    rows: Grid,
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    table: &'a Table,
    pub number: usize,
    cells: &'a [Cell],
}

impl Table {
    pub fn open(path: &Path, required: &[&str]) -> Result<Self> {
        Self::new(&path.display().to_string(), &read(path)?, required)
    }

    pub fn new(name: &str, bytes: &[u8], required: &[&str]) -> Result<Self> {
        ensure!(
            !bytes.starts_with(b"\xd0\xcf\x11\xe0"),
            "{name} is an old .xls, or has a password; save it as a plain .xlsx or CSV"
        );
        let table = if bytes.starts_with(b"PK\x03\x04") {
            let sheets = workbook::sheets(bytes).map_err(|cause| {
                anyhow!("{name} is not a usable .xlsx workbook ({cause}); save its items as CSV")
            })?;
            let mut tables = sheets.into_iter().filter_map(|grid| Self::find(name, grid, required));
            let table = tables.next();
            ensure!(tables.next().is_none(), "{name} has such a table on two sheets; keep one");
            table
        } else {
            Self::from_text(name, &decode(name, bytes)?, required)?
        };
        let mut table = table.ok_or_else(|| {
            anyhow!(
                "{name} has no row with the headings {}; add one above the items",
                required.join(", ")
            )
        })?;
        for (column, heading) in table.headings.iter().enumerate().filter(|(_, h)| !h.is_empty()) {
            if table.columns.insert(heading_key(heading), column).is_some() {
                bail!("{name} has two columns headed '{heading:.80}'; rename one");
            }
        }
        ensure!(!table.rows.is_empty(), "{name} has nothing under its headings; add the items");
        table.check_size()?;
        Ok(table)
    }

    /// Each row is read under every heading, however few cells it has.
    fn check_size(&self) -> Result<()> {
        let heading_bytes = self.headings.iter().map(String::len).sum();
        let mut room = Budget::default();
        for row in self.rows() {
            room.spend(self.columns.len(), heading_bytes)
                .map_err(|cause| anyhow!("{} is too large: {cause}; split it", self.name))?;
            if row.cells.iter().flatten().map(String::len).sum::<usize>() > MAX_RECORD_BYTES {
                return Err(row.error(format!("{}; shorten it", too_large(MAX_RECORD_BYTES))));
            }
        }
        Ok(())
    }

    fn from_text(name: &str, text: &str, required: &[&str]) -> Result<Option<Self>> {
        let mut too_many = false;
        let readings = SEPARATORS.into_iter().rev().filter_map(|separator| {
            let records = records(text, separator);
            too_many |= records.is_none();
            let (grid, unclosed) = records?;
            Some((Self::find(name, grid, required)?, unclosed))
        });
        let Some((table, unclosed)) = readings.max_by_key(|(table, _)| table.headings.len()) else {
            ensure!(
                !too_many,
                "{name} is too large: it holds more than {MAX_VALUES} cells; split it"
            );
            return Ok(None);
        };
        if let Some(number) = unclosed {
            bail!(
                "row {number} of {name} opens a quotation mark that never closes; double any that is part of the text"
            );
        }
        let headed = |column: usize| table.headings.get(column).is_some_and(|h| !h.is_empty());
        let last = (0..table.headings.len()).rfind(|&column| headed(column)).unwrap_or(0);
        if let Some(row) = table.rows().find(|row| row.cells.iter().skip(last + 1).any(is_filled)) {
            return Err(row.error(
                "it has more cells than headings; quote any text that holds the separator",
            ));
        }
        Ok(Some(table))
    }

    fn find(name: &str, mut grid: Grid, required: &[&str]) -> Option<Self> {
        grid.retain(|(_, cells)| cells.iter().any(is_filled));
        let place = grid.iter().take(MAX_TITLE_ROWS).position(|(_, cells)| {
            required.iter().map(|wanted| heading_key(wanted)).all(|wanted| {
                cells.iter().flatten().any(|cell| key_characters(cell).eq(wanted.chars()))
            })
        })?;
        let rows = grid.split_off(place + 1);
        let headings = grid[place].1.iter().map(|cell| cell.as_deref().unwrap_or("").trim().into());
        Some(Self {
            name: name.into(),
            headings: headings.collect(),
            columns: HashMap::new(),
            rows,
        })
    }

    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        self.rows.iter().map(|(number, cells)| Row { table: self, number: *number, cells })
    }
}

impl<'a> Row<'a> {
    /// Returns the cell as it is. One that is missing, or in no column, is empty.
    pub fn get(&self, heading: &str) -> Result<&'a str> {
        let column = self.table.columns.get(&heading_key(heading));
        match column.and_then(|&column| self.cells.get(column)) {
            None => Ok(""),
            Some(Ok(text)) => Ok(text),
            Some(Err(found)) => Err(self.error(format!(
                "'{heading}' holds {found}; format the column as text, and type it again"
            ))),
        }
    }

    /// Takes the cause and the fix.
    pub fn error(&self, message: impl std::fmt::Display) -> anyhow::Error {
        anyhow!("row {} of {}: {message}", self.number, self.table.name)
    }
}

/// Returns a key that is the same for every way of writing a heading.
pub fn heading_key(heading: &str) -> String {
    key_characters(heading).collect()
}

fn key_characters(heading: &str) -> impl Iterator<Item = char> {
    let kept = heading.chars().filter(|&c| !c.is_whitespace() && !"-_".contains(c));
    kept.map(|c| if "’′".contains(c) { '\'' } else { c }).flat_map(char::to_lowercase)
}

fn is_filled(cell: &Cell) -> bool {
    !cell.as_ref().is_ok_and(|text| text.trim().is_empty())
}

/// Returns the rows, and any row in which a quotation is left open, which the parser would let
/// swallow the rest. It returns `None` for too many cells.
fn records(text: &str, separator: u8) -> Option<(Grid, Option<usize>)> {
    const END: &str = "\0";
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true);
    let text = format!("{text}\n{END}");
    // The parser builds a whole row before it can be counted. Most separators may be mere text.
    if text.bytes().filter(|&byte| byte == separator).count() > 16 * MAX_VALUES {
        return None;
    }
    let (mut grid, mut room, mut number) = (Grid::new(), Budget::default(), 0);
    for record in builder.from_reader(text.as_bytes()).into_records().flatten() {
        room.spend(record.len(), 0).ok()?;
        // A spreadsheet counts the empty lines that the parser skips, and not the breaks in a cell.
        let start = record.position().map_or(0, |position| position.byte() as usize);
        number += 1 + text.as_bytes()[start..].iter().take_while(|&&byte| byte == b'\n').count();
        grid.push((number, record.iter().map(|cell| Ok(cell.into())).collect()));
    }
    let unclosed = grid.pop_if(|(_, cells)| *cells == [Ok(END.into())]).is_none();
    Some((grid, unclosed.then_some(number)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<Vec<(usize, String, String)>> {
        let table = Table::new("t.csv", bytes, &["context", "choice1"])?;
        let row =
            |row: Row| Ok((row.number, row.get("context")?.into(), row.get("choice1")?.into()));
        table.rows().map(row).collect()
    }

    #[test]
    fn a_table_reads_the_same_however_it_was_saved() {
        let text = "Context;Choice 1\r\n\"é, b\r\nc\";1,5\r\n";
        let utf16 = [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes);
        for (bytes, number) in [
            ("context,choice1\n\"é, b\nc\",\"1,5\"".into(), 2),
            ("\u{feff}choice_1\tCONTEXT \t\n1,5\t\"é, b\nc\"\t\n\t\t\n".into(), 2),
            (format!("sep=;\nMy items\n\n{text}").into(), 5),
            (utf16.collect::<Vec<_>>(), 2),
        ] {
            assert_eq!(read(&bytes).unwrap(), [(number, "é, b\nc".into(), "1,5".into())]);
        }
    }

    #[test]
    fn what_could_be_misread_is_refused_by_row() {
        for (bytes, words) in [
            (&b"context,choice1\n\na, b,c\n"[..], "row 3 of t.csv: it has more cells"),
            (b"context,choice1\na,b\n\"c,d\ne,f\n", "row 3 of t.csv opens a quotation"),
            (b"context,choice1\ncaf\xe9,b\n", "line 2 of t.csv is not UTF-8"),
            (b"context,choice1,Context\na,b,c\n", "two columns"),
            (b"prompt,choice1\na,b\n", "no row with the headings"),
            (b"context,choice1\n", "nothing under"),
            (b"PK\x03\x04", "not a usable .xlsx"),
            (b"\xd0\xcf\x11\xe0", "an old .xls"),
        ] {
            let error = read(bytes).unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
    }
}
