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
mod shared_context;
mod stream;
mod transformers;

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail};
use corvid_diagnostics::{OrRefuse, refuse};
use tokenizers::Encoding;

use self::codec::Codec;
pub(crate) use self::guard::guarded;
pub use self::guard::silence_caught_panics;
pub(crate) use self::preload::Preloaded;
pub(crate) use self::shared_context::SharedContext;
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

/// The spellings of the tokens that have a role, under names such as `pad_token`.
pub(crate) type Roles = BTreeMap<String, String>;

pub struct Tokenizer {
    codec: Box<dyn Codec>,
    /// The tokens that the tokenizer puts before a text: BOS, none, or GLM's `[gMASK]<sop>`.
    bos_tokens: Vec<u32>,
    bos: Option<u32>,
    eos: Option<u32>,
    /// Every token that ends a generation.
    end_tokens: Vec<u32>,
    /// These are a chat template's variables. A role that the files leave open is undefined there.
    pub(crate) roles: Roles,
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
        let (bos_tokens, end_tokens, roles) = Default::default();
        let bytes = Self { codec, bos_tokens, bos: Some(0), eos: None, end_tokens, roles };
        Ok(Self { roles: bytes.bos_and_eos(), ..bytes })
    }

    /// Returns the text's own tokens.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.encoding(text)?.get_ids().to_vec())
    }

    /// Returns the text's tokens after the BOS tokens, which are not added twice.
    pub fn encode_with_bos(&self, text: &str) -> Result<Vec<u32>> {
        let ids = self.encode(text)?;
        Ok([missing(&self.bos_tokens, &ids), &ids].concat())
    }

    /// Returns the tokens of running text, in which `<unk>` or `</s>` is spelled out like any
    /// other word. No BOS is added.
    pub fn encode_literally(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.encoding_by(Codec::encode_literally, text)?.get_ids().to_vec())
    }

    /// Returns the tokens that a generation starts from. There is at least one.
    pub fn prompt(&self, text: &str) -> Result<Vec<u32>> {
        self.prompt_after(&self.bos_tokens, text)
    }

    pub(crate) fn prompt_after(&self, bos_tokens: &[u32], text: &str) -> Result<Vec<u32>> {
        let ids = self.encode(text)?;
        let ids = [missing(bos_tokens, &ids), &ids].concat();
        Ok(if ids.is_empty() { vec![self.start_token()?] } else { ids })
    }

    pub fn continuation(&self, context: &str, choice: &str) -> Result<Continuation> {
        self.continuation_after(&self.bos_tokens, context, choice)
    }

    pub(crate) fn continuation_after(
        &self,
        bos_tokens: &[u32],
        context: &str,
        choice: &str,
    ) -> Result<Continuation> {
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
        let mut before = missing(bos_tokens, ids).to_vec();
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
        // In Harmony, which gpt-oss speaks, this ends only one message of a reply.
        let goes_on = |name| name == "<|end|>" && template.contains("<|return|>");
        let used = END_NAMES.into_iter().filter(|&name| template.contains(name) && !goes_on(name));
        self.end_tokens.extend(used.filter_map(|name| self.codec.id(name)));
    }

    /// Spells BOS and EOS, whichever file declares them. One that is missing is empty.
    pub(crate) fn bos_and_eos(&self) -> Roles {
        let spell = |id: Option<u32>| id.and_then(|id| self.spelling(id)).unwrap_or_default();
        [("bos_token".into(), spell(self.bos)), ("eos_token".into(), spell(self.eos))].into()
    }

    pub(crate) fn spelling(&self, id: u32) -> Option<String> {
        self.codec.token(id)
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

    /// Returns the token that an empty context is conditioned on.
    /// Returns the token that stands before a text which has no other context.
    pub fn start_token(&self) -> Result<u32> {
        let token = self.bos.or(self.eos);
        token.ok_or_else(|| anyhow!("the model has no BOS or EOS to start from; give a context"))
    }
}

/// Returns the BOS tokens, unless the ids begin with them already.
fn missing<'a>(bos_tokens: &'a [u32], ids: &[u32]) -> &'a [u32] {
    if ids.starts_with(bos_tokens) { &[] } else { bos_tokens }
}
