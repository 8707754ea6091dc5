//! Tables, for the terminal and in Markdown.

mod comparison;
mod fit;
mod mixes;
mod pair;
mod results;
mod speed;
mod speed_comparison;

use comfy_table::{CellAlignment, Table, presets};

pub use self::comparison::nats;
pub use self::results::{prompt_format, remarks, results, value};
use crate::text::printable;

/// The spaces between two columns.
const GAP: u16 = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Markup {
    Plain,
    Markdown,
}

impl Markup {
    pub fn table(self, header: Vec<String>, rows: Vec<Vec<String>>, left: usize) -> String {
        if self == Self::Plain {
            return plain(header, rows, left);
        }
        let line = |cells: &[String]| format!("| {} |", cells.join(" | "));
        let escaped =
            |row: &Vec<String>| line(&Vec::from_iter(row.iter().map(|cell| self.text(cell))));
        let rule = (0..header.len()).map(|index| if index < left { "---" } else { "--:" }.into());
        let top = [escaped(&header), line(&Vec::from_iter(rule))];
        Vec::from_iter(top.into_iter().chain(rows.iter().map(escaped))).join("\n")
    }

    /// Escapes the text, so that none of it is read as markup.
    pub fn text(self, text: &str) -> String {
        let is_mark = |c: char| self == Self::Markdown && "\\|<[*`&".contains(c);
        let text = printable(&text.replace('\n', " "));
        text.chars().flat_map(|c| is_mark(c).then_some('\\').into_iter().chain([c])).collect()
    }
}

/// Lays out a table without rules, whose columns after the first `left` are set to the right.
pub fn plain(header: Vec<String>, rows: Vec<Vec<String>>, left: usize) -> String {
    unruled(header, rows, left).trim_fmt()
}

fn unruled(header: Vec<String>, rows: Vec<Vec<String>>, left: usize) -> Table {
    let mut table = Table::new();
    let escaped = |row: Vec<String>| row.into_iter().map(|cell| printable(&cell));
    table
        .load_style(presets::NOTHING)
        .set_header(escaped(header))
        .add_rows(rows.into_iter().map(escaped));
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, GAP));
        if index >= left {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table
}
