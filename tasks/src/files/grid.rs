//! The cells of a table, before its headings are found.

use std::collections::BTreeMap;

/// Text, or what a workbook holds in its place.
pub type Cell = Result<String, &'static str>;

/// Rows with their numbers, which count from 1.
pub type Grid = Vec<(usize, Vec<Cell>)>;

pub struct Sheet {
    pub name: String,
    pub grid: Grid,
    /// By column, the last row with a number that is shown otherwise than it is read.
    pub formatted: BTreeMap<usize, usize>,
}
