//! Notices about a user's file. Each is given once, however many items it concerns.

use std::collections::BTreeSet;

use unicode_normalization::UnicodeNormalization;

/// Takes a notice: a cause and a fix.
pub type Notify<'a> = &'a dyn Fn(String);

pub const RESPELLED: &str = "some levels differ only in letter case, spaces or a full stop, and \
                             are counted apart; spell each one way";

/// The most names that one notice lists.
const MAX_NAMES: usize = 12;

/// The reasons that items may be misread, each with the first item that has it.
#[derive(Default)]
pub struct Doubts(Vec<Doubt>);

struct Doubt {
    text: &'static str,
    first_place: String,
    others: usize,
}

impl Doubts {
    pub fn add(&mut self, place: &str, texts: impl IntoIterator<Item = &'static str>) {
        for text in BTreeSet::from_iter(texts) {
            match self.0.iter_mut().find(|doubt| doubt.text == text) {
                Some(doubt) => doubt.others += 1,
                None => self.0.push(Doubt { text, first_place: place.into(), others: 0 }),
            }
        }
    }

    pub fn notices(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|Doubt { text, first_place, others }| match others {
            0 => format!("{first_place}: {text}"),
            _ => format!("{first_place}, and {others} more: {text}"),
        })
    }
}

/// Returns the names quoted and joined, if there are any.
pub fn quoted(names: impl IntoIterator<Item: AsRef<str>>) -> Option<String> {
    let mut names = names.into_iter().map(|name| format!("'{:.40}'", name.as_ref()));
    let listed = Vec::from_iter(names.by_ref().take(MAX_NAMES)).join(", ");
    match names.count() {
        0 => Some(listed).filter(|listed| !listed.is_empty()),
        more => Some(format!("{listed} and {more} more")),
    }
}

/// Names the columns or fields of a file that nothing reads, beside those that are read.
pub fn unread<'a>(
    file: &str,
    names: impl IntoIterator<Item: AsRef<str>>,
    known: impl IntoIterator<Item = &'a &'a str>,
) -> Option<String> {
    let (names, known) = (quoted(names)?, quoted(known)?);
    Some(format!("in {file}, nothing reads {names}; rename any that was meant as one of {known}"))
}

/// Tells whether two of a condition's distinct levels were probably meant as one.
pub fn has_respellings(levels: impl ExactSizeIterator<Item: AsRef<str>>) -> bool {
    let count = levels.len();
    let folded = levels.map(|level| {
        String::from_iter(level.as_ref().trim().trim_end_matches('.').nfkc()).to_lowercase()
    });
    BTreeSet::from_iter(folded).len() < count
}
