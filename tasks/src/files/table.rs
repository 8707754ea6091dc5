//! Tables as people save them: CSV with any common separator, TSV, or an `.xlsx` workbook.
//!
//! The headings are found by name, on any sheet and under any title rows. Their letter case, spaces,
//! hyphens and underscores do not matter. Blank rows are passed over.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};

use super::delimited::{self, Reading};
use super::grid::{Cell, Grid, Sheet};
use super::limits::{Budget, MAX_RECORD_BYTES, MAX_VALUES, too_large};
use super::{decode, read, workbook};
use crate::notices::{quoted, unread};

const SEPARATORS: [u8; 4] = *b",\t;|";

/// The most rows that may stand above the headings.
const MAX_TITLE_ROWS: usize = 50;

pub struct Table {
    name: String,
    /// The headings as written, but trimmed. A column with no heading has an empty one.
    pub headings: Vec<String>,
    /// The index of each column, by the key of its heading.
    columns: HashMap<String, usize>,
    /// The rows above the headings.
    titles: Grid,
    rows: Grid,
    /// By column, a row of a workbook with a number that is shown otherwise than it is read.
    formatted: BTreeMap<usize, usize>,
    /// The workbook's other sheets that hold something.
    other_sheets: Vec<String>,
    /// The reasons that a workbook's cells may not be read as they are shown.
    doubts: Vec<&'static str>,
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

    /// A `required` heading may have other names after its own, with `|` between them.
    pub fn new(name: &str, bytes: &[u8], required: &[&str]) -> Result<Self> {
        ensure!(
            !bytes.starts_with(b"\xd0\xcf\x11\xe0"),
            "{name} is an old .xls, or has a password; save it as a plain .xlsx or CSV"
        );
        let table = if bytes.starts_with(b"PK\x03\x04") {
            let (sheets, unseen) = workbook::sheets(bytes).map_err(|cause| {
                anyhow!("{name} is not a usable .xlsx workbook ({cause}); save its items as CSV")
            })?;
            Self::from_sheets(name, sheets, required)?
                .map(|table| Self { doubts: unseen.doubts(), ..table })
        } else {
            Self::from_text(name, &decode(name, bytes)?, required)?
        };
        let mut table = table.ok_or_else(|| {
            anyhow!(
                "{name} has no row with the headings {}; add one above the items, or rename the columns",
                Vec::from_iter(required.iter().filter_map(|own| own.split('|').next())).join(", ")
            )
        })?;
        for (column, heading) in table.headings.iter().enumerate().filter(|(_, h)| !h.is_empty()) {
            if table.columns.insert(heading_key(heading), column).is_some() {
                bail!("{name} has two columns headed '{heading:.80}'; rename one");
            }
        }
        // Files that are joined end to end each bring their headings.
        table.rows.retain(|(_, cells)| !repeats(&table.headings, cells));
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

    fn from_sheets(name: &str, sheets: Vec<Sheet>, required: &[&str]) -> Result<Option<Self>> {
        let (mut found, mut other_sheets) = (None, Vec::new());
        for Sheet { name: sheet, grid, formatted } in sheets {
            let is_empty = grid.is_empty();
            match Self::find(name, grid, required) {
                Some(table) => ensure!(
                    found.replace(Self { formatted, ..table }).is_none(),
                    "{name} has such a table on two sheets; keep one"
                ),
                None => other_sheets.extend((!is_empty).then_some(sheet)),
            }
        }
        Ok(found.map(|table| Self { other_sheets, ..table }))
    }

    fn from_text(name: &str, text: &str, required: &[&str]) -> Result<Option<Self>> {
        let mut too_many = false;
        let readings = SEPARATORS.into_iter().rev().filter_map(|separator| {
            let reading = delimited::read(text, separator);
            too_many |= reading.is_none();
            let Reading { grid, misquoted } = reading?;
            Some((Self::find(name, grid, required)?, misquoted))
        });
        let Some((table, misquoted)) = readings.max_by_key(|(table, _)| table.headings.len())
        else {
            ensure!(
                !too_many,
                "{name} is too large: it holds more than {MAX_VALUES} cells; split it"
            );
            return Ok(None);
        };
        let last_title = table.titles.last().map_or(0, |&(number, _)| number);
        if let Some(number) = misquoted.into_iter().find(|&number| number > last_title) {
            bail!(
                "row {number} of {name} opens a quotation mark that does not close at the end of \
                 its cell; put the whole cell in quotes, and double any that is part of the text"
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
            let has = |wanted| {
                cells.iter().flatten().any(|cell| key_characters(cell).eq(key_characters(wanted)))
            };
            required.iter().all(|wanted| wanted.split('|').any(has))
        })?;
        let rows = grid.split_off(place + 1);
        let (_, headings) = grid.pop()?;
        let headings = headings.iter().map(|cell| cell.as_deref().unwrap_or("").trim().into());
        let (columns, formatted, other_sheets, doubts) = Default::default();
        let (name, headings) = (name.into(), headings.collect());
        Some(Self { name, headings, columns, titles: grid, rows, formatted, other_sheets, doubts })
    }

    /// Names whatever the file holds that is not read as it is shown.
    pub fn notices(&self) -> Vec<String> {
        let name = &self.name;
        let mut notices =
            Vec::from_iter(self.doubts.iter().map(|doubt| format!("in {name}, {doubt}")));
        let heading = |column: usize| self.headings.get(column).filter(|own| !own.is_empty());
        if let Some(sheets) = quoted(&self.other_sheets) {
            notices.push(format!(
                "in {name}, nothing reads the sheets {sheets}, which lack the headings; move any items to the sheet that has them"
            ));
        }
        let is_like_an_item =
            |cells: &[Cell]| cells.iter().filter(|cell| is_filled(cell)).count() > 1;
        if let Some((number, _)) = self.titles.iter().find(|(_, cells)| is_like_an_item(cells)) {
            notices.push(format!(
                "row {number} of {name} is above the headings, and is passed over; move any item below them"
            ));
        }
        let unheaded = self.rows.iter().find_map(|(number, cells)| {
            let mut cells = cells.iter().enumerate();
            Some((
                number,
                cells.position(|(column, cell)| heading(column).is_none() && is_filled(cell))?,
            ))
        });
        if let Some((number, column)) = unheaded {
            notices.push(format!(
                "row {number} of {name}: column {} has no heading, and is passed over; give it one",
                column + 1
            ));
        }
        let formatted = self.formatted.iter().filter(|&(_, &number)| number >= self.rows[0].0);
        if let Some(columns) = quoted(formatted.filter_map(|(&column, _)| heading(column))) {
            notices.push(format!(
                "in {name}, the numbers under {columns} are read without their display format, so \
                 that 50% is 0.5 and 007 is 7; format such a column as text, and type it again"
            ));
        }
        notices
    }

    /// Returns the same, for a reader that takes only the `known` columns.
    pub fn notices_given(&self, known: &[&str]) -> Vec<String> {
        let keys = Vec::from_iter(known.iter().map(|heading| heading_key(heading)));
        let is_unread =
            |heading: &&String| !heading.is_empty() && !keys.contains(&heading_key(heading));
        let mut notices = self.notices();
        notices.extend(unread(&self.name, self.headings.iter().filter(is_unread), known));
        notices
    }

    pub fn has(&self, heading: &str) -> bool {
        self.columns.contains_key(&heading_key(heading))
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

fn repeats(headings: &[String], cells: &[Cell]) -> bool {
    let is_same = |(heading, cell): (&String, &Cell)| {
        cell.as_ref().is_ok_and(|text| text.trim_start_matches('\u{feff}').trim() == heading)
    };
    cells.len() == headings.len() && headings.iter().zip(cells).all(is_same)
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
            (b"context\tchoice1\n\"a\tb\n\"c\td\n", "row 2 of t.csv opens a quotation"),
            (b"context,choice1\na,b\n\"Hi\" she said,c\n", "row 3 of t.csv opens a quotation"),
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
