//! Reading a `tokenizer.json`.

use tokenizers::PostProcessorWrapper;

use super::codec::Codec;
use crate::config::check_json_size;

pub struct TokenizerJson {
    pub codec: Box<dyn Codec>,
    /// The tokens that the file's post-processor puts before a text.
    pub bos_tokens: Vec<u32>,
}

pub fn parse(json: &str) -> tokenizers::Result<TokenizerJson> {
    check_json_size(json.as_bytes())?;
    let mut tokenizer = json.parse::<tokenizers::Tokenizer>()?.into_inner();
    tokenizer.with_truncation(None)?.with_padding(None);
    let sample = tokenizer.encode("a", true)?;
    let added = sample.get_special_tokens_mask().iter().take_while(|&&added| added == 1);
    let bos_tokens = sample.get_ids()[..added.count()].to_vec();
    // The post-processor would also trim spaces from the offsets, which decide what is scored.
    tokenizer.with_post_processor(None::<PostProcessorWrapper>);
    Ok(TokenizerJson { codec: Box::new(tokenizer), bos_tokens })
}
