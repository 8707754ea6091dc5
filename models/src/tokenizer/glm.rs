//! What the GLM tokenizers keep in Python code instead of their files.

use super::Tokenizer;
use super::pieces::{Kind, Piece};

/// ChatGLM 2 and 3 number these special tokens after their SentencePiece vocabulary.
const SPECIAL_TOKENS: [&str; 9] = [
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

pub fn append_special_tokens(family: &str, pieces: &mut Vec<Piece>) {
    if family == "chatglm" {
        pieces.extend(SPECIAL_TOKENS.map(|text| Piece {
            text: text.into(),
            score: 0.0,
            kind: Kind::Control,
        }));
        hide_plain_words(family, pieces);
    }
}

/// Gives two special tokens the spelling that GLM-4 gave them. They are spelled like parts of
/// words, and "people" must not turn into three tokens.
pub fn hide_plain_words(family: &str, pieces: &mut [Piece]) {
    let special_tokens =
        pieces.iter_mut().filter(|piece| family == "chatglm" && piece.kind == Kind::Control);
    for piece in special_tokens.filter(|piece| ["sop", "eop"].contains(&piece.text.as_str())) {
        piece.text = format!("<{}>", piece.text);
    }
}

/// Makes every text begin with `[gMASK]<sop>`, and a reply end where the next turn begins.
pub fn adapt(family: &str, tokenizer: &mut Tokenizer) {
    if ["chatglm", "glm", "glm4"].contains(&family) {
        let id = |name| tokenizer.codec.id(name);
        if let Some(special_tokens) = id("[gMASK]").zip(id("<sop>")) {
            tokenizer.bos_tokens = <[u32; 2]>::from(special_tokens).into();
        }
        tokenizer.end_tokens.extend(["<|user|>", "<|observation|>"].into_iter().filter_map(id));
    }
}
