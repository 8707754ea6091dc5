//! Text to token ids and back, with the rules for BOS and for the edge of a choice.

mod ahead;
mod byte_level;
mod gguf;
mod glm;
mod guard;
mod pieces;
mod sentencepiece;
mod stream;
mod transformers;

use anyhow::{Result, anyhow, bail};
use tokenizers::Encoding;

pub(crate) use self::ahead::ParsedAhead;
use self::guard::guarded;
pub use self::stream::TextStream;
use crate::{Blame, refuse};

/// Tokens that end a text or a turn in every vocabulary that has them.
const END_NAMES: [&str; 7] = [
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|end|>",
    "<|endoftext|>",
    "<end_of_turn>",
];

pub struct Tokenizer {
    codec: Box<dyn Codec>,
    /// What the tokenizer's own rule puts before a text: BOS, nothing, or GLM's two marks.
    opening: Vec<u32>,
    bos: Option<u32>,
    eos: Option<u32>,
    /// Every token that ends a generation.
    ends: Vec<u32>,
}

/// A context and one choice, tokenized together.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Continuation {
    pub tokens: Vec<u32>,
    /// The first token that covers a character of the choice. It is never 0.
    pub first_scored: usize,
    /// That token starts inside the context.
    pub merged: bool,
}

/// The part of `tokenizers` that we use, whatever its pieces are.
trait Codec: Send + Sync {
    fn encode(&self, text: &str) -> tokenizers::Result<Encoding>;
    fn decode(&self, ids: &[u32]) -> tokenizers::Result<String>;
    fn id(&self, token: &str) -> Option<u32>;
    fn token(&self, id: u32) -> Option<String>;
}

impl<M, N, PT, PP, D> Codec for tokenizers::TokenizerImpl<M, N, PT, PP, D>
where
    M: tokenizers::Model,
    N: tokenizers::Normalizer,
    PT: tokenizers::PreTokenizer,
    PP: tokenizers::PostProcessor,
    D: tokenizers::Decoder,
    Self: Send + Sync,
{
    fn encode(&self, text: &str) -> tokenizers::Result<Encoding> {
        guarded(|| self.encode(text, false))
    }

    fn decode(&self, ids: &[u32]) -> tokenizers::Result<String> {
        guarded(|| self.decode(ids, false))
    }

    fn id(&self, token: &str) -> Option<u32> {
        self.token_to_id(token)
    }

    fn token(&self, id: u32) -> Option<String> {
        self.id_to_token(id)
    }
}

impl Tokenizer {
    /// Tokenizing takes up to some 300 times a text's size in memory.
    pub const MAX_TEXT_BYTES: usize = 8 << 20;

    /// One token a byte, for a model that has no tokenizer.
    pub(crate) fn of_bytes() -> Result<Self> {
        let pieces = (0..=u8::MAX).map(|byte| byte_level::ranked_piece(&[byte], 0)).collect();
        let codec = byte_level::Splitter::default()
            .with_scores(pieces, Vec::new())
            .map_err(|cause| anyhow!(cause))?;
        Ok(Self { codec, opening: Vec::new(), bos: Some(0), eos: None, ends: Vec::new() })
    }

    /// The text's own tokens.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.encoding(text)?.get_ids().to_vec())
    }

    /// The text's tokens after the opening ones, which are not added twice.
    pub fn encode_with_opening(&self, text: &str) -> Result<Vec<u32>> {
        let ids = self.encode(text)?;
        Ok([self.missing_opening(&ids), &ids].concat())
    }

    /// What a generation starts from, which is never nothing.
    pub fn prompt(&self, text: &str) -> Result<Vec<u32>> {
        let ids = self.encode_with_opening(text)?;
        Ok(if ids.is_empty() { vec![self.stand_in()?] } else { ids })
    }

    pub fn continuation(&self, context: &str, choice: &str) -> Result<Continuation> {
        let encoding = self.encoding(&format!("{context}{choice}"))?;
        let (ids, offsets) = (encoding.get_ids(), encoding.get_offsets());
        // A mark such as Phi-3's `<|assistant|>` swallows the spaces after it, and is still context.
        let is_closing_mark = |index: usize| {
            let mark = self
                .codec
                .token(ids[index])
                .filter(|mark| !mark.is_empty() && offsets[index].0 < context.len());
            let swallowed = choice.get(..offsets[index].1 - context.len());
            mark.is_some_and(|mark| context.trim_end().ends_with(&mark))
                && swallowed.is_some_and(|text| text.trim().is_empty())
        };
        let in_choice =
            |&index: &usize| offsets[index].1 > context.len() && !is_closing_mark(index);
        let Some(first) = (0..ids.len()).find(in_choice) else {
            bail!("the choice {choice:?} has no token to score; give each choice some text");
        };
        let mut before = self.missing_opening(ids).to_vec();
        if before.is_empty() && first == 0 {
            before.push(self.stand_in()?);
        }
        Ok(Continuation {
            tokens: [&before, ids].concat(),
            first_scored: before.len() + first,
            merged: offsets[first].0 < context.len(),
        })
    }

    pub fn opening(&self) -> &[u32] {
        &self.opening
    }

    /// In rising order.
    pub(crate) fn ends(&self) -> Vec<u32> {
        Vec::from_iter(std::collections::BTreeSet::from_iter(self.ends.iter().copied()))
    }

    pub fn is_end(&self, token: u32) -> bool {
        self.ends.contains(&token)
    }

    /// Some configs leave out the token that their own template ends a turn with.
    pub(crate) fn end_at_turns_of(&mut self, template: &str) {
        let used = END_NAMES.into_iter().filter(|name| template.contains(name));
        self.ends.extend(used.filter_map(|name| self.codec.id(name)));
    }

    /// The spellings of BOS and EOS, for chat templates.
    pub(crate) fn bos_and_eos(&self) -> [String; 2] {
        [self.bos, self.eos].map(|id| id.and_then(|id| self.codec.token(id)).unwrap_or_default())
    }

    fn encoding(&self, text: &str) -> Result<Encoding> {
        if text.len() > Self::MAX_TEXT_BYTES {
            refuse!("the text is longer than {} MiB; split it", Self::MAX_TEXT_BYTES >> 20);
        }
        (self.codec.encode(text))
            .blame(|cause| format!("the text cannot be tokenized: {cause}; check the tokenizer"))
    }

    fn missing_opening(&self, ids: &[u32]) -> &[u32] {
        if ids.starts_with(&self.opening) { &[] } else { &self.opening }
    }

    /// What an empty context is conditioned on.
    fn stand_in(&self) -> Result<u32> {
        let token = self.bos.or(self.eos);
        token.ok_or_else(|| anyhow!("the model has no BOS or EOS to start from; give a context"))
    }
}
