//! Turns the tokens of one generation into text, and finds where it ends.

use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind, Input, MatchKind};
use anyhow::Result;
use corvid_models::{TextStream, Thinking, Tokenizer};
use corvid_tasks::{Finish, Generation};

pub struct Detokenizer {
    stream: TextStream,
    /// They are sorted, so that the shortest wins among those that start together.
    stop: Vec<String>,
    stops: AhoCorasick,
    /// The part of the stream's text that is known to hold no stop.
    searched: Range<usize>,
    /// What the template writes before a reply. Plain text has no template.
    reply_opening: Option<String>,
}

impl Detokenizer {
    pub fn new(
        tokenizer: &Tokenizer,
        mut stop: Vec<String>,
        reply_opening: Option<String>,
    ) -> Result<Self> {
        stop.sort();
        let mut builder = AhoCorasick::builder();
        builder
            .match_kind(MatchKind::LeftmostFirst)
            .kind(Some(AhoCorasickKind::NoncontiguousNFA))
            .prefilter(false);
        let (stream, stops) = (TextStream::new(tokenizer)?, builder.build(&stop)?);
        Ok(Self { stream, stop, stops, searched: 0..0, reply_opening })
    }

    /// Returns the whole generation, if this token ends it.
    pub fn push(&mut self, tokenizer: &Tokenizer, token: u32) -> Result<Option<Generation>> {
        if tokenizer.is_end(token) {
            return Ok(Some(self.ended(Finish::Eos)));
        }
        self.stream.push(tokenizer, token)?;
        // Stops are found in the text, since one may lie inside a token or across several.
        let text = self.answer().unwrap_or_default();
        let start = self.opening_length(text);
        let (offset, searched) = (self.stream.text().len() - text.len(), &self.searched);
        // A stop that the new token completes starts at most its own length before that token.
        let resumed = searched.end.saturating_sub(offset + self.stops.max_pattern_len());
        let from = if searched.start == offset + start { resumed.max(start) } else { start };
        let found = self.stops.find(Input::new(text).range(from..)).map(|found| Generation {
            text: text[..found.start()].into(),
            finish: Finish::Stop(self.stop[found.pattern()].clone()),
        });
        self.searched = offset + start..self.stream.settled();
        Ok(found)
    }

    /// A trace that never closed counts as cut off.
    pub fn ended(&self, finish: Finish) -> Generation {
        match self.answer() {
            Some(text) => Generation { text: text.into(), finish },
            None => Generation { text: String::new(), finish: Finish::Length },
        }
    }

    fn answer(&self) -> Option<&str> {
        let text = self.stream.text();
        if self.reply_opening.is_some() { Thinking::strip(text) } else { Some(text) }
    }

    /// Measures as much of the template's opening as the text has. A newline there is no stop.
    fn opening_length(&self, text: &str) -> usize {
        let opening = self.reply_opening.as_deref().unwrap_or_default();
        let is_opening = text.starts_with(opening) || opening.starts_with(text);
        if is_opening { opening.len().min(text.len()) } else { 0 }
    }
}
