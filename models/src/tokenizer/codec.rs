//! One interface to the `tokenizers` pipelines that each format builds.

use std::collections::BTreeMap;

use tokenizers::{AddedToken, Encoding, OffsetType};

use super::guard::guarded;

/// The methods that we use of a `tokenizers` pipeline, whatever its model is.
pub trait Codec: Send + Sync {
    fn encode(&self, text: &str) -> tokenizers::Result<Encoding>;
    /// Encodes a text in which the spelling of a special token is only text.
    fn encode_literally(&self, text: &str) -> tokenizers::Result<Encoding>;
    fn decode(&self, ids: &[u32]) -> tokenizers::Result<String>;
    fn id(&self, token: &str) -> Option<u32>;
    fn token(&self, id: u32) -> Option<String>;
}

/// A codec whose added tokens can still be changed.
pub trait Pipeline: Codec {
    /// Returns the tokens that are matched before the text is cut into words.
    fn added(&self) -> BTreeMap<u32, AddedToken>;
    /// A token that the vocabulary lacks gets the next free id.
    fn add(&mut self, tokens: Vec<AddedToken>) -> tokenizers::Result<()>;
    /// Makes a special token's spelling plain text.
    fn spell_out_special_tokens(&mut self);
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

    /// The pipeline has a switch for this, but it is shared, so its steps are taken here.
    fn encode_literally(&self, text: &str) -> tokenizers::Result<Encoding> {
        guarded(|| {
            let mut added = self.get_added_vocabulary().clone();
            added.set_encode_special_tokens(true);
            let mut words = added.extract_and_normalize(self.get_normalizer(), text);
            if let Some(pre_tokenizer) = self.get_pre_tokenizer() {
                pre_tokenizer.pre_tokenize(&mut words)?;
            }
            words.tokenize(|word| self.get_model().tokenize(word.get()))?;
            words.into_encoding(None, 0, OffsetType::Byte)
        })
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

impl<M, N, PT, PP, D> Pipeline for tokenizers::TokenizerImpl<M, N, PT, PP, D>
where
    M: tokenizers::Model,
    N: tokenizers::Normalizer,
    PT: tokenizers::PreTokenizer,
    PP: tokenizers::PostProcessor,
    D: tokenizers::Decoder,
    Self: Send + Sync,
{
    fn added(&self) -> BTreeMap<u32, AddedToken> {
        self.get_added_tokens_decoder().into_iter().collect()
    }

    fn add(&mut self, tokens: Vec<AddedToken>) -> tokenizers::Result<()> {
        guarded(|| self.add_tokens(tokens).map(drop))
    }

    fn spell_out_special_tokens(&mut self) {
        self.set_encode_special_tokens(true);
    }
}
