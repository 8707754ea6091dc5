//! What the GLM tokenizers keep in Python code instead of their files.

use super::Tokenizer;
use super::pieces::{Kind, Piece};

/// ChatGLM 2 and 3 number these after their SentencePiece vocabulary.
const MARKS: [&str; 9] = [
    "[MASK]",
    "[gMASK]",
    "[sMASK]",
    "sop",
    "eop",
    "<|system|>",
    "<|user|>",
    "<|assistant|>",
    "<|observation|>",
];

pub fn append_marks(family: &str, pieces: &mut Vec<Piece>) {
    if family == "chatglm" {
        pieces.extend(MARKS.map(|text| Piece {
            text: text.into(),
            score: 0.0,
            kind: Kind::Control,
        }));
        hide_plain_words(family, pieces);
    }
}

/// Two of the marks are spelled like parts of words: "people" must not turn into three tokens.
/// They take the spelling that GLM-4 gave them.
pub fn hide_plain_words(family: &str, pieces: &mut [Piece]) {
    let marks =
        pieces.iter_mut().filter(|piece| family == "chatglm" && piece.kind == Kind::Control);
    for piece in marks.filter(|piece| ["sop", "eop"].contains(&piece.text.as_str())) {
        piece.text = format!("<{}>", piece.text);
    }
}

/// Every text opens with two marks, and a reply ends where the next turn begins.
pub fn adapt(family: &str, tokenizer: &mut Tokenizer) {
    if ["chatglm", "glm", "glm4"].contains(&family) {
        let id = |name| tokenizer.codec.id(name);
        if let Some(marks) = id("[gMASK]").zip(id("<sop>")) {
            tokenizer.opening = <[u32; 2]>::from(marks).into();
        }
        tokenizer.ends.extend(["<|user|>", "<|observation|>"].into_iter().filter_map(id));
    }
}
