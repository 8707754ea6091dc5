//! Turns the tokens of one generation into text, and finds where it ends.

use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind, Input, MatchKind};
use anyhow::Result;
use corvid_models::{TextStream, Tokenizer, TraceMarks};
use corvid_tasks::{Finish, Generation, Reply, Sequel, Thought, Trace};

/// What a generation is.
pub enum Kind {
    Text,
    /// A reply in a chat, with what the template writes before one.
    Reply(String),
    /// A reply after a trace. It begins with its first visible character.
    AfterTrace,
    /// A trace, which has its closing mark as its only stop. Each of its tokens so far is kept with
    /// the length of the text up to it, unless it ends inside a character.
    Trace(Vec<(u32, Option<usize>)>),
}

pub struct Detokenizer {
    stream: TextStream,
    /// They are sorted, so that the shortest wins among those that start together.
    stop: Vec<String>,
    stops: AhoCorasick,
    /// The part of the stream's text that is known to hold no stop.
    searched: Range<usize>,
    pub kind: Kind,
}

impl Detokenizer {
    pub fn new(tokenizer: &Tokenizer, mut stop: Vec<String>, kind: Kind) -> Result<Self> {
        stop.sort();
        let mut builder = AhoCorasick::builder();
        builder
            .match_kind(MatchKind::LeftmostFirst)
            .kind(Some(AhoCorasickKind::NoncontiguousNFA))
            .prefilter(false);
        let (stream, stops) = (TextStream::new(tokenizer)?, builder.build(&stop)?);
        Ok(Self { stream, stop, stops, searched: 0..0, kind })
    }

    /// Returns the whole generation, if this token ends it.
    pub fn push(&mut self, tokenizer: &Tokenizer, token: u32) -> Result<Option<Reply>> {
        if tokenizer.is_end(token) {
            return Ok(Some(self.ended(Finish::Eos)));
        }
        self.stream.push(tokenizer, token)?;
        if let Kind::Trace(tokens) = &mut self.kind {
            let length = self.stream.text().len();
            tokens.push((token, (self.stream.settled() == length).then_some(length)));
        }
        // Stops are found in the text, since one may lie inside a token or across several.
        let text = self.answer().unwrap_or_default();
        let start = self.opening_length(text);
        let (offset, searched) = (self.stream.text().len() - text.len(), &self.searched);
        // A stop that the new token completes starts at most its own length before that token.
        let resumed = searched.end.saturating_sub(offset + self.stops.max_pattern_len());
        let from = if searched.start == offset + start { resumed.max(start) } else { start };
        let found = self.stops.find(Input::new(text).range(from..)).map(|found| {
            self.reply(&text[..found.start()], Finish::Stop(self.stop[found.pattern()].clone()))
        });
        self.searched = offset + start..self.stream.settled();
        Ok(found)
    }

    /// A trace that never closed counts as cut off.
    pub fn ended(&self, finish: Finish) -> Reply {
        match self.answer() {
            Some(text) => self.reply(text, finish),
            None => self.reply("", Finish::Length),
        }
    }

    fn reply(&self, text: &str, finish: Finish) -> Reply {
        let Kind::Trace(tokens) = &self.kind else {
            return Reply::Text(Generation { text: text.into(), finish });
        };
        // The closing mark may take several tokens, and share the first with the trace.
        let mut ends =
            (1..tokens.len() + 1).zip(tokens).filter_map(|(count, own)| Some((count, own.1?)));
        let (count, length) = match finish {
            Finish::Stop(_) => ends.rfind(|&(_, end)| end <= text.len()).unwrap_or_default(),
            Finish::Eos | Finish::Length => (tokens.len(), text.len()),
        };
        let (ids, rest) = (tokens[..count].iter().map(|own| own.0).collect(), &text[length..]);
        let (tokens, cut_off) =
            (Some(count + usize::from(!rest.is_empty())), finish == Finish::Length);
        Reply::Thought(Thought {
            trace: Trace { text: text.into(), tokens, cut_off },
            sequel: Sequel::Tokens { ids, rest: rest.into() },
        })
    }

    fn answer(&self) -> Option<&str> {
        let text = self.stream.text();
        match self.kind {
            Kind::Text | Kind::Trace(_) => Some(text),
            Kind::Reply(_) => TraceMarks::THINK.strip(text),
            Kind::AfterTrace => TraceMarks::THINK.strip(text).map(str::trim_start),
        }
    }

    /// Measures as much of the template's opening as the text has. A newline there is no stop.
    fn opening_length(&self, text: &str) -> usize {
        let Kind::Reply(opening) = &self.kind else { return 0 };
        let is_opening = text.starts_with(opening) || opening.starts_with(text);
        if is_opening { opening.len().min(text.len()) } else { 0 }
    }
}
