//! Tokenizes a long context once for all its choices.
//!
//! A choice can change only the last tokens of its context. So each is tokenized after the context's
//! ending alone, and spliced in where that ending's tokens agree with those of the whole. If they agree
//! over too few tokens, the whole is tokenized again.

use anyhow::Result;

use super::{Continuation, Tokenizer};

const ENDING_BYTES: usize = 160;

/// So many tokens before the splice must be the same in the whole, in its ending, and with the choice.
const OVERLAP: usize = 8;

pub struct SharedContext<'a> {
    tokenizer: &'a Tokenizer,
    bos_tokens: &'a [u32],
    text: String,
    ending: Option<Ending>,
}

struct Ending {
    start: usize,
    tokens: Vec<u32>,
    /// The tokens of the whole context, of which the last `agreeing` are also the ending's last.
    whole: Vec<u32>,
    agreeing: usize,
}

impl<'a> SharedContext<'a> {
    pub fn new(
        tokenizer: &'a Tokenizer,
        bos_tokens: &'a [u32],
        text: String,
        choices: usize,
    ) -> Result<Self> {
        let mut ending = None;
        if choices > 1 && text.len() > 3 * ENDING_BYTES {
            let start = (0..=text.len() - ENDING_BYTES)
                .rfind(|&place| text.is_char_boundary(place))
                .unwrap_or(0);
            let (whole, tokens) =
                (tokenizer.prompt_after(bos_tokens, &text)?, tokenizer.encode(&text[start..])?);
            let agreeing =
                whole.iter().rev().zip(tokens.iter().rev()).take_while(|(a, b)| a == b).count();
            ending = Some(Ending { start, tokens, whole, agreeing });
        }
        Ok(Self { tokenizer, bos_tokens, text, ending })
    }

    pub fn continuation(&self, choice: &str) -> Result<Continuation> {
        if let Some(Ending { start, tokens, whole, agreeing }) = &self.ending {
            let joined = self.tokenizer.continuation_after(&[], &self.text[*start..], choice)?;
            let context = &joined.tokens[..joined.first_scored];
            let kept = context.iter().zip(tokens).take_while(|(a, b)| a == b).count();
            let changed = tokens.len() - kept;
            if changed + OVERLAP <= *agreeing {
                let before = &whole[..whole.len() - changed];
                return Ok(Continuation {
                    tokens: [before, &joined.tokens[kept..]].concat(),
                    first_scored: before.len() + joined.first_scored - kept,
                    merged: joined.merged,
                });
            }
        }
        self.tokenizer.continuation_after(self.bos_tokens, &self.text, choice)
    }
}
