//! What a workbook holds that the values of its cells do not show.

use quick_xml::events::BytesStart;

const HIDDEN: &str = "some rows or columns are hidden or filtered out, and are read like the \
                      others; delete any that should not be";
const MERGED: &str = "some cells are merged over several rows, and only the first row has their \
                      text; unmerge them, and fill in each";
const UNCOMPUTED: &str = "a script wrote formulas, which are read as empty or 0 until they are \
                          computed; open the file in a spreadsheet and save it, or write values";

#[derive(Default)]
pub struct Unseen {
    has_hidden: bool,
    has_merged: bool,
    has_formulas: bool,
    is_computed: bool,
}

impl Unseen {
    /// Takes each opening tag of the workbook's parts.
    pub fn take(&mut self, tag: &BytesStart) {
        let value = |name| tag.try_get_attribute(name).ok().flatten().map(|own| own.value);
        let is_set = |name| value(name).is_some_and(|own| ["1", "true"].contains(&&*own));
        match tag.local_name().as_ref() {
            "row" | "col" => self.has_hidden |= is_set("hidden"),
            "mergeCell" => self.has_merged |= value("ref").is_some_and(|own| spans_rows(&own)),
            // A chart's references have a prefix, and are no cell's formula.
            "f" => self.has_formulas |= tag.name().prefix().is_none(),
            // A writer that computes nothing asks the spreadsheet to do so.
            "calcPr" => self.is_computed = !is_set("fullCalcOnLoad"),
            _ => {}
        }
    }

    /// Returns the causes, each with its fix.
    pub fn doubts(&self) -> Vec<&'static str> {
        let checks = [
            (HIDDEN, self.has_hidden),
            (MERGED, self.has_merged),
            (UNCOMPUTED, self.has_formulas && !self.is_computed),
        ];
        checks.into_iter().filter_map(|(doubt, holds)| holds.then_some(doubt)).collect()
    }
}

/// Takes a range such as `A2:A5`.
fn spans_rows(range: &str) -> bool {
    let mut rows = range.split(':').map(|cell| cell.trim_start_matches(char::is_alphabetic));
    rows.next().zip(rows.next()).is_some_and(|(first, last)| first != last)
}
