//! A GGUF's tokens, with the types and the roles that llama.cpp gives some of them by their names.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use corvid_diagnostics::{Monitor, abridged, refuse};

use crate::config::Config;
use crate::tokenizer::pieces::{Kind, Piece};

/// The format keeps few of a model's end tokens, so the others go by name.
#[rustfmt::skip]
const END_NAMES: [&str; 24] = [
    "<|eot_id|>", "<|eot|>", "<|im_end|>", "<|end|>", "<|return|>", "<|call|>", "<|flush|>",
    "<|calls|>", "<end_of_turn>", "<|endoftext|>", "</s>", "<|eom_id|>", "<EOT>", "_<EOT>", "[EOT]",
    "[EOS]", "<|end_of_text|>", "<end_of_utterance>", "<eos>", "<turn|>", "<|tool_response>",
    "<｜end▁of▁sentence｜>", "[e~[", "<|ifm|im_end|>",
];

/// A token with a role, which a key declares or else one of some names gives away.
struct Role {
    key: &'static str,
    names: &'static [&'static str],
    ends_a_reply: bool,
}

#[rustfmt::skip]
const ROLES: [Role; 8] = [
    Role { key: "eot", ends_a_reply: true, names: &[] },
    Role { key: "eom", ends_a_reply: true, names: &[] },
    Role { key: "fim_pre", ends_a_reply: false, names: &[
        "<|fim_prefix|>", "<fim-prefix>", "<fim_prefix>", "<｜fim▁begin｜>", "<PRE>", "▁<PRE>",
        "<|code_prefix|>", "<|prefix|>",
    ] },
    Role { key: "fim_suf", ends_a_reply: false, names: &[
        "<|fim_suffix|>", "<fim-suffix>", "<fim_suffix>", "<｜fim▁hole｜>", "<SUF>", "▁<SUF>",
        "<|code_suffix|>", "<|suffix|>",
    ] },
    Role { key: "fim_mid", ends_a_reply: false, names: &[
        "<|fim_middle|>", "<fim-middle>", "<fim_middle>", "<｜fim▁end｜>", "<MID>", "▁<MID>",
        "<|code_middle|>", "<|middle|>",
    ] },
    Role { key: "fim_pad", ends_a_reply: true, names: &[
        "<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]",
    ] },
    Role { key: "fim_rep", ends_a_reply: true, names: &[
        "<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>",
    ] },
    Role { key: "fim_sep", ends_a_reply: true, names: &["<|file_sep|>"] },
];

/// The marks of OpenAI's Harmony format, which are matched even in running text.
const HARMONY_NAMES: [&str; 4] = ["<|channel|>", "<|message|>", "<|start|>", "<|constrain|>"];

pub struct Vocabulary {
    pub pieces: Vec<Piece>,
    ids: HashMap<String, u32>,
}

impl Vocabulary {
    pub fn read(config: &Config, monitor: &Monitor) -> Result<Self> {
        let (texts, origin): (Vec<String>, _) = (config.require("tokens")?, config.origin());
        let scores = config.or("scores", vec![0.0; texts.len()])?;
        let kinds = config.or("token_type", vec![1; texts.len()])?;
        for (key, length) in [("scores", scores.len()), ("token_type", kinds.len())] {
            if length < texts.len() {
                refuse!(
                    "{origin} has {} tokens but only {length} entries in 'tokenizer.ggml.{key}'; convert the model again",
                    texts.len()
                );
            }
        }
        let (mut ids, mut repeated) = (HashMap::with_capacity(texts.len()), None);
        for (text, id) in texts.iter().zip(0..) {
            // Tokens that are no UTF-8 may only have been read alike.
            let is_spelled = !text.is_empty() && !text.contains(char::REPLACEMENT_CHARACTER);
            if ids.insert(text.clone(), id).is_some() && is_spelled {
                repeated.get_or_insert(text);
            }
        }
        if let Some(text) = repeated {
            monitor.warn(format!(
                "{origin} lists the token {:?} twice, which llama.cpp refuses, and only one of its ids is used; convert the model again",
                abridged(text)
            ));
        }
        let piece = |((text, score), kind)| Piece { text, score, kind: Kind::from_code(kind) };
        Ok(Self { pieces: texts.into_iter().zip(scores).zip(kinds).map(piece).collect(), ids })
    }

    /// Returns the id that the file gives for a role such as `bos`, if it lies in the vocabulary.
    pub fn declared(&self, config: &Config, role: &str, monitor: &Monitor) -> Result<Option<u32>> {
        let Some(id) = config.get::<i64>(&format!("{role}_token_id"))? else { return Ok(None) };
        let known = u32::try_from(id).ok().filter(|&id| (id as usize) < self.pieces.len());
        if known.is_none() {
            monitor.warn(format!(
                "{} sets 'tokenizer.ggml.{role}_token_id' to {id}, which is no token, so the key is passed over, as in llama.cpp",
                config.origin()
            ));
        }
        Ok(known)
    }

    /// Gives the tokens that llama.cpp knows by name the types that it does, and returns those
    /// that end a reply, but for EOS.
    pub fn recognize_names(&mut self, config: &Config, monitor: &Monitor) -> Result<Vec<u32>> {
        let mut end_tokens = Vec::new();
        for Role { key, names, ends_a_reply } in ROLES {
            let id = match self.declared(config, key, monitor)? {
                None => names.iter().find_map(|name| self.set_kind(name, Kind::Control)),
                declared => declared,
            };
            end_tokens.extend(id.filter(|_| ends_a_reply));
        }
        end_tokens.extend(END_NAMES.iter().filter_map(|name| self.set_kind(name, Kind::Control)));
        for name in HARMONY_NAMES {
            self.set_kind(name, Kind::UserDefined);
        }

        let has = |name| self.ids.contains_key(name);
        let has_harmony =
            (has("<|call|>") || has("<|calls|>")) && (has("<|return|>") || has("<|flush|>"));
        let exceptions = [
            // In Harmony this ends one message of several.
            ("<|end|>", Kind::UserDefined, has_harmony),
            // In Gemma 4's vocabulary this is the HTML tag.
            ("</s>", Kind::Normal, has("<|tool_response>")),
        ];
        for (name, kind, _) in exceptions.into_iter().filter(|&(.., applies)| applies) {
            let id = self.set_kind(name, kind);
            end_tokens.retain(|&end| Some(end) != id);
        }
        Ok(end_tokens)
    }

    /// Returns the tokens in angle brackets that a chat template writes and that are not special.
    pub fn ordinary_marks_in(&self, template: &str) -> Vec<(u32, String)> {
        let marks = template.match_indices('<').filter_map(|(start, _)| {
            let length = template[start..].bytes().take(64).position(|byte| byte == b'>')?;
            let mark = &template[start..=start + length];
            let id = *self.ids.get(mark)?;
            (self.pieces[id as usize].kind == Kind::Normal).then(|| (id, mark.to_owned()))
        });
        Vec::from_iter(BTreeSet::from_iter(marks))
    }

    fn set_kind(&mut self, name: &str, kind: Kind) -> Option<u32> {
        let id = *self.ids.get(name)?;
        self.pieces[id as usize].kind = kind;
        Some(id)
    }
}
