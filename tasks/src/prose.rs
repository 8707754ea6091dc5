//! Reading text that people and models write.

use regex::{Regex, RegexBuilder};

/// Compiles one of our own patterns, which ignores case.
pub fn pattern(text: &str) -> Regex {
    RegexBuilder::new(text).case_insensitive(true).build().expect("the pattern is a valid constant")
}

/// Splits text into sentences, each of which keeps its closing mark. The end of a line also ends a
/// sentence.
pub fn sentences(text: &str) -> impl Iterator<Item = &str> {
    let pieces = text.split_inclusive(['.', '?', '!', '\n']).map(str::trim);
    pieces.filter(|piece| piece.contains(char::is_alphabetic))
}

/// Returns the text with one space between its words, and none around them.
pub fn one_line(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}
