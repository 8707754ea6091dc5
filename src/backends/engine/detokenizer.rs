//! Turns the tokens of one generation into text, and finds where it ends.

use anyhow::Result;
use corvid_models::{TextStream, Thinking, Tokenizer};
use corvid_tasks::{Finish, Generation};

pub struct Detokenizer {
    stream: TextStream,
    stop: Vec<String>,
    /// What the template writes before a reply. Plain text has no template.
    reply_opening: Option<String>,
}

impl Detokenizer {
    pub fn new(
        tokenizer: &Tokenizer,
        stop: Vec<String>,
        reply_opening: Option<String>,
    ) -> Result<Self> {
        Ok(Self { stream: TextStream::new(tokenizer)?, stop, reply_opening })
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
        let find = |stop| Some((start + text[start..].find::<&String>(stop)?, stop));
        let found = self.stop.iter().filter_map(find).min();
        Ok(found.map(|(end, stop)| Generation {
            text: text[..end].into(),
            finish: Finish::Stop(stop.clone()),
        }))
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
