//! The sheets of an `.xlsx`, read cell by cell: as a whole range, two far cells would fill memory.

use std::collections::BTreeMap;
use std::io::Cursor;

use anyhow::{Result, ensure};
use calamine::{Data, DataRef, Reader, Style, Xlsx, XlsxError};
use quick_xml::events::{BytesStart, Event};

use super::archive::open_zip;
use super::grid::{Cell, Sheet};
use super::limits::{Budget, MAX_BYTES, too_large};
use super::read_bounded;
use super::unseen::Unseen;

const MAX_UNPACKED_BYTES: usize = 64 << 20;

/// Each style takes about this much, besides what it copies.
const STYLE_BYTES: usize = 512;

pub fn sheets(bytes: &[u8]) -> Result<(Vec<Sheet>, Unseen)> {
    let mut unseen = Unseen::default();
    check_sizes(bytes, |tag| unseen.take(tag))?;
    let (mut workbook, mut room) = (Xlsx::new(Cursor::new(bytes))?, Budget::default());
    let mut sheets = Vec::new();
    for name in workbook.sheet_names() {
        let mut cells = match workbook.worksheet_cells_reader(&name) {
            Err(XlsxError::NotAWorksheet(_)) => continue,
            cells => cells?,
        };
        let (mut rows, mut formatted) = (BTreeMap::<usize, Vec<Cell>>::new(), BTreeMap::new());
        while let Some((found, style)) = cells.next_cell_with_style_id()? {
            if *found.get_value() != DataRef::Empty {
                let (row, column) = found.get_position();
                if cells.styles().get(style).is_some_and(|own| alters(own, found.get_value())) {
                    formatted.insert(column as usize, row as usize + 1);
                }
                let (row, column) = (rows.entry(row as usize + 1).or_default(), column as usize);
                let (cell, width) = (cell(found.get_value()), row.len().max(column + 1));
                room.spend(width - row.len(), cell.as_ref().map_or(0, String::len))?;
                row.resize(width, Ok(String::new()));
                row[column] = cell;
            }
        }
        sheets.push(Sheet { name, grid: rows.into_iter().collect(), formatted });
    }
    Ok((sheets, unseen))
}

/// Tells whether the style shows the number as something else, such as 50% or 007.
fn alters(style: &Style, data: &DataRef) -> bool {
    let (DataRef::Float(number), Some(format)) = (data, &style.number_format) else { return false };
    let code = format.format_code.as_str();
    let is_plain = ["General", "@"].iter().any(|plain| code.eq_ignore_ascii_case(plain));
    !(is_plain || (code == "0" && number.fract() == 0.0))
}

fn cell(data: &DataRef) -> Cell {
    match Data::from(data.clone()) {
        Data::DateTime(_) | Data::DateTimeIso(_) | Data::DurationIso(_) => Err("a date or a time"),
        Data::Error(_) => Err("a formula's error"),
        Data::Bool(value) => Ok(value.to_string().to_uppercase()),
        data => Ok(data.to_string().replace("\r\n", "\n")),
    }
}

/// calamine sets no bounds. Each style and sheet copies from a tag that it refers to, and any number
/// of sheets may be read from one part. `visit` takes each opening tag.
fn check_sizes(bytes: &[u8], mut visit: impl FnMut(&BytesStart)) -> Result<()> {
    let mut archive = open_zip(Cursor::new(bytes))?;
    let (mut unpacked, mut largest_part, mut longest_tag) = (0, 0, STYLE_BYTES);
    let (mut sheets, mut styles) = (0usize, 0usize);
    for index in 0..archive.len() {
        let part = read_bounded(archive.by_index(index)?, MAX_UNPACKED_BYTES)?;
        (unpacked, largest_part) = (unpacked + part.len(), largest_part.max(part.len()));
        ensure!(unpacked <= MAX_UNPACKED_BYTES, too_large(MAX_UNPACKED_BYTES));
        let mut xml = quick_xml::Reader::from_reader(&part[..]);
        xml.config_mut().check_end_names = false;
        loop {
            match xml.read_event() {
                Ok(Event::Start(tag) | Event::Empty(tag)) => {
                    visit(&tag);
                    longest_tag = longest_tag.max(tag.len());
                    match tag.local_name().as_ref() {
                        "sheet" => sheets += 1,
                        "xf" | "font" | "fill" | "border" => styles += 1,
                        _ => {}
                    }
                }
                // A picture is no XML.
                Ok(Event::Eof) | Err(_) => break,
                Ok(_) => {}
            }
        }
    }
    ensure!(sheets.saturating_mul(largest_part) <= 2 * MAX_BYTES, "it has too many sheets");
    ensure!(styles.saturating_mul(longest_tag) <= 2 * MAX_BYTES, "it has too many styles");
    Ok(())
}
