//! Keeps tables and sentences within the width of a slide. Markdown is left to its reader to wrap.

use comfy_table::{ColumnConstraint, Table, Width};
use itertools::Itertools;
use unicode_width::UnicodeWidthStr;

use super::{GAP, Markup, unruled};
use crate::text::printable;

const WIDTH: u16 = 100;

impl Markup {
    /// Lays out the columns that hold anything. The first wraps where the others leave it no room.
    pub fn fitted_table(
        self,
        header: &[&str],
        rows: impl IntoIterator<Item = Vec<String>>,
    ) -> String {
        let rows = Vec::from_iter(rows);
        let used = (0..header.len()).filter(|&at| rows.iter().any(|row| !row[at].is_empty()));
        let used = Vec::from_iter(used);
        let header = used.iter().map(|&at| header[at].into()).collect();
        let kept = rows.iter().map(|row| used.iter().map(|&at| row[at].clone()).collect());
        match self {
            _ if used.is_empty() => String::new(),
            Self::Markdown => self.table(header, kept.collect(), 1),
            Self::Plain => wrapped(unruled(header, kept.collect(), 1)),
        }
    }

    pub fn paragraph(self, text: &str) -> String {
        match self {
            Self::Markdown => self.text(text),
            Self::Plain => wrapped(unruled(vec![self.text(text)], Vec::new(), 1)),
        }
    }

    /// Starts each item on a line of its own.
    pub fn list(self, items: impl IntoIterator<Item = String>) -> String {
        let bullet = if self == Self::Markdown { "- " } else { "" };
        items.into_iter().map(|item| format!("{bullet}{}", self.paragraph(&item))).join("\n")
    }

    pub fn indented(self, cell: &str) -> String {
        // Markdown drops ordinary spaces at the start of a cell.
        format!("{}{cell}", if self == Self::Markdown { "\u{2003}" } else { "  " })
    }
}

/// Gives the first column the room that the others leave.
fn wrapped(mut table: Table) -> String {
    let widths = table.column_max_content_widths();
    let others = widths[1..].iter().fold(0, |sum: u16, width| sum.saturating_add(width + GAP));
    let room = WIDTH.saturating_sub(others);
    if widths[0] > room {
        table.set_constraints([ColumnConstraint::Absolute(Width::Fixed(room + GAP))]);
    }
    table.trim_fmt()
}

/// Cuts each name that is wider than `width`, and gives it its number so that it stays distinct.
/// Returns the names, and a key to those that were cut.
pub fn numbered_if_long<'a>(
    names: impl Iterator<Item = &'a str>,
    width: usize,
) -> (Vec<String>, Vec<String>) {
    let mut key = Vec::new();
    let names = Vec::from_iter(names.zip(1..).map(|(name, number)| {
        let name = printable(&name.replace('\n', " "));
        if name.width() <= width {
            return name;
        }
        key.push(format!("[{number}] {name}"));
        // Names tend to differ at their ends.
        let endings =
            name.char_indices().rev().map(|(at, _)| format!("[{number}] …{}", &name[at..]));
        endings.take_while(|cut| cut.width() <= width).last().unwrap_or_default()
    }));
    (names, key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_stay_distinct_and_are_given_in_full() {
        let names = ["short", "one-model-Q4_K_M", "two-model-Q4_K_M", "日本語の長い名前です"];
        let (cut, key) = numbered_if_long(names.into_iter(), 12);
        assert_eq!(cut, ["short", "[2] …-Q4_K_M", "[3] …-Q4_K_M", "[4] …前です"]);
        assert_eq!(key[..2], ["[2] one-model-Q4_K_M", "[3] two-model-Q4_K_M"]);
    }

    #[test]
    fn nothing_is_wider_than_a_slide_or_lost() {
        let long = "語 word".repeat(40);
        let rows = [vec![long.clone(), String::new(), "1.5".into()]];
        let table = Markup::Plain.fitted_table(&["name", "unused", "x"], rows);
        assert!(!table.contains("unused"));
        for text in [table, Markup::Plain.paragraph(&long)] {
            let widest = text.lines().map(UnicodeWidthStr::width).max().unwrap();
            assert!((90..=100).contains(&widest), "{text}");
            assert_eq!(text.matches("word").count(), 40);
        }
        let lines = [100, 101].map(|width| Markup::Plain.paragraph(&"a".repeat(width)));
        assert_eq!(lines.map(|text| text.lines().count()), [1, 2]);
    }
}
