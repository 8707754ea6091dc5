//! Turns the tokens of one generation into text, and finds where it ends.

use anyhow::Result;
use corvid_models::{TextStream, Thinking, Tokenizer};
use corvid_tasks::{Finish, Generation};

pub struct Detokenizer {
    stream: TextStream,
    stop: Vec<String>,
    may_think: bool,
}

impl Detokenizer {
    pub fn new(tokenizer: &Tokenizer, stop: Vec<String>, may_think: bool) -> Result<Self> {
        Ok(Self { stream: TextStream::new(tokenizer)?, stop, may_think })
    }

    /// Returns the whole generation, if this token ends it.
    pub fn push(&mut self, tokenizer: &Tokenizer, token: u32) -> Result<Option<Generation>> {
        if tokenizer.is_end(token) {
            return Ok(Some(self.ended(Finish::Eos)));
        }
        self.stream.push(tokenizer, token)?;
        // Stops are found in the text, since one may lie inside a token or across several.
        let text = self.answer().unwrap_or_default();
        let found = self.stop.iter().filter_map(|stop| Some((text.find(stop)?, stop))).min();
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
        if self.may_think { Thinking::strip(self.stream.text()) } else { Some(self.stream.text()) }
    }
}
