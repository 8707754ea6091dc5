//! The text that a model continues, and how a reply follows it.

use anyhow::Result;

use super::TraceMarks;
use crate::tokenizer::{Continuation, SharedContext, Tokenizer};

pub struct Prompt {
    pub text: String,
    /// What a template writes between its prompt and a reply, such as a space.
    pub reply_opening: String,
    /// Plain text gets the tokenizer's BOS, and a chat has only what its template writes.
    pub(crate) gets_bos: bool,
    /// The ids that precede the text, when it closes a trace that the model has written.
    pub(crate) earlier_ids: Vec<u32>,
}

impl Prompt {
    pub fn plain(text: &str) -> Self {
        Self {
            text: text.into(),
            reply_opening: String::new(),
            gets_bos: true,
            earlier_ids: Vec::new(),
        }
    }

    /// Tells whether a reply is on a channel that the prompt leaves to the model to choose.
    pub(super) fn leaves_channel_open(&self) -> bool {
        self.reply_opening.ends_with(TraceMarks::FINAL_CHANNEL)
    }

    /// Returns the prompt that a generation continues. Left to choose its channel, a model would think.
    pub fn for_generation(mut self) -> Self {
        if self.leaves_channel_open() {
            self.text += &std::mem::take(&mut self.reply_opening);
        }
        self
    }

    /// Returns the tokens that a generation starts from. There is at least one.
    pub fn tokens(&self, tokenizer: &Tokenizer) -> Result<Vec<u32>> {
        tokenizer.prompt_after(self.leading_ids(tokenizer), &self.text)
    }

    /// Tokenizes each choice where a reply would stand. The marks that open a reply are context. The
    /// spaces after them are scored with the choice, since its first token may hold them.
    pub fn continuations<'a>(
        &'a self,
        tokenizer: &'a Tokenizer,
        choices: &'a [String],
    ) -> Result<impl Iterator<Item = Result<Continuation>>> {
        let (marks, spaces) = self.reply_opening.split_at(self.reply_opening.trim_end().len());
        let context = SharedContext::new(
            tokenizer,
            self.leading_ids(tokenizer),
            format!("{}{marks}", self.text),
            choices.len(),
        )?;
        Ok(choices.iter().map(move |choice| {
            let spaces = if choice.is_empty() || choice.starts_with(spaces) { "" } else { spaces };
            context.continuation(&format!("{spaces}{choice}"))
        }))
    }

    fn leading_ids<'a>(&'a self, tokenizer: &'a Tokenizer) -> &'a [u32] {
        if self.gets_bos { tokenizer.bos_tokens() } else { &self.earlier_ids }
    }
}

/// Finds what parts the prompt from a reply, given all that the template writes before that reply.
pub fn reply_opening<'a>(prompt: &str, before_reply: &'a str) -> &'a str {
    if let Some(opening) = before_reply.strip_prefix(prompt) {
        return opening;
    }
    // A template may write the earlier turns otherwise once a reply follows them. The spaces before
    // the reply still count if they follow the word that the prompt ends with.
    let ((ours, our_spaces), (theirs, spaces)) = (last_word(prompt), last_word(before_reply));
    spaces.strip_prefix(our_spaces).filter(|_| ours.eq_ignore_ascii_case(theirs)).unwrap_or("")
}

/// Returns the last word or tag, and the spaces after it.
fn last_word(text: &str) -> (&str, &str) {
    let (words, spaces) = text.split_at(text.trim_end().len());
    (
        words.rsplit(|own: char| own.is_whitespace() || "<[".contains(own)).next().unwrap_or(""),
        spaces,
    )
}
