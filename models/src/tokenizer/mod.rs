//! Turning text into token ids and back, with the rules for BOS and for where a choice begins.

mod added;
mod byte_level;
mod codec;
mod gguf;
mod glm;
mod guard;
mod json;
mod pieces;
mod preload;
mod sentencepiece;
mod settings;
mod stream;
mod transformers;

use anyhow::{Result, anyhow, bail};
use corvid_diagnostics::{OrRefuse, refuse};
use tokenizers::Encoding;

use self::codec::Codec;
pub use self::guard::silence_caught_panics;
pub(crate) use self::preload::Preloaded;
pub use self::stream::TextStream;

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
    /// The tokens that the tokenizer puts before a text: BOS, none, or GLM's `[gMASK]<sop>`.
    bos_tokens: Vec<u32>,
    bos: Option<u32>,
    eos: Option<u32>,
    /// Every token that ends a generation.
    end_tokens: Vec<u32>,
}

/// A context and one choice, tokenized together.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Continuation {
    pub tokens: Vec<u32>,
    /// The first token that covers a character of the choice. It is never 0.
    pub first_scored: usize,
    /// Whether the first scored token starts inside the context.
    pub merged: bool,
}

impl Tokenizer {
    /// Tokenizing takes up to some 300 times a text's size in memory.
    pub const MAX_TEXT_BYTES: usize = 8 << 20;

    /// Makes a tokenizer with one token for each byte, for a model that has none.
    pub(crate) fn of_bytes() -> Result<Self> {
        let pieces = (0..=u8::MAX).map(|byte| byte_level::ranked_piece(&[byte], 0)).collect();
        let codec = byte_level::Splitter::default()
            .with_scores(pieces, Vec::new())
            .map_err(|cause| anyhow!(cause))?;
        Ok(Self { codec, bos_tokens: Vec::new(), bos: Some(0), eos: None, end_tokens: Vec::new() })
    }

    /// Returns the text's own tokens.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.encoding(text)?.get_ids().to_vec())
    }

    /// Returns the text's tokens after the BOS tokens, which are not added twice.
    pub fn encode_with_bos(&self, text: &str) -> Result<Vec<u32>> {
        let ids = self.encode(text)?;
        Ok([self.missing_bos(&ids), &ids].concat())
    }

    /// Returns the tokens of running text, in which `<unk>` or `</s>` is spelled out like any
    /// other word. No BOS is added.
    pub fn encode_literally(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.encoding_by(Codec::encode_literally, text)?.get_ids().to_vec())
    }

    /// Returns the tokens that a generation starts from. There is at least one.
    pub fn prompt(&self, text: &str) -> Result<Vec<u32>> {
        let ids = self.encode_with_bos(text)?;
        Ok(if ids.is_empty() { vec![self.start_token()?] } else { ids })
    }

    pub fn continuation(&self, context: &str, choice: &str) -> Result<Continuation> {
        let encoding = self.encoding(&format!("{context}{choice}"))?;
        let (ids, offsets) = (encoding.get_ids(), encoding.get_offsets());
        // A special token such as Phi-3's `<|assistant|>` swallows the spaces after it, and is
        // still context.
        let ends_context = |index: usize| {
            let token = self
                .codec
                .token(ids[index])
                .filter(|token| !token.is_empty() && offsets[index].0 < context.len());
            let swallowed = choice.get(..offsets[index].1 - context.len());
            token.is_some_and(|token| context.trim_end().ends_with(&token))
                && swallowed.is_some_and(|text| text.trim().is_empty())
        };
        let in_choice = |&index: &usize| offsets[index].1 > context.len() && !ends_context(index);
        let Some(first) = (0..ids.len()).find(in_choice) else {
            bail!("the choice {choice:?} has no token to score; give each choice some text");
        };
        let mut before = self.missing_bos(ids).to_vec();
        if before.is_empty() && first == 0 {
            before.push(self.start_token()?);
        }
        Ok(Continuation {
            tokens: [&before, ids].concat(),
            first_scored: before.len() + first,
            merged: offsets[first].0 < context.len(),
        })
    }

    pub fn bos_tokens(&self) -> &[u32] {
        &self.bos_tokens
    }

    /// Returns the end tokens in rising order.
    pub(crate) fn end_tokens(&self) -> Vec<u32> {
        Vec::from_iter(std::collections::BTreeSet::from_iter(self.end_tokens.iter().copied()))
    }

    pub fn is_end(&self, token: u32) -> bool {
        self.end_tokens.contains(&token)
    }

    /// Some configs leave out the token that their own template ends a turn with.
    pub(crate) fn add_template_end_tokens(&mut self, template: &str) {
        let used = END_NAMES.into_iter().filter(|name| template.contains(name));
        self.end_tokens.extend(used.filter_map(|name| self.codec.id(name)));
    }

    /// Returns the spellings of BOS and EOS, for chat templates.
    pub(crate) fn bos_and_eos(&self) -> [String; 2] {
        [self.bos, self.eos].map(|id| id.and_then(|id| self.codec.token(id)).unwrap_or_default())
    }

    fn encoding(&self, text: &str) -> Result<Encoding> {
        self.encoding_by(Codec::encode, text)
    }

    fn encoding_by(
        &self,
        encode: fn(&(dyn Codec + 'static), &str) -> tokenizers::Result<Encoding>,
        text: &str,
    ) -> Result<Encoding> {
        if text.len() > Self::MAX_TEXT_BYTES {
            refuse!("the text is longer than {} MiB; split it", Self::MAX_TEXT_BYTES >> 20);
        }
        encode(&*self.codec, text).or_refuse(|cause| {
            format!("the text cannot be tokenized: {cause}; check the tokenizer")
        })
    }

    fn missing_bos(&self, ids: &[u32]) -> &[u32] {
        if ids.starts_with(&self.bos_tokens) { &[] } else { &self.bos_tokens }
    }

    /// Returns the token that an empty context is conditioned on.
    fn start_token(&self) -> Result<u32> {
        let token = self.bos.or(self.eos);
        token.ok_or_else(|| anyhow!("the model has no BOS or EOS to start from; give a context"))
    }
}
