//! Generated tokens to text, one at a time.

use anyhow::{Result, anyhow};

use super::Tokenizer;

/// Decodes only the newest tokens, after a neutral one, so that a leading space is kept.
pub struct TextStream {
    text: String,
    /// How much of the text can no longer change. The rest ends inside a character.
    settled: usize,
    /// The neutral tokens, then those of the unsettled text.
    window: Vec<u32>,
    neutral_tokens: usize,
    neutral_bytes: usize,
}

impl TextStream {
    pub fn new(tokenizer: &Tokenizer) -> Result<Self> {
        let window = tokenizer.encode("a")?;
        Ok(Self {
            text: String::new(),
            settled: 0,
            neutral_tokens: window.len(),
            neutral_bytes: decode(tokenizer, &window)?.len(),
            window,
        })
    }

    /// A token that the tokenizer lacks adds no text.
    pub fn push(&mut self, tokenizer: &Tokenizer, token: u32) -> Result<()> {
        self.window.push(token);
        let decoded = decode(tokenizer, &self.window)?;
        self.text.truncate(self.settled);
        self.text += decoded.get(self.neutral_bytes..).unwrap_or(&decoded);
        if !decoded.ends_with(char::REPLACEMENT_CHARACTER) {
            self.settled = self.text.len();
            self.window.truncate(self.neutral_tokens);
        }
        Ok(())
    }

    pub fn text(&self) -> &str {
        &self.text
    }
}

fn decode(tokenizer: &Tokenizer, ids: &[u32]) -> Result<String> {
    tokenizer.codec.decode(ids).map_err(|cause| anyhow!("the reply cannot be decoded: {cause}"))
}
