//! Reading a `tokenizer.json`, and the `vocab.json` and `merges.txt` that came before it.

use serde_json::{Value, json};
use tokenizers::{ModelWrapper, PostProcessorWrapper};

use super::codec::Pipeline;
use crate::config::check_json_size;

const QWEN2_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

pub struct TokenizerJson {
    pub codec: Box<dyn Pipeline>,
    /// The tokens that the file's post-processor puts before a text.
    pub bos_tokens: Vec<u32>,
    /// The post-processor also puts tokens after a text, which suits only training.
    pub appends: bool,
    /// The file skips merges at random, which suits only training.
    pub has_dropout: bool,
    /// The token that the file would pad a batch with.
    pub pad_token: Option<String>,
}

/// The two ways in which the classes that read `merges.txt` cut a text into words.
#[derive(Clone, Copy)]
pub enum Words {
    Gpt2,
    Qwen2,
}

/// No setting for training acts: truncation, padding, dropout, or tokens after the text.
pub fn parse(json: &str) -> tokenizers::Result<TokenizerJson> {
    check_json_size(json.as_bytes())?;
    let mut tokenizer = json.parse::<tokenizers::Tokenizer>()?.into_inner();
    let pad_token = tokenizer.get_padding().map(|padding| padding.pad_token.clone());
    tokenizer.with_truncation(None)?.with_padding(None);
    let mut has_dropout = false;
    if let ModelWrapper::BPE(model) = tokenizer.get_model()
        && model.dropout.is_some_and(|rate| rate > 0.0)
    {
        let mut model = model.clone();
        (model.dropout, has_dropout) = (None, true);
        tokenizer.with_model(model);
    }
    let sample = tokenizer.encode("a", true)?;
    let added = sample.get_special_tokens_mask();
    let before = added.iter().take_while(|&&added| added == 1).count();
    let (bos_tokens, appends) = (sample.get_ids()[..before].to_vec(), added[before..].contains(&1));
    // The post-processor would also trim spaces from the offsets, which decide what is scored.
    tokenizer.with_post_processor(None::<PostProcessorWrapper>);
    Ok(TokenizerJson { codec: Box::new(tokenizer), bos_tokens, appends, has_dropout, pad_token })
}

/// Builds the pipeline that transformers' classes build from the two files.
pub fn assemble(
    vocabulary: &str,
    merges: &str,
    words: Words,
    adds_space: bool,
) -> tokenizers::Result<Box<dyn Pipeline>> {
    check_json_size(vocabulary.as_bytes())?;
    let vocabulary: Value = serde_json::from_str(vocabulary)?;
    let merges = merges.lines().filter(|line| !line.is_empty() && !line.starts_with("#version"));
    let bytes = |splits: bool| json!({"type": "ByteLevel", "add_prefix_space": adds_space, "trim_offsets": false, "use_regex": splits});
    let (normalizer, pre_tokenizer) = match words {
        Words::Gpt2 => (Value::Null, bytes(true)),
        Words::Qwen2 => {
            let split = json!({"type": "Split", "pattern": {"Regex": QWEN2_WORDS}, "behavior": "Isolated", "invert": false});
            (
                json!({"type": "NFC"}),
                json!({"type": "Sequence", "pretokenizers": [split, bytes(false)]}),
            )
        }
    };
    let pipeline = json!({
        "normalizer": normalizer, "pre_tokenizer": pre_tokenizer, "decoder": bytes(false),
        "model": {"type": "BPE", "vocab": vocabulary, "merges": Vec::from_iter(merges)},
    });
    Ok(parse(&pipeline.to_string())?.codec)
}
