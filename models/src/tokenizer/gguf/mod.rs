//! The tokenizer inside a GGUF, which gives the ids that llama.cpp does.

mod codec;
mod gemma4;
mod pre_tokenizer;
mod vocabulary;

use std::collections::HashSet;

use anyhow::Result;
use corvid_diagnostics::{Monitor, OrRefuse, abridged};
use serde_json::Value;

use self::codec::GgufCodec;
use self::pre_tokenizer::PreTokenizer;
use self::vocabulary::Vocabulary;
use super::codec::{Codec, Pipeline};
use super::guard::guarded;
use super::pieces::{Kind, Piece};
use super::sentencepiece::{self, Prefix, Spacing};
use super::{Roles, Tokenizer, glm};
use crate::config::Config;

/// Keys that change neither the ids of a prompt nor a reply in llama.cpp.
const IDLE_KEYS: [&str; 12] = [
    "add_space_prefix",
    "clean_spaces",
    "cls_token_id",
    "mask_token_id",
    "merges",
    "middle_token_id",
    "padding_token_id",
    "pre",
    "prefix_token_id",
    "seperator_token_id",
    "suffix_token_id",
    "unknown_token_id",
];

/// How the text between special tokens is encoded.
enum Algorithm {
    SentencePiece { adds_space: bool },
    ByteLevel { pre_tokenizer: PreTokenizer, merges: Vec<String> },
    Gemma4 { merges: Vec<String> },
}

impl Tokenizer {
    pub(crate) fn from_gguf(metadata: &Config, monitor: &Monitor) -> Result<Self> {
        let (config, origin) = (metadata.under("tokenizer.ggml."), metadata.origin());
        let family = metadata.or("general.architecture", String::new())?;
        let algorithm = Algorithm::read(&config, monitor)?;
        let mut vocabulary = Vocabulary::read(&config, monitor)?;
        glm::hide_plain_words(&family, &mut vocabulary.pieces);

        let adds_bos = algorithm.adds_bos(&config, monitor)?;
        let [usual_bos, usual_eos] = match algorithm {
            Algorithm::SentencePiece { .. } => [Some(1), Some(2)],
            // llama.cpp falls back on Falcon's 11, which is a comma in most other vocabularies.
            Algorithm::ByteLevel { .. } => [adds_bos.then_some(11), None],
            Algorithm::Gemma4 { .. } => [None, None],
        };
        let bos = vocabulary.declared(&config, "bos", monitor)?.or(usual_bos);
        let eos = vocabulary.declared(&config, "eos", monitor)?.or(usual_eos);
        if adds_bos
            && matches!(algorithm, Algorithm::ByteLevel { .. })
            && !config.has("bos_token_id")
        {
            monitor.warn(format!(
                "{origin} names no BOS, so each text opens with the token 11, as in llama.cpp; convert the model again"
            ));
        }
        let mut end_tokens = vocabulary.recognize_names(&config, monitor)?;
        end_tokens.extend(eos);
        note_unapplied(&config, monitor);

        let strips_spaces = strips_spaces(metadata, &family, &algorithm, monitor)?;
        let template = metadata.or("tokenizer.chat_template", String::new())?;
        let marks = vocabulary.ordinary_marks_in(&template);
        let codec = guarded(|| {
            let ordinary = algorithm.codec(&vocabulary.pieces)?;
            GgufCodec::new(vocabulary.pieces, ordinary, strips_spaces)
        });
        let codec = codec.or_refuse(|cause| {
            format!("the tokenizer in {origin} is unusable: {cause}; fetch the file again")
        })?;
        for (id, mark) in marks {
            if codec.encode(&mark).is_ok_and(|encoding| !encoding.get_ids().contains(&id)) {
                monitor.warn(format!(
                    "{origin} does not mark its template's {} as special, so it is spelled out, as in llama.cpp; convert the model again",
                    abridged(&mark)
                ));
            }
        }

        let bos_tokens = Vec::from_iter(bos.filter(|_| adds_bos));
        let (codec, roles) = (Box::new(codec), Default::default());
        let mut tokenizer =
            Self { codec, bos_tokens: bos_tokens.clone(), bos, eos, end_tokens, roles };
        tokenizer.roles = spell_roles(&config, &tokenizer)?;
        glm::adapt(&family, &mut tokenizer);
        if tokenizer.bos_tokens != bos_tokens {
            monitor.note(format!(
                "{origin} holds a GLM, so each text opens with [gMASK]<sop> as in its training, which llama.cpp leaves to the prompt"
            ));
        }
        Ok(tokenizer)
    }
}

/// The file gives its tokens their roles by id.
fn spell_roles(config: &Config, tokenizer: &Tokenizer) -> Result<Roles> {
    let mut roles = tokenizer.bos_and_eos();
    // The format has this spelling of "separator".
    for (role, key) in
        [("unk", "unknown"), ("pad", "padding"), ("sep", "seperator"), ("mask", "mask")]
    {
        let id = config.get::<i64>(&format!("{key}_token_id"))?;
        let text = id.and_then(|id| tokenizer.spelling(id.try_into().ok()?));
        roles.extend(text.map(|text| (format!("{role}_token"), text)));
    }
    Ok(roles)
}

impl Algorithm {
    fn read(config: &Config, monitor: &Monitor) -> Result<Self> {
        match config.require::<String>("model")?.as_str() {
            "llama" => Ok(Self::SentencePiece { adds_space: config.or("add_space_prefix", true)? }),
            "gemma4" => Ok(Self::Gemma4 { merges: merges(config)? }),
            "gpt2" => {
                let name = config.get::<String>("pre")?.filter(|name| !name.is_empty());
                let name = name.as_deref().unwrap_or("default");
                if name == "default" {
                    monitor.warn(format!(
                        "{} names no pre-tokenizer, so text is split by llama.cpp's default, which is seldom the model's own; convert the model again",
                        config.origin()
                    ));
                }
                let pre_tokenizer = PreTokenizer::named(name)
                    .ok_or_else(|| config.unsupported("tokenizer.ggml.pre", name))?;
                let scheme = config.get::<String>("metaspace.prepend_scheme")?;
                if let Some(scheme) = scheme.filter(|scheme| scheme != "never") {
                    return Err(
                        config.unsupported("tokenizer.ggml.metaspace.prepend_scheme", scheme)
                    );
                }
                Ok(Self::ByteLevel { pre_tokenizer, merges: merges(config)? })
            }
            other => Err(config.unsupported("tokenizer.ggml.model", other)),
        }
    }

    fn adds_bos(&self, config: &Config, monitor: &Monitor) -> Result<bool> {
        let stated = config.get("add_bos_token")?;
        Ok(match self {
            Self::SentencePiece { .. } => stated.unwrap_or(true),
            Self::ByteLevel { pre_tokenizer, .. } => {
                stated.unwrap_or(pre_tokenizer.usually_adds_bos)
            }
            Self::Gemma4 { .. } => {
                if stated == Some(false) {
                    monitor.note(format!(
                        "{} asks for no BOS, but Gemma 4 needs it, so each text opens with one, as in llama.cpp",
                        config.origin()
                    ));
                }
                true
            }
        })
    }

    /// llama.cpp merges into any token, whatever its type, so the codec is told of no special ones.
    fn codec(self, pieces: &[Piece]) -> tokenizers::Result<Box<dyn Pipeline>> {
        let ordinary = |piece: &Piece| Piece { kind: Kind::Normal, ..piece.clone() };
        match self {
            Self::SentencePiece { adds_space } => {
                // The unknown token stands in for what no piece spells. Without its text it is
                // never matched.
                let pieces = pieces.iter().map(|piece| match piece.kind {
                    Kind::Unknown => Piece { text: String::new(), ..*piece },
                    _ => ordinary(piece),
                });
                let prefix = if adds_space { Prefix::AtStart } else { Prefix::Never };
                sentencepiece::codec(pieces.collect(), Spacing::new(prefix), Vec::new())
            }
            Self::ByteLevel { pre_tokenizer, merges } => {
                pre_tokenizer.splitter.with_merges(pieces.iter().map(ordinary).collect(), &merges)
            }
            Self::Gemma4 { merges } => gemma4::codec(pieces.to_vec(), &merges),
        }
    }
}

/// A repeated merge keeps its first rank in llama.cpp, and its last in `tokenizers`.
fn merges(config: &Config) -> Result<Vec<String>> {
    let merges: Vec<String> = config.require("merges")?;
    let mut seen = HashSet::with_capacity(merges.len());
    Ok(merges.iter().filter(|merge| seen.insert(*merge)).cloned().collect())
}

/// Phi-3's special tokens swallow the spaces after them. The format cannot say so, and llama.cpp
/// goes by the model's name.
fn strips_spaces(
    metadata: &Config,
    family: &str,
    algorithm: &Algorithm,
    monitor: &Monitor,
) -> Result<bool> {
    let name = metadata.or("general.name", String::new())?.to_lowercase();
    let is_named_phi3 = name.contains("phi-3") || name.contains("phi3");
    if family == "phi3" && !is_named_phi3 && matches!(algorithm, Algorithm::SentencePiece { .. }) {
        monitor.note(format!(
            "the 'general.name' of {} holds no \"phi-3\", so, as in llama.cpp, its role tokens keep the spaces after them, which Phi-3's own tokenizer drops",
            metadata.origin()
        ));
    }
    Ok(is_named_phi3)
}

/// Names each setting that is switched on and that nothing has read.
fn note_unapplied(config: &Config, monitor: &Monitor) {
    for (key, value) in config.unread() {
        if !IDLE_KEYS.contains(&key) && *value != Value::Bool(false) {
            let consequence = match key {
                "add_eos_token" => "no EOS follows a prompt, though llama.cpp puts one there",
                "suppress_tokens" => "a reply may hold those tokens, though llama.cpp bars them",
                _ => "a prompt's ids or a reply's end may not be those of the file's source",
            };
            monitor.note(format!(
                "{} sets 'tokenizer.ggml.{}', which is not applied: {consequence}",
                config.origin(),
                abridged(key)
            ));
        }
    }
}
