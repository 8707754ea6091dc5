//! Byte-level BPE vocabularies that come without a `tokenizer.json`: GGUF's and tiktoken's.

use base64::Engine;
use tokenizers::models::bpe::{BPE, BpeBuilder, Vocab};
use tokenizers::normalizers::NFC;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::{
    AddedToken, DecoderWrapper, Model, NormalizerWrapper, PostProcessorWrapper,
    PreTokenizerWrapper, Result, SplitDelimiterBehavior, TokenizerImpl,
};

use super::codec::Pipeline;
use super::pieces::{Kind, Piece, Pieces};

pub const GPT2: &str =
    r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const LLAMA3: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

/// How a vocabulary cuts text into words.
#[derive(Default)]
pub struct Splitter {
    patterns: Vec<String>,
    nfc: bool,
    /// A word that is one token is taken as it is.
    ignore_merges: bool,
}

impl Splitter {
    /// Each pattern cuts up the words of the one before.
    pub fn by(patterns: &[&str]) -> Self {
        Self {
            patterns: patterns.iter().map(|&pattern| pattern.into()).collect(),
            ..Self::default()
        }
    }

    pub fn ignoring_merges(self) -> Self {
        Self { ignore_merges: true, ..self }
    }

    /// Finds the splitter that a family's tokenizer keeps in its code.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "gpt-2" => Self::by(&[GPT2]),
            "glm4" => Self::by(&[LLAMA3]).ignoring_merges(),
            "qwen2" => Self { nfc: true, ..Self::by(&[&LLAMA3.replace("{1,3}", "")]) },
            _ => return None,
        })
    }

    fn build<M: Model + Send + Sync + 'static>(
        &self,
        model: M,
        added: Vec<AddedToken>,
    ) -> Result<Box<dyn Pipeline>> {
        let bytes = ByteLevel::new(false, false, false);
        let split = |pattern: &String| {
            Ok(Split::new(
                SplitPattern::Regex(pattern.clone()),
                SplitDelimiterBehavior::Isolated,
                false,
            )?
            .into())
        };
        let steps =
            self.patterns.iter().map(split).chain([Ok(bytes.into())]).collect::<Result<_>>()?;
        let mut tokenizer = TokenizerImpl::<
            M,
            NormalizerWrapper,
            PreTokenizerWrapper,
            PostProcessorWrapper,
            DecoderWrapper,
        >::new(model);
        tokenizer.with_normalizer(self.nfc.then_some(NFC))?;
        tokenizer.with_pre_tokenizer(Some(Sequence::new(steps))).with_decoder(Some(bytes));
        tokenizer.add_tokens(added)?;
        Ok(Box::new(tokenizer))
    }

    pub fn with_merges(&self, pieces: Vec<Piece>, merges: &[String]) -> Result<Box<dyn Pipeline>> {
        let added =
            pieces.iter().filter(|piece| matches!(piece.kind, Kind::Control | Kind::UserDefined));
        let added = added.map(|piece| AddedToken::from(piece.text.clone(), true)).collect();
        self.build(bpe(pieces, merges)?.ignore_merges(self.ignore_merges).build()?, added)
    }

    pub fn with_scores(
        &self,
        pieces: Vec<Piece>,
        added: Vec<AddedToken>,
    ) -> Result<Box<dyn Pipeline>> {
        self.build(Pieces::new(pieces, self.ignore_merges), added)
    }
}

/// Each merge is two tokens with a space between them.
pub fn bpe(pieces: Vec<Piece>, merges: &[String]) -> Result<BpeBuilder> {
    let vocabulary: Vocab = pieces.into_iter().map(|piece| piece.text).zip(0..).collect();
    let pair = |merge: &String| {
        merge.split_once(' ').map(|(a, b)| (a.into(), b.into())).ok_or("a merge is not two tokens")
    };
    let merges = merges.iter().map(pair).collect::<std::result::Result<_, _>>()?;
    Ok(BPE::builder().vocab_and_merges(vocabulary, merges))
}

/// Makes a piece of the given rank, spelled as byte-level vocabularies spell bytes: a visible
/// Latin-1 character stands for itself, and the other bytes take the characters from U+0100 in
/// order.
pub fn ranked_piece(bytes: &[u8], rank: usize) -> Piece {
    let character = |&byte: &u8| match u32::from(byte) {
        low @ ..=0x20 => 0x100 + low,
        control @ 0x7f..=0xa0 => 0x121 + control - 0x7f,
        0xad => 0x143,
        visible => visible,
    };
    Piece {
        text: bytes.iter().map(character).filter_map(char::from_u32).collect(),
        score: -(rank as f32),
        kind: Kind::Normal,
    }
}

/// Parses lines that each hold a token in base 64 and its rank. Returns `None` for any other file.
pub fn parse_tiktoken(bytes: &[u8]) -> Option<Vec<Piece>> {
    let lines =
        std::str::from_utf8(bytes).ok().filter(|text| !text.is_empty())?.lines().enumerate();
    let piece = |(rank, line): (usize, &str)| {
        let (token, _) = line.split_once(' ').filter(|(_, stated)| stated.parse() == Ok(rank))?;
        Some(ranked_piece(&base64::prelude::BASE64_STANDARD.decode(token).ok()?, rank))
    };
    lines.map(piece).collect()
}
