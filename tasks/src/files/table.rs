//! Tables as people save them: CSV with any common separator, TSV, or a workbook.
//!
//! The headings are found by name, on any sheet and under any title rows. Their letter case, spaces,
//! hyphens and underscores do not matter. Blank rows are passed over.

use std::collections::HashSet;
use std::io::Cursor;
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use calamine::{Data, Reader};

use super::{decode, read};

const SEPARATORS: [u8; 4] = *b",\t;|";

/// How far down the headings may be.
const MAX_TITLE_ROWS: usize = 50;

/// Text, or what a workbook holds in its place.
type Cell = Result<String, &'static str>;

/// Rows with their numbers, which count from 1.
type Grid = Vec<(usize, Vec<Cell>)>;

pub struct Table {
    name: String,
    /// As written, but trimmed. A column with no heading has an empty one.
    pub headings: Vec<String>,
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
        let is_workbook =
            bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xd0\xcf\x11\xe0");
        let table = if is_workbook {
            let sheets = sheets(bytes).map_err(|cause| {
                anyhow!("{name} is not a whole workbook ({cause}); save it again as .xlsx or CSV")
            })?;
            let mut tables = sheets.into_iter().filter_map(|grid| Self::find(name, grid, required));
            let table = tables.next();
            ensure!(tables.next().is_none(), "{name} has such a table on two sheets; keep one");
            table
        } else {
            Self::from_text(name, &decode(name, bytes)?, required)?
        };
        let table = table.ok_or_else(|| {
            anyhow!(
                "{name} has no row with the headings {}; add one above the items",
                required.join(", ")
            )
        })?;
        let mut seen = HashSet::new();
        if let Some(twice) =
            table.headings.iter().find(|h| !h.is_empty() && !seen.insert(heading_key(h)))
        {
            bail!("{name} has two columns headed '{twice}'; rename one");
        }
        ensure!(!table.rows.is_empty(), "{name} has nothing under its headings; add the items");
        Ok(table)
    }

    fn from_text(name: &str, text: &str, required: &[&str]) -> Result<Option<Self>> {
        let readings = SEPARATORS.into_iter().rev().filter_map(|separator| {
            let (grid, unclosed) = records(text, separator);
            Some((Self::find(name, grid, required)?, unclosed))
        });
        let Some((table, unclosed)) = readings.max_by_key(|(table, _)| table.headings.len()) else {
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
            required.iter().all(|wanted| {
                cells.iter().flatten().any(|cell| heading_key(cell) == heading_key(wanted))
            })
        })?;
        let rows = grid.split_off(place + 1);
        let headings = grid[place].1.iter().map(|cell| cell.as_deref().unwrap_or("").trim().into());
        Some(Self { name: name.into(), headings: headings.collect(), rows })
    }

    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        self.rows.iter().map(|(number, cells)| Row { table: self, number: *number, cells })
    }
}

impl<'a> Row<'a> {
    /// The cell as it is. One that is missing, or in no column, is empty.
    pub fn get(&self, heading: &str) -> Result<&'a str> {
        let column =
            self.table.headings.iter().position(|own| heading_key(own) == heading_key(heading));
        match column.and_then(|column| self.cells.get(column)) {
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

/// The same for every way of writing a heading.
pub fn heading_key(heading: &str) -> String {
    let kept = heading.chars().filter(|&c| !c.is_whitespace() && !"-_".contains(c));
    kept.map(|c| if "’′".contains(c) { '\'' } else { c }).flat_map(char::to_lowercase).collect()
}

fn is_filled(cell: &Cell) -> bool {
    !cell.as_ref().is_ok_and(|text| text.trim().is_empty())
}

/// Also the row in which a quotation is left open, which the parser would let swallow the rest.
fn records(text: &str, separator: u8) -> (Grid, Option<usize>) {
    const END: &str = "\0";
    let text = format!("{text}\n{END}");
    let mut builder = csv::ReaderBuilder::new();
    let reader =
        builder.delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes());
    let mut number = 0;
    let mut grid = Grid::from_iter(reader.into_records().flatten().map(|record| {
        // A spreadsheet counts the empty lines that the parser skips, and not the breaks in a cell.
        let start = record.position().map_or(0, |position| position.byte() as usize);
        number += 1 + text.as_bytes()[start..].iter().take_while(|&&byte| byte == b'\n').count();
        (number, record.iter().map(|cell| Ok(cell.into())).collect())
    }));
    let unclosed = grid.pop_if(|(_, cells)| *cells == [Ok(END.into())]).is_none();
    (grid, unclosed.then_some(number))
}

fn sheets(bytes: &[u8]) -> Result<Vec<Grid>> {
    let mut workbook = calamine::open_workbook_auto_from_rs(Cursor::new(bytes))?;
    let cell = |data: &Data| match data {
        Data::DateTime(_) | Data::DateTimeIso(_) | Data::DurationIso(_) => Err("a date or a time"),
        Data::Error(_) => Err("a formula's error"),
        Data::Bool(value) => Ok(value.to_string().to_uppercase()),
        _ => Ok(data.to_string().replace("\r\n", "\n")),
    };
    let grids = workbook.sheet_names().into_iter().map(|sheet| {
        let range = workbook.worksheet_range(&sheet)?;
        let first = range.start().map_or(0, |(row, _)| row as usize) + 1;
        Ok((first..).zip(range.rows().map(|row| row.iter().map(cell).collect())).collect())
    });
    grids.collect()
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
            (b"PK\x03\x04", "not a whole workbook"),
        ] {
            let error = read(bytes).unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
    }
}
