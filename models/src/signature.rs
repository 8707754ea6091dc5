//! Everything besides the weights that decides a model's answers, in a form that lets two models be
//! compared.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::architecture::Architecture;
use crate::chat::Prompt;
use crate::model::Model;

/// This text holds what tokenizers most often disagree on: digits, runs of spaces, brackets and
/// rare characters.
const PROBE: &str =
    "Let's try:\n\n[1 23 456] [a  b] [\t7890]\r\n  Don't stop : naïve 日本語 🦉 <b> m -\n";

/// A converter may round a number differently.
const TOLERANCE: f32 = 1e-4;

/// Manifests store this, so its field names and the keys of `network` must not change.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Signature {
    /// The hash of a fixed text's token ids, with the BOS tokens.
    token_ids_sha256: String,
    #[serde(flatten)]
    pub chat: ChatSignature,
    end_tokens: Vec<u32>,
    /// Each RoPE's gain, followed by its frequencies.
    rotary: Vec<Vec<f32>>,
    network: BTreeMap<String, f32>,
}

/// How a model is asked in a chat. Each default is what a manifest without that field was run with.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChatSignature {
    /// The hash of a fixed conversation in the chat format.
    chat_sha256: String,
    /// A chat lacks the BOS that plain text gets, since the template writes none.
    #[serde(default)]
    chat_lacks_bos: bool,
    /// What stands between that conversation's prompt and a choice.
    #[serde(default)]
    reply_opening: String,
    /// A system message that the template rewrites stays in its own turn.
    #[serde(default)]
    rewrites_system_text: bool,
}

impl ChatSignature {
    pub fn of(Model { chat, tokenizer, .. }: &Model) -> Self {
        let conversation = [("user", PROBE), ("assistant", "Yes."), ("user", "Again")];
        // A template that fails is reported when a task needs it.
        let prompt = chat.render_quietly(&conversation).unwrap_or(Prompt::plain(""));
        let lacks_bos = |ids: Vec<u32>| !ids.starts_with(tokenizer.bos_tokens());
        Self {
            chat_sha256: hash(&prompt.text),
            chat_lacks_bos: prompt.tokens(tokenizer).is_ok_and(lacks_bos),
            reply_opening: prompt.reply_opening,
            rewrites_system_text: chat.rewrites_system_text(PROBE),
        }
    }

    /// Tells how a chat and its choices reach the model otherwise than with `other`.
    pub fn difference(&self, other: &Self) -> Option<String> {
        let (ours, theirs) = (&self.reply_opening, &other.reply_opening);
        if !self.has_same_text(other) {
            Some("chats rendered as another text".into())
        } else if self.chat_lacks_bos != other.chat_lacks_bos {
            Some(format!("chats {} BOS", if self.chat_lacks_bos { "without" } else { "with" }))
        } else if self.rewrites_system_text != other.rewrites_system_text {
            Some("system messages in another turn".into())
        } else {
            (ours != theirs)
                .then(|| format!("{ours:?} before each choice in a chat, not {theirs:?}"))
        }
    }

    pub fn has_same_text(&self, other: &Self) -> bool {
        self.chat_sha256 == other.chat_sha256
    }
}

fn hash(text: &str) -> String {
    format!("{:x}", Sha256::digest(text))
}

impl Signature {
    pub fn of(model: &Model, architecture: &Architecture) -> Result<Self> {
        let (layers, attention) = (&architecture.layers, architecture.first_attention());
        let (heads, experts) = (attention.heads, layers.iter().find_map(|layer| layer.experts()));
        let windows = architecture.attentions().filter_map(|attention| attention.sliding_window);
        let network = [
            ("vocabulary", architecture.vocabulary as f32),
            ("layers", layers.len() as f32),
            ("width", architecture.hidden_size as f32),
            ("MLP width", layers[0].mlp_width() as f32),
            ("heads", heads.query as f32),
            ("key heads", heads.kv as f32),
            ("context", architecture.context as f32),
            ("sliding window", windows.min().unwrap_or(0) as f32),
            ("norm's epsilon", architecture.norm_epsilon),
            ("attention scale", attention.scale),
            ("attention cap", attention.soft_cap.unwrap_or(0.0)),
            ("logit cap", architecture.logit_soft_cap.unwrap_or(0.0)),
        ];
        let rotaries = architecture.rotaries().iter();
        let experts = experts
            .into_iter()
            .flat_map(|own| [("experts", own.count as f32), ("active experts", own.active as f32)]);
        Ok(Self {
            token_ids_sha256: hash(&format!("{:?}", model.tokenizer.encode_with_bos(PROBE)?)),
            chat: ChatSignature::of(model),
            end_tokens: model.tokenizer.end_tokens(),
            rotary: rotaries
                .map(|rotary| [&[rotary.gain], &*rotary.frequencies].concat())
                .collect(),
            network: network
                .into_iter()
                .chain(experts)
                .map(|(name, value)| (name.into(), value))
                .collect(),
        })
    }

    /// Names each setting in which `other` differs.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let close = |a: f32, b: f32| (a - b).abs() <= TOLERANCE * a.abs();
        let (ours, theirs) = (self.rotary.concat(), other.rotary.concat());
        let same_rotary =
            ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(&a, b)| close(a, b));
        let ends = format!("end tokens ({:?}, not {:?})", other.end_tokens, self.end_tokens);
        let checks = [
            (self.token_ids_sha256 == other.token_ids_sha256, "token ids".into()),
            (self.chat.has_same_text(&other.chat), "chat template".into()),
            (self.end_tokens == other.end_tokens, ends),
            (same_rotary, "rotary settings".into()),
        ];
        let network = self.network.iter().filter_map(|(name, &ours)| {
            let theirs = *other.network.get(name)?;
            Some((close(ours, theirs), format!("{name} ({theirs}, not {ours})")))
        });
        checks.into_iter().chain(network).filter(|(same, _)| !same).map(|(_, what)| what).collect()
    }
}
