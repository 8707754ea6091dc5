//! The ways of cutting text into words that a GGUF's `tokenizer.ggml.pre` can name.
//!
//! Where llama.cpp only approximates a model's own pattern, so do these.

use crate::tokenizer::byte_level::{GPT2, Splitter};

const BLOOM: &str = r" ?[^(\s|.,!?…。，、।۔،)]+";
const CONTRACTION: &str = "'[sS]|'[tT]|'[rR][eE]|'[vV][eE]|'[mM]|'[lL][lL]|'[dD]";
const SPACES: &str = r"\s*[\r\n]+|\s+(?!\S)|\s+";
/// The one character that may open a word.
const LEAD: &str = r"[^\r\n\p{L}\p{N}]?";
const DIGIT: &str = r"\p{N}";
const THREE_DIGITS: &str = r"\p{N}{1,3}";
const DEEPSEEK_SCRIPTS: &str = r"[\u{800}-\u{9fa5}\u{ac00}-\u{d7ff}&&\S]+";

/// The letters that have a case, as DeepSeek LLM lists them.
const DEEPSEEK_LETTERS: &str = "\
    A-Za-z\u{b5}\u{c0}-\u{d6}\u{d8}-\u{f6}\u{f8}-\u{1ba}\u{1bc}-\u{1bf}\u{1c4}-\u{293}\
    \u{295}-\u{2af}\u{370}-\u{373}\u{376}\u{377}\u{37b}-\u{37d}\u{37f}\u{386}\u{388}-\u{38a}\
    \u{38c}\u{38e}-\u{3a1}\u{3a3}-\u{3f5}\u{3f7}-\u{481}\u{48a}-\u{52f}\u{531}-\u{556}\
    \u{10a0}-\u{10c5}\u{13a0}-\u{13f5}\u{13f8}-\u{13fd}\u{1c90}-\u{1cba}\u{1cbd}-\u{1cbf}\
    \u{1d00}-\u{1d2b}\u{1d6b}-\u{1d77}\u{1d79}-\u{1d9a}\u{1e00}-\u{1f15}\u{1f18}-\u{1f1d}\
    \u{1f20}-\u{1f45}\u{1f48}-\u{1f4d}\u{1f50}-\u{1f57}\u{1f59}\u{1f5b}\u{1f5d}\u{1f5f}-\u{1f7d}\
    \u{1f80}-\u{1fb4}\u{1fb6}-\u{1fbc}\u{1fbe}\u{1fc2}-\u{1fc4}\u{1fc6}-\u{1fcc}\
    \u{1fd0}-\u{1fd3}\u{1fd6}-\u{1fdb}\u{1fe0}-\u{1fec}\u{1ff2}-\u{1ff4}\u{1ff6}-\u{1ffc}\
    \u{2102}\u{2107}\u{210a}-\u{2113}\u{2115}\u{2119}-\u{211d}\u{2124}\u{2126}\u{2128}\
    \u{212a}-\u{212d}\u{212f}-\u{2134}\u{2139}\u{213c}-\u{213f}\u{2145}-\u{2149}\u{214e}\u{2183}\
    \u{2184}\u{2c00}-\u{2c7b}\u{2c7e}-\u{2ce4}\u{2ceb}-\u{2cee}\u{2cf2}\u{2cf3}\u{a640}-\u{a66d}\
    \u{a680}-\u{a69b}\u{a722}-\u{a76f}\u{a771}-\u{a787}\u{a78b}-\u{a78e}\u{ab70}-\u{abbf}\
    \u{fb00}-\u{fb06}\u{fb13}-\u{fb17}\u{ff21}-\u{ff3a}\u{ff41}-\u{ff5a}\u{10400}-\u{1044f}\
    \u{104b0}-\u{104d3}\u{104d8}-\u{104fb}\u{10c80}-\u{10cb2}\u{10cc0}-\u{10cf2}\
    \u{118a0}-\u{118df}\u{1e900}-\u{1e943}";

pub struct PreTokenizer {
    pub splitter: Splitter,
    pub usually_adds_bos: bool,
}

impl PreTokenizer {
    pub fn named(name: &str) -> Option<Self> {
        let by = |patterns: &[&str]| Splitter::by(patterns);
        let without_bos = |splitter| Some(Self { splitter, usually_adds_bos: false });
        let with_bos = |splitter| Some(Self { splitter, usually_adds_bos: true });
        without_bos(match name {
            "llama3" | "llama-v3" | "llama-bpe" | "falcon3" | "midm-2.0" => {
                return with_bos(by(&[&like_llama3(THREE_DIGITS)]).ignoring_merges());
            }
            "tekken" | "pixtral" => {
                return with_bos(by(&[&by_letter_case("", DIGIT)]).ignoring_merges());
            }
            "default" => by(&[r"[\p{P}$+<=>^~|]+", GPT2, r"\p{N}+", "[0-9]{3}"]),
            "falcon" => by(&[r"[\p{P}$+<=>^~|`]+", GPT2, "[0-9]{3}"]),
            "gpt-2" | "phi-2" | "mpt" | "olmo" | "gigachat" | "a.x-4.0" | "mellum" | "trillion"
            | "granite-docling" => by(&[GPT2]),
            "smollm" | "starcoder" | "refact" | "command-r" | "exaone" | "minerva-7b" => {
                by(&[DIGIT, GPT2])
            }
            "bloom" | "poro-chat" | "gpt3-finnish" => by(&[BLOOM]),
            "viking" => by(&[BLOOM, DIGIT]),
            "dbrx" | "smaug-bpe" | "chatglm-bpe" => by(&[&like_llama3(THREE_DIGITS)]),
            "glm4" => by(&[&like_llama3(THREE_DIGITS)]).ignoring_merges(),
            "qwen2" | "deepseek-r1-qwen" | "stablelm2" | "megrez" | "kormo" | "f2llmv2" => {
                by(&[&like_llama3(DIGIT)])
            }
            "minicpm5" => by(&[THREE_DIGITS, &like_llama3(THREE_DIGITS)]).ignoring_merges(),
            "qwen35" => by(&[&format!(
                r"{CONTRACTION}|{LEAD}[\p{{L}}\p{{M}}]+|{DIGIT}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{SPACES}"
            )]),
            "seed-coder" => by(&[&format!(
                r"{CONTRACTION}|{LEAD}\p{{L}}+|{DIGIT}| ?[^\s\p{{L}}\p{{N}}]+|{SPACES}"
            )]),
            "gpt-4o" | "llama4" | "kanana2" => {
                by(&[&by_letter_case(&format!("(?:{CONTRACTION})?"), THREE_DIGITS)])
            }
            "deepseek-llm" => by(&[
                r"[\r\n]",
                &format!(r"\s?[{DEEPSEEK_LETTERS}]+"),
                r"\s?[!-/:-~！-／：-～‘-‟、。]+",
                r"\s+\z",
                DEEPSEEK_SCRIPTS,
                r"\p{N}+",
            ]),
            "deepseek-coder" => {
                by(&[r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", DEEPSEEK_SCRIPTS, DIGIT])
            }
            "deepseek-v3" => by(&[
                THREE_DIGITS,
                r"[\u{4e00}-\u{9fa5}\u{3040}-\u{30ff}]+",
                &format!(
                    r"[!-/:-@\[-`{{-~][A-Za-z]+|[^\r\n\p{{L}}\p{{P}}\p{{S}}]?[\p{{L}}\p{{M}}]+| ?[\p{{P}}\p{{S}}]+[\r\n]*|{SPACES}"
                ),
            ]),
            _ => return None,
        })
    }
}

fn like_llama3(digits: &str) -> String {
    format!(r"{CONTRACTION}|{LEAD}\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{SPACES}")
}

/// Returns a pattern that ends a word where lower case turns to upper. Only ASCII has a case here.
fn by_letter_case(contraction: &str, digits: &str) -> String {
    let (upper, lower) = (r"[\p{L}\p{M}&&[^a-z]]", r"[\p{L}\p{M}&&[^A-Z]]");
    let words = format!("{LEAD}{upper}*{lower}+{contraction}|{LEAD}{upper}+{lower}*{contraction}");
    format!(r"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{SPACES}")
}
