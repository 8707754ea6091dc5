//! The tokenizer of the transformers layout.

use std::path::Path;

use anyhow::Result;
use corvid_diagnostics::{OrRefuse, abridged};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::byte_level::{Splitter, parse_tiktoken};
use super::codec::{Codec, Pipeline};
use super::guard::guarded;
use super::json::{self, Words};
use super::pieces::{Kind, Piece};
use super::preload::Preloaded;
use super::sentencepiece::{self, Prefix};
use super::settings::{Class, Settings};
use super::{Tokenizer, added, glm};
use crate::architecture::MAX_VOCABULARY;
use crate::config::Config;
use crate::files::{Files, read_bytes, read_text};
use crate::findings::listed;

/// A vocabulary, and what its file says about BOS.
struct Vocabulary {
    codec: Box<dyn Pipeline>,
    opening: Opening,
}

enum Opening {
    /// A `tokenizer.json` states the tokens that go before a text.
    Stated(Vec<u32>),
    /// Other files leave it to `add_bos_token`, which has this default.
    ByFlag { default: bool },
}

impl Tokenizer {
    /// Returns `None` if the model has no tokenizer files. Notices go to the findings of `config`.
    pub(crate) fn read(
        files: &Files,
        [config, generation]: [&Config; 2],
        preloaded: Option<Preloaded>,
    ) -> Result<Option<Self>> {
        let mut settings = Settings::read(files, config)?;
        let Vocabulary { mut codec, opening } = if let Some(path) = files.fetch("tokenizer.json")? {
            from_json(files, &path, &mut settings, preloaded)?
        } else if let Some(path) = files.fetch("tokenizer.model")? {
            from_model(files, &path, &mut settings)?
        } else if let Some(path) = files.fetch("vocab.json")? {
            from_merges(files, &path, &mut settings)?
        } else {
            return Ok(None);
        };
        added::apply(&settings, &mut *codec)?;
        note_unapplied(&settings, &*codec)?;

        let declared = |role: &str| {
            let mut ids = Vec::from_iter(settings.role(role).and_then(|text| codec.id(text)));
            for config in [config, generation] {
                ids.extend(token_ids(config.get(&format!("{role}_id"))?));
            }
            anyhow::Ok(ids)
        };
        let (bos, end_tokens) = (declared("bos_token")?.first().copied(), declared("eos_token")?);
        let bos_tokens = opening.tokens(&settings, bos)?;
        warn_of_stale_opening(&settings, &*codec, &bos_tokens);
        let eos = end_tokens.first().copied();
        let roles = settings.spellings();
        let mut tokenizer =
            Self { codec, bos_tokens: bos_tokens.clone(), bos, eos, end_tokens, roles };
        glm::adapt(&settings.family, &mut tokenizer);
        // Only ChatGLM's own code adds tokens that a `tokenizer.json` does not.
        if settings.family != "chatglm" && tokenizer.bos_tokens != bos_tokens {
            tokenizer.bos_tokens = bos_tokens;
            config.findings().mark("no [gMASK]");
        }
        Ok(Some(tokenizer))
    }
}

impl Opening {
    fn tokens(self, settings: &Settings, bos: Option<u32>) -> Result<Vec<u32>> {
        let (config, flag) = (&settings.config, settings.config.get::<bool>("add_bos_token")?);
        match self {
            Self::Stated(tokens) => {
                let disagrees = |&adds: &bool| match bos {
                    Some(_) if adds => tokens.is_empty(),
                    Some(bos) => tokens.contains(&bos),
                    None => false,
                };
                if let Some(adds) = flag.filter(disagrees) {
                    let file = if adds { "adds no BOS" } else { "adds BOS" };
                    config.note(format!(
                        "sets 'add_bos_token' to {adds}, but tokenizer.json {file}, and wins, as in \
                         transformers 5; make the two agree"
                    ));
                    config.findings().mark("add_bos_token is overruled");
                }
                Ok(tokens)
            }
            Self::ByFlag { default } => {
                if flag.is_none() && default && bos.is_some() && settings.family != "chatglm" {
                    config.note(
                        "lacks 'add_bos_token', so BOS is added, as in transformers 4 but not 5; set it",
                    );
                }
                Ok(Vec::from_iter(bos.filter(|_| flag.unwrap_or(default))))
            }
        }
    }
}

/// A post-processor states ids, which stay as they were when BOS is replaced or the vocabulary is
/// trained anew.
fn warn_of_stale_opening(settings: &Settings, codec: &dyn Codec, opening: &[u32]) {
    let Some(bos) = settings.role("bos_token") else { return };
    if !opening.is_empty() && codec.id(bos).is_some_and(|id| !opening.contains(&id)) {
        settings.config.findings().warn(format!(
            "{} makes '{}' the 'bos_token', but tokenizer.json opens each text with the ids \
             {opening:?}, and wins, as in transformers; mend its 'post_processor'",
            settings.config.origin(),
            abridged(bos)
        ));
    }
}

fn unusable(name: &str, files: &Files) -> impl FnOnce(String) -> String {
    let file = format!("{name} of {files}");
    let fix = if name == "tokenizer.json" { "mend it" } else { "add a tokenizer.json" };
    move |cause| format!("{file} is unusable: {cause}; fetch it again, or {fix}")
}

fn from_json(
    files: &Files,
    path: &Path,
    settings: &mut Settings,
    preloaded: Option<Preloaded>,
) -> Result<Vocabulary> {
    let parsed = match preloaded.and_then(|preloaded| preloaded.take_for(path)) {
        Some(parsed) => parsed,
        None => {
            let text = read_text(path)?;
            guarded(|| json::parse(&text)).or_refuse(unusable("tokenizer.json", files))?
        }
    };
    settings.implied.extend(parsed.pad_token.map(|text| ("pad_token".into(), text)));
    let findings = settings.config.findings();
    for (is_set, setting) in [
        (parsed.has_dropout, "sets 'dropout'"),
        (parsed.appends, "has a 'post_processor' that puts EOS or the like after each text"),
    ] {
        if is_set {
            findings.note(format!(
                "tokenizer.json of {files} {setting}, which is for training and is not applied"
            ));
        }
    }
    if parsed.has_dropout {
        findings.mark("no dropout");
    }
    if settings.config.get::<Value>("auto_map")?.is_some() && settings.family != "chatglm" {
        settings.config.note(
            "names code of its own in 'auto_map', which is not run; tokenizer.json alone gives the ids",
        );
    }
    Ok(Vocabulary { codec: parsed.codec, opening: Opening::Stated(parsed.bos_tokens) })
}

fn from_merges(files: &Files, path: &Path, settings: &mut Settings) -> Result<Vocabulary> {
    let words = match &settings.class {
        Class::Gpt2 => Words::Gpt2,
        Class::Qwen2 => Words::Qwen2,
        _ => {
            return Err(files.missing(
                "tokenizer.json, and only for the 'tokenizer_class' GPT2Tokenizer or Qwen2Tokenizer \
                 does a vocab.json say enough",
            ));
        }
    };
    let (vocabulary, merges) = (read_text(path)?, read_text(&files.require("merges.txt")?)?);
    let adds_space = settings.config.or("add_prefix_space", false)?;
    let codec = guarded(|| json::assemble(&vocabulary, &merges, words, adds_space));
    let codec = codec.or_refuse(unusable("vocab.json or merges.txt", files))?;
    let hash = Sha256::new().chain_update(vocabulary).chain_update(merges).finalize();
    settings.config.findings().mark(format!("vocab.json and merges.txt: {hash:x}"));
    settings.fill_roles(|_| true);
    Ok(Vocabulary { codec, opening: Opening::ByFlag { default: false } })
}

fn from_model(files: &Files, path: &Path, settings: &mut Settings) -> Result<Vocabulary> {
    let (config, is_chatglm) = (&settings.config, settings.family == "chatglm");
    let is_generic = settings.class == Class::Generic;
    let (legacy, adds_space) = (config.get("legacy")?, config.get("add_prefix_space")?);
    if is_generic && (legacy.is_none() || adds_space == Some(false)) {
        config.findings().mark("spaces as in the generic class");
    }
    let legacy = legacy.unwrap_or(is_chatglm || is_generic);
    if let (Class::Other(class), false) = (&settings.class, is_chatglm) {
        config.note(format!(
            "names the class {}, whose own rules are not applied; tokenizer.model is read as \
             SentencePiece reads it",
            abridged(class)
        ));
    }
    let (bytes, adds_space) = (read_bytes(path)?, adds_space.filter(|_| !is_generic));
    let codec = guarded(|| model_codec(&bytes, settings, adds_space, legacy));
    let codec = codec.or_refuse(unusable("tokenizer.model", files))?;
    // The codec has the listed tokens now, at the ids that they state.
    settings.added.clear();
    settings.fill_roles(|text| codec.id(text).is_some());
    settings.implied.extend(codec.id("<unk>").map(|_| ("unk_token".into(), "<unk>".into())));
    Ok(Vocabulary { codec, opening: Opening::ByFlag { default: true } })
}

/// A `tokenizer.model` is SentencePiece's, except that GLM-4's is tiktoken's.
fn model_codec(
    bytes: &[u8],
    settings: &Settings,
    adds_space: Option<bool>,
    legacy: bool,
) -> tokenizers::Result<Box<dyn Pipeline>> {
    let (family, mut added) = (settings.family.as_str(), settings.added.clone());
    if let Some((mut pieces, splitter)) =
        parse_tiktoken(bytes).filter(|_| family == "chatglm").zip(Splitter::named("glm4"))
    {
        append(&mut pieces, settings)?;
        return splitter.with_scores(pieces, added.into_values().collect());
    }
    let (mut pieces, mut spacing) = sentencepiece::parse(bytes)?;
    glm::append_special_tokens(family, &mut pieces);
    if family != "chatglm" {
        rename(&mut pieces, settings);
    }
    append(&mut pieces, settings)?;
    added.retain(|&id, token| pieces[id as usize].text == token.content);
    spacing.prefix = match (adds_space.unwrap_or(spacing.prefix != Prefix::Never), legacy) {
        (false, _) => Prefix::Never,
        (true, false) => Prefix::AtStart,
        (true, true) => Prefix::EachSegment,
    };
    // There is no normalizer, and tokens that are matched in one pass take the longest match.
    let added = added.into_values().map(|token| token.normalized(false));
    sentencepiece::codec(pieces, spacing, added.collect())
}

/// A fine-tune may give a spare piece, such as `<unused0>`, the spelling of a token that it needs.
fn rename(pieces: &mut [Piece], settings: &Settings) {
    let mut renamed = Vec::new();
    for (&id, token) in &settings.added {
        if let Some(piece) = pieces.get_mut(id as usize).filter(|piece| piece.text != token.content)
        {
            (piece.text, piece.kind) = (token.content.clone(), Kind::Control);
            settings.config.findings().mark(format!("piece {id}: {}", token.content));
            renamed.push(&token.content);
        }
    }
    if let Some(names) = listed(renamed) {
        settings
            .config
            .note(format!("gives {names} ids that other pieces of tokenizer.model lose"));
    }
}

/// Gives each added token beyond the vocabulary the id that it states.
fn append(pieces: &mut Vec<Piece>, settings: &Settings) -> tokenizers::Result<()> {
    let mut after_gaps = Vec::new();
    for (&id, token) in settings.added.range(pieces.len() as u32..) {
        let id = id as usize;
        if id >= MAX_VOCABULARY {
            return Err(format!("an added token has the id {id}").into());
        }
        after_gaps.extend((id > pieces.len()).then_some(&token.content));
        pieces.resize(id, Piece { text: String::new(), score: 0.0, kind: Kind::Unused });
        pieces.push(Piece { text: token.content.clone(), score: 0.0, kind: Kind::Control });
    }
    if let Some(names) = listed(after_gaps) {
        settings.config.note(format!(
            "leaves a gap in the ids before {names}, which is kept, though transformers 5 closes it"
        ));
    }
    Ok(())
}

fn note_unapplied(settings: &Settings, codec: &dyn Codec) -> Result<()> {
    let config = &settings.config;
    if config.or("add_eos_token", false)? {
        config.note("sets 'add_eos_token', which is for training and is not applied");
    }
    if config.or("sanitize_control_tokens", false)? {
        config.note("sets 'sanitize_control_tokens', but such tokens in a message stay tokens");
    }
    if config.or("fix_mistral_regex", false)? {
        config.note(
            "sets 'fix_mistral_regex', but the vocabulary's file alone says how words are split; \
             save the tokenizer with transformers to put the fix there",
        );
    }
    let ids = |text| codec.encode(text).ok().map(|encoding| encoding.get_ids().to_vec());
    if config.or("do_lower_case", false)? && ids("A") != ids("a") {
        config.note("sets 'do_lower_case', but the vocabulary's file keeps the case, and wins");
    }
    let first = ids("a").and_then(|ids| codec.token(*ids.first()?));
    let adds_space = first.is_some_and(|token| token.starts_with(['Ġ', '\u{2581}', ' ']));
    if config.or("add_prefix_space", adds_space)? != adds_space {
        config.note(format!(
            "sets 'add_prefix_space' to {}, but the vocabulary's file says otherwise, and wins",
            !adds_space
        ));
    }
    Ok(())
}

/// Reads one id or a list of them. Some configs hold -1 for none.
fn token_ids(value: Option<Value>) -> Vec<u32> {
    let values = match value {
        Some(Value::Array(values)) => values,
        one => Vec::from_iter(one),
    };
    values.iter().filter_map(|value| value.as_u64()?.try_into().ok()).collect()
}
