//! Text whose cells are parted by one separator.

use super::grid::Grid;
use super::limits::{Budget, MAX_VALUES};

pub struct Reading {
    pub grid: Grid,
    /// The rows in which a quotation does not span its whole cell. The parser drops such marks, and
    /// lets an open one swallow the rows after it.
    pub misquoted: Vec<usize>,
}

/// Returns `None` for too many cells.
pub fn read(text: &str, separator: u8) -> Option<Reading> {
    // The parser builds a whole row before it can be counted. Most separators may be mere text.
    if text.bytes().filter(|&byte| byte == separator).count() > 16 * MAX_VALUES {
        return None;
    }
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true);
    let (mut reader, mut record) = (builder.from_reader(text.as_bytes()), csv::StringRecord::new());
    let (mut grid, mut misquoted) = (Grid::new(), Vec::new());
    let (mut room, mut number, mut start) = (Budget::default(), 0, 0);
    while reader.read_record(&mut record).ok()? {
        room.spend(record.len(), 0).ok()?;
        let end = reader.position().byte() as usize;
        let written = &text.as_bytes()[std::mem::replace(&mut start, end)..end];
        // A spreadsheet counts the empty lines that the parser skips, and not the breaks in a cell.
        number += 1 + written.iter().take_while(|&&byte| byte == b'\n').count();
        misquoted.extend(is_misquoted(written, separator).then_some(number));
        grid.push((number, record.iter().map(|cell| Ok(cell.into())).collect()));
    }
    Some(Reading { grid, misquoted })
}

fn is_misquoted(row: &[u8], separator: u8) -> bool {
    #[derive(PartialEq)]
    enum Place {
        Start,
        Plain,
        Quoted,
        Closed,
    }
    let mut place = Place::Start;
    for &byte in row {
        place = match (place, byte) {
            (Place::Quoted, b'"') => Place::Closed,
            (Place::Quoted, _) | (Place::Start | Place::Closed, b'"') => Place::Quoted,
            _ if byte == separator || byte == b'\n' => Place::Start,
            (Place::Closed, b' ' | b'\t') => Place::Closed,
            (Place::Closed, _) => return true,
            (Place::Start | Place::Plain, _) => Place::Plain,
        };
    }
    place == Place::Quoted
}
