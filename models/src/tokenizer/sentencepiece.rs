//! SentencePiece vocabularies, from a `tokenizer.model` or a GGUF.

use prost::Message;
use tokenizers::decoders::byte_fallback::ByteFallback;
use tokenizers::decoders::sequence::Sequence;
use tokenizers::normalizers::replace::ReplacePattern;
use tokenizers::normalizers::{Precompiled, Replace};
use tokenizers::{
    AddedToken, DecoderWrapper, Normalizer, NormalizerWrapper, PostProcessorWrapper,
    PreTokenizedString, PreTokenizer, Result, TokenizerImpl,
};

use super::codec::Pipeline;
use super::pieces::{Kind, Piece, Pieces};

pub const SPACE: &str = "\u{2581}";

/// The fields that we use of SentencePiece's `ModelProto`.
#[derive(Message)]
struct ModelFile {
    #[prost(message, repeated, tag = "1")]
    pieces: Vec<StoredPiece>,
    #[prost(message, optional, tag = "2")]
    trainer: Option<TrainerSpec>,
    #[prost(message, optional, tag = "3")]
    normalizer: Option<NormalizerSpec>,
}

#[derive(Message)]
struct StoredPiece {
    #[prost(string, tag = "1")]
    text: String,
    #[prost(float, tag = "2")]
    score: f32,
    #[prost(int32, tag = "3")]
    kind: i32,
}

#[derive(Message)]
struct TrainerSpec {
    #[prost(int32, tag = "3")]
    algorithm: i32,
    #[prost(bool, tag = "24")]
    space_as_suffix: bool,
}

#[derive(Message)]
struct NormalizerSpec {
    #[prost(bytes = "vec", tag = "2")]
    character_map: Vec<u8>,
    #[prost(bool, optional, tag = "3")]
    adds_space: Option<bool>,
    #[prost(bool, optional, tag = "4")]
    removes_extra_spaces: Option<bool>,
}

/// Where a space is put before text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Prefix {
    Never,
    AtStart,
    /// A space goes at the start and after each special token, which transformers calls `legacy`.
    EachSegment,
}

/// Prepares the text between special tokens.
pub struct Spacing {
    pub prefix: Prefix,
    normalizers: Vec<NormalizerWrapper>,
}

impl Spacing {
    pub fn new(prefix: Prefix) -> Self {
        Self { prefix, normalizers: Vec::new() }
    }
}

impl PreTokenizer for Spacing {
    fn pre_tokenize(&self, segments: &mut PreTokenizedString) -> Result<()> {
        segments.normalize(|segment| {
            let start = segment.offsets_original().0;
            self.normalizers.iter().try_for_each(|normalizer| normalizer.normalize(segment))?;
            segment.replace(' ', SPACE)?;
            let prefixed = match self.prefix {
                Prefix::Never => false,
                Prefix::EachSegment => true,
                Prefix::AtStart => start == 0,
            };
            if prefixed {
                segment.prepend(SPACE);
            }
            Ok(())
        })
    }
}

pub fn parse(bytes: &[u8]) -> Result<(Vec<Piece>, Spacing)> {
    const BPE: i32 = 2;
    let file = ModelFile::decode(bytes)?;
    let (Some(trainer), Some(normalizer)) = (file.trainer, file.normalizer) else {
        return Err("it is not a whole SentencePiece model".into());
    };
    if trainer.algorithm != BPE || trainer.space_as_suffix {
        return Err(
            "only BPE models that mark the start of words are read without a tokenizer.json".into(),
        );
    }
    let mut spacing = Spacing::new(if normalizer.adds_space.unwrap_or(true) {
        Prefix::AtStart
    } else {
        Prefix::Never
    });
    if !normalizer.character_map.is_empty() {
        check_character_map(&normalizer.character_map).ok_or("its character map is damaged")?;
        spacing.normalizers.push(Precompiled::from(&normalizer.character_map)?.into());
    }
    if normalizer.removes_extra_spaces.unwrap_or(true) {
        for (pattern, with) in [(r"\A +|[ \x{2581}]+\z", ""), (" {2,}", " ")] {
            spacing
                .normalizers
                .push(Replace::new(ReplacePattern::Regex(pattern.into()), with)?.into());
        }
    }
    let piece = |stored: StoredPiece| Piece {
        text: stored.text,
        score: stored.score,
        kind: Kind::from_code(stored.kind),
    };
    Ok((file.pieces.into_iter().map(piece).collect(), spacing))
}

/// `Precompiled` trusts every size and index in a map: the size of a double-array trie, the trie,
/// and the replacements that its leaves point into.
fn check_character_map(map: &[u8]) -> Option<()> {
    let (size, rest) = map.split_first_chunk()?;
    let (trie, replacements) = rest.split_at_checked(u32::from_le_bytes(*size) as usize)?;
    let ((units, []), replacements) = (trie.as_chunks(), str::from_utf8(replacements).ok()?) else {
        return None;
    };
    let unit = |place: usize| units.get(place).map(|&unit| u32::from_le_bytes(unit) as usize);
    const LEAF: usize = 1 << 31;
    for place in 0..units.len().max(1) {
        let node = unit(place)?;
        if place == 0 || node & LEAF == 0 {
            let children = place ^ (node >> 10 << ((node & 0x200) >> 6));
            unit(children | 0xff)?;
            if node & 0x100 != 0 {
                replacements.get(unit(children)? & !LEAF..)?;
            }
        }
    }
    Some(())
}

/// `added` are matched before anything else, and may restate how a special piece is matched.
pub fn codec(
    mut pieces: Vec<Piece>,
    spacing: Spacing,
    added: Vec<AddedToken>,
) -> Result<Box<dyn Pipeline>> {
    for piece in pieces.iter_mut().filter(|piece| piece.kind == Kind::UserDefined) {
        piece.text = piece.text.replace(' ', SPACE);
    }
    let pieces = Pieces::new(pieces, false);
    let special = pieces.special_tokens();
    let mut tokenizer =
        TokenizerImpl::<_, NormalizerWrapper, Spacing, PostProcessorWrapper, DecoderWrapper>::new(
            pieces,
        );
    tokenizer.with_pre_tokenizer(Some(spacing)).with_decoder(Some(decoder()?));
    tokenizer.add_tokens(special.into_iter().chain(added))?;
    Ok(Box::new(tokenizer))
}

pub fn decoder() -> Result<Sequence> {
    Ok(Sequence::new(vec![Replace::new(SPACE, " ")?.into(), ByteFallback::new().into()]))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A trie of 256 units, all zero but these.
    fn map(units: &[(usize, u32)]) -> Vec<u8> {
        let mut trie = [0; 256];
        units.iter().for_each(|&(place, unit)| trie[place] = unit);
        let trie = [1024].into_iter().chain(trie).flat_map(u32::to_le_bytes);
        trie.chain("é\0".bytes()).collect()
    }

    fn encode(character_map: Vec<u8>, text: &str) -> Result<Vec<u32>> {
        let piece = |text: &str| StoredPiece { text: text.into(), ..StoredPiece::default() };
        let file = ModelFile {
            pieces: vec![piece(SPACE), piece("é")],
            trainer: Some(TrainerSpec { algorithm: 2, space_as_suffix: false }),
            normalizer: Some(NormalizerSpec { character_map, ..NormalizerSpec::default() }),
        };
        let (pieces, spacing) = parse(&file.encode_to_vec())?;
        Ok(codec(pieces, spacing, Vec::new())?.encode(text)?.get_ids().into())
    }

    #[test]
    fn a_character_map_that_points_outside_itself_is_refused() {
        let a_becomes = |start: u32| map(&[(0x61, 0x60 << 10 | 0x161), (1, 1 << 31 | start)]);
        assert_eq!(encode(a_becomes(0), "a").unwrap(), [0, 1]);
        for damaged in [
            a_becomes(1),
            a_becomes(9),
            map(&[(0, 0x100 << 10)]),
            map(&[(0x61, 0x100 << 10 | 0x61)]),
            vec![0; 4],
            vec![0xfc; 4],
        ] {
            assert!(encode(damaged, "aa").unwrap_err().to_string().contains("character map"));
        }
    }
}
