//! Gemma 4's vocabulary: SentencePiece's spelling of spaces and bytes, with a list of merges.

use std::collections::HashMap;

use tokenizers::normalizers::Replace;
use tokenizers::{
    DecoderWrapper, NormalizedString, PostProcessorWrapper, PreTokenizedString, PreTokenizer,
    Result, SplitDelimiterBehavior, Token, TokenizerImpl,
};

use crate::tokenizer::byte_level::bpe;
use crate::tokenizer::codec::Pipeline;
use crate::tokenizer::pieces::Piece;
use crate::tokenizer::sentencepiece::{SPACE, decoder};

/// Cuts a text into lines and the runs of newlines between them.
struct Lines {
    /// The runs that are one token, which llama.cpp takes without merging.
    whole_runs: HashMap<String, u32>,
}

impl PreTokenizer for Lines {
    fn pre_tokenize(&self, text: &mut PreTokenizedString) -> Result<()> {
        let with_token = |part: NormalizedString| {
            let whole = |&id: &u32| vec![Token::new(id, String::new(), (0, part.len()))];
            let tokens = self.whole_runs.get(part.get()).map(whole);
            (part, tokens)
        };
        text.split(|_, text| {
            Ok(text.split('\n', SplitDelimiterBehavior::Contiguous)?.into_iter().map(with_token))
        })
    }
}

pub fn codec(pieces: Vec<Piece>, merges: &[String]) -> Result<Box<dyn Pipeline>> {
    let texts = pieces.iter().map(|piece| &piece.text).zip(0..);
    let runs = texts.filter(|(text, _)| text.bytes().all(|byte| byte == b'\n'));
    let lines = Lines { whole_runs: runs.map(|(text, id)| (text.clone(), id)).collect() };
    let model = bpe(pieces, merges)?.byte_fallback(true).unk_token("<unk>".into()).build()?;
    let mut tokenizer =
        TokenizerImpl::<_, Replace, Lines, PostProcessorWrapper, DecoderWrapper>::new(model);
    tokenizer.with_normalizer(Some(Replace::new(" ", SPACE)?))?;
    tokenizer.with_pre_tokenizer(Some(lines)).with_decoder(Some(decoder()?));
    Ok(Box::new(tokenizer))
}
