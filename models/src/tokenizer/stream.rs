//! Decoding generated tokens to text, one at a time.

use anyhow::{Result, anyhow};

use super::Tokenizer;

const BROKEN: char = char::REPLACEMENT_CHARACTER;

/// Decodes only the newest tokens, after a neutral letter, so that a leading space is kept.
pub struct TextStream {
    text: String,
    /// The number of bytes of the text that can no longer change.
    settled: usize,
    /// The tokens of the rest of the text, which may end inside a character.
    pending: Vec<u32>,
    neutral: Vec<u32>,
    neutral_bytes: usize,
}

impl TextStream {
    pub fn new(tokenizer: &Tokenizer) -> Result<Self> {
        let neutral = tokenizer.encode("a")?;
        let mut stream = Self {
            text: String::new(),
            settled: 0,
            pending: Vec::new(),
            neutral,
            neutral_bytes: 0,
        };
        stream.neutral_bytes = stream.decode(tokenizer, &[])?.len();
        Ok(stream)
    }

    /// A token that the tokenizer lacks adds no text.
    pub fn push(&mut self, tokenizer: &Tokenizer, token: u32) -> Result<()> {
        self.pending.push(token);
        let mut fresh = self.decode(tokenizer, &self.pending)?;
        // One stray byte token makes `tokenizers` give up on its whole run. A character that
        // follows one, such as the newline that we stop at, is therefore decoded apart.
        for split in (1..self.pending.len()).rev().take(char::MAX.len_utf8()) {
            let (stray, last) = self.pending.split_at(split);
            let last = self.decode(tokenizer, last)?;
            if fresh.ends_with(BROKEN) && !last.is_empty() && !last.contains(BROKEN) {
                fresh = self.decode(tokenizer, stray)? + &last;
            }
        }
        self.text.truncate(self.settled);
        self.text += &fresh;
        if !fresh.ends_with(BROKEN) {
            self.settled = self.text.len();
            self.pending.clear();
        }
        Ok(())
    }

    /// Returns the length of the text that no later token can change.
    pub fn settled(&self) -> usize {
        self.settled
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    fn decode(&self, tokenizer: &Tokenizer, ids: &[u32]) -> Result<String> {
        let decoded = tokenizer.codec.decode(&[&self.neutral, ids].concat());
        let decoded = decoded.map_err(|cause| anyhow!("the reply cannot be decoded: {cause}"))?;
        Ok(decoded.get(self.neutral_bytes..).unwrap_or(&decoded).into())
    }
}
