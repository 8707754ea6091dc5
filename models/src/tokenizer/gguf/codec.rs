//! Cutting a text at its special tokens, as llama.cpp does.
//!
//! The longest special token is cut out first, wherever it stands, while `tokenizers` takes the
//! leftmost. What lies between the cuts is then encoded as if each part were a whole text.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use tokenizers::{Encoding, Result, Token};

use crate::tokenizer::codec::Codec;
use crate::tokenizer::pieces::{Kind, Piece};

/// These keep the spaces after them even in Phi-3.
const NEVER_STRIPPING: [&str; 3] = ["<unk>", "<s>", "<|endoftext|>"];

pub struct GgufCodec {
    pieces: Vec<Piece>,
    /// Encodes and decodes the text between special tokens.
    ordinary: Box<dyn Codec>,
    /// The ids of the special tokens, the longest first.
    special: Vec<u32>,
    /// Finds the special tokens that a text holds. Gemma has thousands.
    finder: AhoCorasick,
    /// A special token swallows the spaces after it.
    strips_spaces: bool,
}

/// A part of a text, which is one special token or is still to be encoded.
struct Fragment {
    bytes: Range<usize>,
    token: Option<u32>,
}

fn is_special(piece: &Piece) -> bool {
    matches!(piece.kind, Kind::Control | Kind::Unknown | Kind::UserDefined)
        && !piece.text.is_empty()
}

impl GgufCodec {
    pub fn new(pieces: Vec<Piece>, ordinary: Box<dyn Codec>, strips_spaces: bool) -> Result<Self> {
        let mut special = Vec::from_iter((0..).zip(&pieces).filter(|(_, piece)| is_special(piece)));
        special.sort_by_key(|(_, piece)| Reverse(piece.text.len()));
        // The default for a few patterns is a table that takes up to 1 KiB for each of their bytes.
        let finder = AhoCorasick::builder()
            .kind(Some(AhoCorasickKind::ContiguousNFA))
            .build(special.iter().map(|(_, piece)| &piece.text))?;
        let special = special.into_iter().map(|(id, _)| id).collect();
        Ok(Self { pieces, ordinary, special, finder, strips_spaces })
    }

    fn encode_matching(&self, text: &str, is_matched: fn(Kind) -> bool) -> Result<Encoding> {
        // Collecting would first hold every match, and a run of spaces has dozens for each byte.
        let mut found = BTreeSet::new();
        found.extend(self.finder.find_overlapping_iter(text).map(|found| found.pattern()));
        let mut fragments = vec![Fragment { bytes: 0..text.len(), token: None }];
        for id in found.into_iter().map(|pattern| self.special[pattern]) {
            if is_matched(self.pieces[id as usize].kind) {
                fragments = self.cut(text, fragments, id);
            }
        }
        let mut tokens = Vec::new();
        for Fragment { bytes, token } in fragments {
            let at = |id, (start, end)| {
                Token::new(id, String::new(), (bytes.start + start, bytes.start + end))
            };
            if let Some(id) = token {
                tokens.push(at(id, (0, bytes.len())));
            } else if !bytes.is_empty() {
                let encoding = self.ordinary.encode(&text[bytes.clone()])?;
                let spans = encoding.get_ids().iter().zip(encoding.get_offsets());
                tokens.extend(spans.map(|(&id, &span)| at(id, span)));
            }
        }
        Ok(Encoding::from_tokens(tokens, 0))
    }

    /// Cuts one special token out of the fragments that are still text.
    fn cut(&self, text: &str, fragments: Vec<Fragment>, id: u32) -> Vec<Fragment> {
        let spelling = self.pieces[id as usize].text.as_str();
        let strips = self.strips_spaces && !NEVER_STRIPPING.contains(&spelling);
        let is_swallowed = |byte: &u8| strips && matches!(byte, b' ' | b'\t'..=b'\r');
        let mut cut = Vec::with_capacity(fragments.len());
        for mut rest in fragments {
            while rest.token.is_none()
                && let Some(found) = text[rest.bytes.clone()].find(spelling)
            {
                let start = rest.bytes.start + found;
                let after = start + spelling.len();
                let end =
                    after + text[after..rest.bytes.end].bytes().take_while(is_swallowed).count();
                cut.push(Fragment { bytes: rest.bytes.start..start, token: None });
                cut.push(Fragment { bytes: start..end, token: Some(id) });
                rest.bytes.start = end;
            }
            cut.push(rest);
        }
        cut.retain(|fragment| !fragment.bytes.is_empty());
        cut
    }

    /// Returns the text of a token that is not decoded with its neighbours. A padding row has none.
    fn fixed_text(&self, id: u32) -> Option<&str> {
        match self.pieces.get(id as usize)? {
            Piece { kind: Kind::Unused, .. } => Some(""),
            piece => is_special(piece).then_some(&piece.text),
        }
    }
}

impl Codec for GgufCodec {
    fn encode(&self, text: &str) -> Result<Encoding> {
        self.encode_matching(text, |_| true)
    }

    fn encode_literally(&self, text: &str) -> Result<Encoding> {
        self.encode_matching(text, |kind| kind == Kind::UserDefined)
    }

    fn decode(&self, ids: &[u32]) -> Result<String> {
        let is_ordinary = |id: &u32| self.fixed_text(*id).is_none();
        let runs = ids.chunk_by(|a, b| is_ordinary(a) && is_ordinary(b));
        runs.map(|run| match self.fixed_text(run[0]) {
            Some(text) => Ok(text.to_owned()),
            None => self.ordinary.decode(run),
        })
        .collect()
    }

    fn id(&self, token: &str) -> Option<u32> {
        let is_spelled_so = |id: &u32| self.pieces[*id as usize].text == token;
        self.special.iter().copied().find(is_spelled_so).or_else(|| self.ordinary.id(token))
    }

    fn token(&self, id: u32) -> Option<String> {
        self.pieces.get(id as usize).map(|piece| piece.text.clone())
    }
}
