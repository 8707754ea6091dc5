//! One interface to the `tokenizers` pipelines that each format builds.

use tokenizers::Encoding;

use super::guard::guarded;

/// The methods that we use of a `tokenizers` pipeline, whatever its model is.
pub trait Codec: Send + Sync {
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
