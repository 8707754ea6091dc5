//! The cells of a table, before its headings are found.

/// Text, or what a workbook holds in its place.
pub type Cell = Result<String, &'static str>;

/// Rows with their numbers, which count from 1.
pub type Grid = Vec<(usize, Vec<Cell>)>;
