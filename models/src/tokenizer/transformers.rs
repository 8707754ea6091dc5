//! The tokenizer of the transformers layout.

use std::collections::BTreeMap;

use anyhow::Result;
use corvid_diagnostics::OrRefuse;
use serde::Deserialize;
use serde_json::Value;
use tokenizers::AddedToken;

use super::byte_level::{Splitter, parse_tiktoken};
use super::codec::Codec;
use super::guard::guarded;
use super::pieces::{Kind, Piece};
use super::preload::Preloaded;
use super::sentencepiece::{self, Prefix};
use super::{Tokenizer, glm, json};
use crate::architecture::MAX_VOCABULARY;
use crate::config::Config;
use crate::files::{Files, read_bytes, read_text};

impl Tokenizer {
    /// Returns `None` if the model has no tokenizer files.
    pub(crate) fn read(
        files: &Files,
        config: &Config,
        preloaded: Option<Preloaded>,
    ) -> Result<Option<Self>> {
        let (settings, family) =
            (files.json("tokenizer_config.json")?, config.or("model_type", String::new())?);
        let unreadable = |name| {
            move |cause| {
                format!(
                    "{name} of {files} is unusable: {cause}; fetch it again, or add a tokenizer.json"
                )
            }
        };
        let (codec, bos_tokens) = if let Some(path) = files.fetch("tokenizer.json")? {
            let parsed = match preloaded.and_then(|preloaded| preloaded.take_for(&path)) {
                Some(parsed) => parsed,
                None => {
                    let text = read_text(&path)?;
                    guarded(|| json::parse(&text)).or_refuse(unreadable("tokenizer.json"))?
                }
            };
            (parsed.codec, Some(parsed.bos_tokens))
        } else if let Some(path) = files.fetch("tokenizer.model")? {
            let added = added_tokens(files, &settings)?;
            let spacing =
                (settings.get("add_prefix_space")?, settings.or("legacy", family == "chatglm")?);
            let bytes = read_bytes(&path)?;
            let codec = guarded(|| from_model(&bytes, &family, added, spacing));
            (codec.or_refuse(unreadable("tokenizer.model"))?, None)
        } else {
            return Ok(None);
        };

        let (named, generation) =
            (files.json("special_tokens_map.json")?, files.json("generation_config.json")?);
        let declared = |name: &str, usual: &str| {
            let token = settings.get::<Value>(name)?.or(named.get(name)?);
            let text =
                token.as_ref().and_then(|token| token.get("content").unwrap_or(token).as_str());
            let mut ids = Vec::from_iter(
                text.or(bos_tokens.is_none().then_some(usual)).and_then(|text| codec.id(text)),
            );
            for config in [config, &generation] {
                ids.extend(token_ids(config.get(&format!("{name}_id"))?));
            }
            anyhow::Ok(ids)
        };
        let (bos, end_tokens) =
            (declared("bos_token", "<s>")?.first().copied(), declared("eos_token", "</s>")?);
        let mut bos_tokens = bos_tokens.unwrap_or(Vec::from_iter(bos));
        match settings.get("add_bos_token")? {
            Some(true) if bos_tokens.is_empty() => bos_tokens.extend(bos),
            Some(false) => bos_tokens.retain(|&id| Some(id) != bos),
            _ => {}
        }
        let mut tokenizer =
            Self { codec, bos_tokens, bos, eos: end_tokens.first().copied(), end_tokens };
        glm::adapt(&family, &mut tokenizer);
        Ok(Some(tokenizer))
    }
}

/// Reads one id or a list of them. Some configs hold -1 for none.
fn token_ids(value: Option<Value>) -> Vec<u32> {
    let values = match value {
        Some(Value::Array(values)) => values,
        one => Vec::from_iter(one),
    };
    values.iter().filter_map(|value| value.as_u64()?.try_into().ok()).collect()
}

/// Reads the added tokens, keyed by their ids.
fn added_tokens(files: &Files, settings: &Config) -> Result<BTreeMap<usize, AddedToken>> {
    #[derive(Deserialize)]
    struct Described {
        content: String,
        #[serde(default)]
        lstrip: bool,
        #[serde(default)]
        rstrip: bool,
    }
    let older = files.json("added_tokens.json")?;
    let older = older
        .unread()
        .into_iter()
        .filter_map(|(text, id)| Some((id.as_u64()? as usize, AddedToken::from(text, true))));
    let newer =
        settings.or("added_tokens_decoder", BTreeMap::<usize, Described>::new())?.into_iter();
    let newer = newer.map(|(id, token)| {
        (id, AddedToken::from(token.content, true).lstrip(token.lstrip).rstrip(token.rstrip))
    });
    Ok(older.chain(newer).collect())
}

/// A `tokenizer.model` is SentencePiece's, except that GLM-4's is tiktoken's.
fn from_model(
    bytes: &[u8],
    family: &str,
    mut added: BTreeMap<usize, AddedToken>,
    (adds_space, legacy): (Option<bool>, bool),
) -> tokenizers::Result<Box<dyn Codec>> {
    if let Some((mut pieces, splitter)) =
        parse_tiktoken(bytes).filter(|_| family == "chatglm").zip(Splitter::named("glm4"))
    {
        append(&mut pieces, &added)?;
        return splitter.with_scores(pieces, added.into_values().collect());
    }
    let (mut pieces, mut spacing) = sentencepiece::parse(bytes)?;
    glm::append_special_tokens(family, &mut pieces);
    append(&mut pieces, &added)?;
    added.retain(|&id, token| pieces[id].text == token.content);
    spacing.prefix = match (adds_space.unwrap_or(spacing.prefix != Prefix::Never), legacy) {
        (false, _) => Prefix::Never,
        (true, false) => Prefix::AtStart,
        (true, true) => Prefix::EachSegment,
    };
    sentencepiece::codec(pieces, spacing, added.into_values().collect())
}

/// Gives each added token beyond the vocabulary its own id.
fn append(pieces: &mut Vec<Piece>, added: &BTreeMap<usize, AddedToken>) -> tokenizers::Result<()> {
    for (&id, token) in added.range(pieces.len()..) {
        if id >= MAX_VOCABULARY {
            return Err(format!("an added token has the id {id}").into());
        }
        pieces.resize(id, Piece { text: String::new(), score: 0.0, kind: Kind::Unused });
        pieces.push(Piece { text: token.content.clone(), score: 0.0, kind: Kind::Control });
    }
    Ok(())
}
