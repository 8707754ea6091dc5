//! The tokenizer of the transformers layout.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;
use tokenizers::{AddedToken, PostProcessorWrapper};

use super::byte_level::{Splitter, parse_tiktoken};
use super::pieces::{Kind, Piece};
use super::sentencepiece::{self, Prefix};
use super::{Codec, ParsedAhead, Tokenizer, glm, guarded};
use crate::Blame;
use crate::architecture::MAX_VOCABULARY;
use crate::config::{Config, check_json_size};
use crate::files::{Files, read_bytes, read_text};

impl Tokenizer {
    /// `None` if the model has no tokenizer files.
    pub(crate) fn read(
        files: &Files,
        config: &Config,
        ahead: Option<ParsedAhead>,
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
        let (codec, opening) = if let Some(path) = files.fetch("tokenizer.json")? {
            match ahead.and_then(|ahead| ahead.of(&path)) {
                Some(parsed) => parsed,
                None => {
                    let json = read_text(&path)?;
                    guarded(|| from_json(&json)).blame(unreadable("tokenizer.json"))?
                }
            }
        } else if let Some(path) = files.fetch("tokenizer.model")? {
            let added = added_tokens(files, &settings)?;
            let spacing =
                (settings.get("add_prefix_space")?, settings.or("legacy", family == "chatglm")?);
            let bytes = read_bytes(&path)?;
            let codec = guarded(|| from_model(&bytes, &family, added, spacing));
            (codec.blame(unreadable("tokenizer.model"))?, None)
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
                text.or(opening.is_none().then_some(usual)).and_then(|text| codec.id(text)),
            );
            for config in [config, &generation] {
                ids.extend(token_ids(config.get(&format!("{name}_id"))?));
            }
            anyhow::Ok(ids)
        };
        let (bos, ends) =
            (declared("bos_token", "<s>")?.first().copied(), declared("eos_token", "</s>")?);
        let mut opening = opening.unwrap_or(Vec::from_iter(bos));
        match settings.get("add_bos_token")? {
            Some(true) if opening.is_empty() => opening.extend(bos),
            Some(false) => opening.retain(|&id| Some(id) != bos),
            _ => {}
        }
        let mut tokenizer = Self { codec, opening, bos, eos: ends.first().copied(), ends };
        glm::adapt(&family, &mut tokenizer);
        Ok(Some(tokenizer))
    }
}

/// One id or a list of them. Some configs hold -1 for none.
fn token_ids(value: Option<Value>) -> Vec<u32> {
    let values = match value {
        Some(Value::Array(values)) => values,
        one => Vec::from_iter(one),
    };
    values.iter().filter_map(|value| value.as_u64()?.try_into().ok()).collect()
}

pub(super) type WithOpening = (Box<dyn Codec>, Option<Vec<u32>>);

pub(super) fn from_json(json: &str) -> tokenizers::Result<WithOpening> {
    check_json_size(json.as_bytes())?;
    let mut tokenizer = json.parse::<tokenizers::Tokenizer>()?.into_inner();
    tokenizer.with_truncation(None)?.with_padding(None);
    let sample = tokenizer.encode("a", true)?;
    let added = sample.get_special_tokens_mask().iter().take_while(|&&added| added == 1);
    let opening = sample.get_ids()[..added.count()].to_vec();
    // It would also trim spaces from the offsets, which decide what is scored.
    tokenizer.with_post_processor(None::<PostProcessorWrapper>);
    Ok((Box::new(tokenizer), Some(opening)))
}

/// By id.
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
    glm::append_marks(family, &mut pieces);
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
