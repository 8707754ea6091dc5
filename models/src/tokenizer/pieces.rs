//! Byte-pair encoding by score, as SentencePiece and tiktoken do it.
//!
//! The two neighbours whose join scores highest merge first, the leftmost among equals. A list of
//! merges, which is what `tokenizers` has, cannot express that where scores tie.

use std::cmp::Ordering;
use std::collections::{BinaryHeap, HashMap};
use std::ops::Range;
use std::path::{Path, PathBuf};

use tokenizers::{AddedToken, Result, Token};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Normal,
    Unknown,
    Control,
    /// The piece is matched whole, and is never merged further.
    UserDefined,
    Unused,
    Byte,
}

impl Kind {
    /// Reads the number that SentencePiece and GGUF give a kind.
    pub fn from_code(code: i32) -> Self {
        match code {
            2 => Self::Unknown,
            3 => Self::Control,
            4 => Self::UserDefined,
            5 => Self::Unused,
            6 => Self::Byte,
            _ => Self::Normal,
        }
    }
}

#[derive(Debug, Clone)]
pub struct Piece {
    pub text: String,
    pub score: f32,
    pub kind: Kind,
}

pub struct Pieces {
    pieces: Vec<Piece>,
    ids: HashMap<String, u32>,
    /// The user-defined pieces by their first character, with the longest first.
    user_defined: HashMap<char, Vec<String>>,
    /// A text that is one piece is taken as it is.
    ignore_merges: bool,
}

struct Symbol {
    /// The range is empty once the symbol has merged into the one before.
    bytes: Range<usize>,
    frozen: bool,
    previous: Option<usize>,
    next: usize,
}

#[derive(PartialEq)]
struct Merge {
    score: f32,
    left: usize,
    end: usize,
}

impl Eq for Merge {}

impl Ord for Merge {
    fn cmp(&self, other: &Self) -> Ordering {
        self.score.total_cmp(&other.score).then(other.left.cmp(&self.left))
    }
}

impl PartialOrd for Merge {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Pieces {
    pub fn new(pieces: Vec<Piece>, ignore_merges: bool) -> Self {
        let mut user_defined = HashMap::<_, Vec<_>>::new();
        for Piece { text, .. } in pieces.iter().filter(|piece| piece.kind == Kind::UserDefined) {
            if let Some(first) = text.chars().next() {
                user_defined.entry(first).or_default().push(text.clone());
            }
        }
        for texts in user_defined.values_mut() {
            texts.sort_by_key(|text| std::cmp::Reverse(text.len()));
        }
        let ids =
            pieces.iter().enumerate().rev().map(|(id, piece)| (piece.text.clone(), id as u32));
        Self { ids: ids.collect(), pieces, user_defined, ignore_merges }
    }

    /// Returns the pieces that stand for themselves wherever their text appears.
    pub fn special_tokens(&self) -> Vec<AddedToken> {
        let special =
            self.pieces.iter().filter(|piece| matches!(piece.kind, Kind::Control | Kind::Unknown));
        special.map(|piece| AddedToken::from(piece.text.clone(), true)).collect()
    }

    fn ordinary(&self, text: &str) -> Option<u32> {
        let id = *self.ids.get(text)?;
        matches!(self.pieces[id as usize].kind, Kind::Normal | Kind::UserDefined).then_some(id)
    }

    fn split(&self, text: &str) -> Vec<Symbol> {
        let (mut symbols, mut start) = (Vec::new(), 0);
        while let Some(first) = text[start..].chars().next() {
            let whole = self
                .user_defined
                .get(&first)
                .and_then(|texts| texts.iter().find(|whole| text[start..].starts_with(*whole)));
            let (end, index) = (start + whole.map_or(first.len_utf8(), String::len), symbols.len());
            symbols.push(Symbol {
                bytes: start..end,
                frozen: whole.is_some(),
                previous: index.checked_sub(1),
                next: index + 1,
            });
            start = end;
        }
        symbols
    }

    fn merge(&self, text: &str) -> Vec<Range<usize>> {
        let mut symbols = self.split(text);
        let candidate = |symbols: &[Symbol], left: usize| {
            let (first, second) = (&symbols[left], symbols.get(symbols[left].next)?);
            let id = self.ordinary(&text[first.bytes.start..second.bytes.end])?;
            let merge =
                Merge { score: self.pieces[id as usize].score, left, end: second.bytes.end };
            (!first.frozen && !second.frozen).then_some(merge)
        };
        let mut queue =
            BinaryHeap::from_iter((0..symbols.len()).filter_map(|left| candidate(&symbols, left)));
        while let Some(Merge { left, end, .. }) = queue.pop() {
            let right = symbols[left].next;
            // An earlier merge may have changed either side.
            if symbols[left].bytes.is_empty()
                || symbols.get(right).is_none_or(|right| right.bytes.end != end)
            {
                continue;
            }
            let after = symbols[right].next;
            (symbols[left].bytes.end, symbols[left].next, symbols[right].bytes) =
                (end, after, 0..0);
            if let Some(after) = symbols.get_mut(after) {
                after.previous = Some(left);
            }
            let changed = symbols[left].previous.into_iter().chain([left]);
            queue.extend(changed.filter_map(|left| candidate(&symbols, left)));
        }
        symbols.into_iter().map(|symbol| symbol.bytes).filter(|bytes| !bytes.is_empty()).collect()
    }
}

impl tokenizers::Model for Pieces {
    type Trainer = Untrainable;

    fn tokenize(&self, text: &str) -> Result<Vec<Token>> {
        let token =
            |id, bytes: &Range<usize>| Token::new(id, String::new(), (bytes.start, bytes.end));
        if let Some(id) = self.ordinary(text).filter(|_| self.ignore_merges) {
            return Ok(vec![token(id, &(0..text.len()))]);
        }
        let mut tokens: Vec<Token> = Vec::new();
        for bytes in self.merge(text) {
            let piece = &text[bytes.clone()];
            let as_bytes = || {
                piece
                    .bytes()
                    .map(|byte| self.ids.get(&format!("<0x{byte:02X}>")).copied())
                    .collect()
            };
            if let Some(ids) = self.ordinary(piece).map(|id| vec![id]).or_else(as_bytes) {
                tokens.extend(ids.into_iter().map(|id| token(id, &bytes)));
                continue;
            }
            let unknown = self.pieces.iter().position(|piece| piece.kind == Kind::Unknown);
            let unknown =
                unknown.ok_or_else(|| format!("the vocabulary cannot spell {piece:?}"))? as u32;
            match tokens.last_mut() {
                Some(last) if last.id == unknown => last.offsets.1 = bytes.end,
                _ => tokens.push(token(unknown, &bytes)),
            }
        }
        Ok(tokens)
    }

    fn token_to_id(&self, token: &str) -> Option<u32> {
        self.ids.get(token).copied()
    }

    fn id_to_token(&self, id: u32) -> Option<String> {
        self.pieces.get(id as usize).map(|piece| piece.text.clone())
    }

    fn get_vocab(&self) -> HashMap<String, u32> {
        self.ids.clone()
    }

    fn get_vocab_size(&self) -> usize {
        self.pieces.len()
    }

    fn save(&self, _: &Path, _: Option<&str>) -> Result<Vec<PathBuf>> {
        Err(READ_ONLY.into())
    }

    fn get_trainer(&self) -> Untrainable {
        Untrainable
    }
}

/// `tokenizers` asks every model to name a trainer.
pub struct Untrainable;

impl tokenizers::Trainer for Untrainable {
    type Model = Pieces;

    fn should_show_progress(&self) -> bool {
        false
    }

    fn train(&self, _: &mut Pieces) -> Result<Vec<AddedToken>> {
        Err(READ_ONLY.into())
    }

    fn feed<I, S, F>(&mut self, _: I, _: F) -> Result<()> {
        Err(READ_ONLY.into())
    }
}

const READ_ONLY: &str = "this vocabulary is only read";
