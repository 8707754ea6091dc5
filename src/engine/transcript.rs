//! The text of one generation, and where it ends.

use anyhow::Result;
use corvid_models::{TextStream, Tokenizer};
use corvid_tasks::{Finish, Generation};

pub struct Transcript {
    stream: TextStream,
    stop: Vec<String>,
}

impl Transcript {
    pub fn new(tokenizer: &Tokenizer, stop: Vec<String>) -> Result<Self> {
        Ok(Self { stream: TextStream::new(tokenizer)?, stop })
    }

    /// The whole generation, if this token ends it.
    pub fn push(&mut self, tokenizer: &Tokenizer, token: u32) -> Result<Option<Generation>> {
        if tokenizer.is_end(token) {
            return Ok(Some(self.ended(Finish::Eos)));
        }
        self.stream.push(tokenizer, token)?;
        // Stops are found in the text, since one may lie inside a token or across several.
        let text = self.stream.text();
        let found = self.stop.iter().filter_map(|stop| Some((text.find(stop)?, stop))).min();
        Ok(found.map(|(end, stop)| Generation {
            text: text[..end].into(),
            finish: Finish::Stop(stop.clone()),
        }))
    }

    pub fn ended(&self, finish: Finish) -> Generation {
        Generation { text: self.stream.text().into(), finish }
    }
}
