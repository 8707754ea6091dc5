//! What the files beside a vocabulary say: `tokenizer_config.json`, and the two older files that it
//! replaces once it lists the added tokens itself.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;
use tokenizers::AddedToken;

use super::Roles;
use super::codec::Codec;
use crate::config::Config;
use crate::files::Files;
use crate::findings::listed;

/// transformers adds the tokens with these roles in this order, which decides the ids of new ones.
const ROLES: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];

pub struct Settings {
    /// This is `tokenizer_config.json`.
    pub config: Config,
    pub family: String,
    pub class: Class,
    /// The added tokens, by the ids that the files state.
    pub added: BTreeMap<u32, AddedToken>,
    /// `added` comes from `added_tokens.json`, which yields to a `tokenizer.json`.
    pub is_older: bool,
    /// The tokens that have a role, such as `pad_token`.
    roles: Vec<(String, AddedToken)>,
    /// The roles that the vocabulary's own file gives. They matter only to chat templates.
    pub implied: Roles,
    /// The special tokens without a role.
    extras: Vec<AddedToken>,
    /// This is `special_tokens_map.json`.
    older_roles: Config,
    /// This is `added_tokens.json`.
    older_added: Config,
}

/// The tokenizer class that transformers picks. It matters only without a `tokenizer.json`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Class {
    /// This class takes everything from the vocabulary's file.
    Generic,
    Gemma,
    Gpt2,
    Llama,
    Qwen2,
    Other(String),
}

impl Class {
    fn of(family: &str, declared: Option<&str>) -> Self {
        match (family, declared.map(|name| name.trim_end_matches("Fast"))) {
            // For these families, transformers overrules the class that the files declare.
            ("qwen2", _) => Self::Qwen2,
            ("mistral" | "phi3" | "glm" | "glm4", _) => Self::Generic,
            (_, Some("PreTrainedTokenizer" | "TokenizersBackend")) => Self::Generic,
            (_, Some("GemmaTokenizer")) | ("gemma2" | "gemma3" | "gemma3_text", None) => {
                Self::Gemma
            }
            (_, Some("GPT2Tokenizer")) | ("gpt2", None) => Self::Gpt2,
            (_, Some("LlamaTokenizer" | "LLaMATokenizer") | None) if family != "qwen3" => {
                Self::Llama
            }
            (_, Some("Qwen2Tokenizer") | None) => Self::Qwen2,
            (_, Some(other)) => Self::Other(other.into()),
        }
    }

    /// Returns the token that has a role unless the files say otherwise.
    fn usual(&self, role: &str) -> Option<&'static str> {
        match (self, role) {
            (Self::Gpt2, "bos_token" | "eos_token" | "unk_token")
            | (Self::Qwen2, "eos_token" | "unk_token" | "pad_token") => Some("<|endoftext|>"),
            (Self::Gpt2 | Self::Qwen2, _) => None,
            (Self::Gemma, "bos_token") => Some("<bos>"),
            (Self::Gemma, "eos_token") => Some("<eos>"),
            (_, "bos_token") => Some("<s>"),
            (_, "eos_token") => Some("</s>"),
            _ => None,
        }
    }

    /// Returns the token that a chat template sees in a role, unless the files say otherwise.
    fn usual_in_templates(&self, role: &str) -> Option<&'static str> {
        match (self, role) {
            (Self::Generic | Self::Other(_), _) => None,
            (Self::Gemma | Self::Llama, "unk_token") => Some("<unk>"),
            (Self::Gemma, "pad_token") => Some("<pad>"),
            (Self::Gemma, "mask_token") => Some("<mask>"),
            _ => self.usual(role),
        }
    }
}

/// A token as transformers saves it.
#[derive(Deserialize)]
#[serde(untagged)]
enum Saved {
    Text(String),
    Described {
        content: String,
        #[serde(default)]
        lstrip: bool,
        #[serde(default)]
        rstrip: bool,
        #[serde(default)]
        single_word: bool,
        normalized: Option<bool>,
        #[serde(default)]
        special: bool,
    },
}

impl Saved {
    fn into_token(self) -> AddedToken {
        match self {
            Self::Text(text) => AddedToken::from(text, true),
            Self::Described { content, lstrip, rstrip, single_word, normalized, special } => {
                let normalized = normalized.unwrap_or(!special);
                AddedToken { content, single_word, lstrip, rstrip, normalized, special }
            }
        }
    }

    /// A token with a role is special, so it is not normalized unless it says so.
    fn into_special_token(mut self) -> AddedToken {
        if let Self::Described { special, .. } = &mut self {
            *special = true;
        }
        self.into_token()
    }
}

impl Settings {
    pub fn read(files: &Files, model: &Config) -> Result<Self> {
        let read = |name| anyhow::Ok(files.json(name)?.reporting_to(model.findings()));
        let (config, family) =
            (read("tokenizer_config.json")?, model.or("model_type", String::new())?);
        if let Some(names) = config.get::<Value>("fast_tokenizer_files")? {
            return Err(config.unsupported("fast_tokenizer_files", names));
        }
        let declared = config.get::<String>("tokenizer_class")?.or(model.get("tokenizer_class")?);
        let newer = config.get::<BTreeMap<u32, Saved>>("added_tokens_decoder")?;
        let mut settings = Self {
            class: Class::of(&family, declared.as_deref()),
            is_older: newer.is_none(),
            added: newer
                .into_iter()
                .flatten()
                .map(|(id, saved)| (id, saved.into_token()))
                .collect(),
            roles: roles(&config)?,
            implied: Roles::new(),
            extras: extras(&config)?,
            older_roles: read("special_tokens_map.json")?,
            older_added: read("added_tokens.json")?,
            config,
            family,
        };
        if settings.is_older {
            settings.apply_older_files()?;
        }
        Ok(settings)
    }

    fn apply_older_files(&mut self) -> Result<()> {
        for (role, token) in roles(&self.older_roles)? {
            let replaced = self.role(&role).is_some_and(|own| own != token.content);
            if replaced && ["bos_token", "eos_token"].contains(&role.as_str()) {
                self.older_roles.note(format!(
                    "overrules '{role}' in tokenizer_config.json, as in transformers; make the two agree"
                ));
                self.config.findings().mark(format!("{role}: {}", token.content));
            }
            self.roles.retain(|(own, _)| *own != role);
            self.roles.push((role, token));
        }
        for text in self.older_added.keys() {
            let is_special = self.special_tokens().any(|token| token.content == text);
            let token = AddedToken::from(text, is_special);
            self.added.insert(self.older_added.require(text)?, token);
        }
        if self.extras.is_empty() {
            self.extras = extras(&self.older_roles)?;
        }
        Ok(())
    }

    /// Gives the class's own tokens the roles that the files leave open, if they are `available`.
    pub fn fill_roles(&mut self, available: impl Fn(&str) -> bool) {
        for role in ROLES {
            let is_open = self.role(role).is_none() && !self.config.has(role);
            let usual = self.class.usual(role).filter(|text| is_open && available(text));
            self.roles.extend(usual.map(|text| (role.into(), AddedToken::from(text, true))));
        }
    }

    /// Returns the spelling of the token that has the role, such as `eos_token`.
    pub fn role(&self, role: &str) -> Option<&str> {
        self.roles.iter().find(|(own, _)| own == role).map(|(_, token)| token.content.as_str())
    }

    /// Spells each role as transformers does for a template, which takes none from the model's config.
    pub fn spellings(&self) -> Roles {
        let open = ROLES.into_iter().filter(|role| !self.config.has(role));
        let usual = open.filter_map(|role| {
            let implied = self.implied.get(role).map(String::as_str);
            Some((role, self.class.usual_in_templates(role).or(implied)?))
        });
        let named = self.roles.iter().map(|(role, token)| (&**role, &*token.content));
        let mut spellings = Roles::new();
        spellings.extend(usual.chain(named).map(|(role, text)| (role.into(), text.into())));
        spellings
    }

    /// Lists the tokens that have a role or are called special, in the order that they are added.
    pub fn special_tokens(&self) -> impl Iterator<Item = &AddedToken> {
        let mut roles = Vec::from_iter(&self.roles);
        roles.sort_by_key(|(role, _)| {
            ROLES.iter().position(|own| own == role).unwrap_or(ROLES.len())
        });
        roles.into_iter().map(|(_, token)| token).chain(&self.extras)
    }

    /// Names what the older files would have changed, had `tokenizer_config.json` not replaced them.
    pub fn note_replaced_files(&self, codec: &dyn Codec) -> Result<()> {
        if self.is_older {
            return Ok(());
        }
        let mut lost = extras(&self.older_roles)?;
        lost.retain(|token| codec.id(&token.content).is_none());
        for (role, token) in roles(&self.older_roles)? {
            let decides_ids = ["bos_token", "eos_token"].contains(&role.as_str());
            if decides_ids && self.role(&role).is_none() {
                self.config.findings().mark(format!("no {role}"));
            }
            let differs = decides_ids && self.role(&role) != Some(&token.content);
            if differs || codec.id(&token.content).is_none() {
                lost.push(token);
            }
        }
        let unknown = self.older_added.keys().filter(|text| codec.id(text).is_none());
        for (file, tokens) in [
            (&self.older_roles, listed(lost.iter().map(|token| &token.content))),
            (&self.older_added, listed(unknown)),
        ] {
            let Some(tokens) = tokens else { continue };
            file.note(format!(
                "disagrees with tokenizer_config.json on {tokens}, and is not used, as in transformers"
            ));
        }
        Ok(())
    }
}

/// Any key that ends in `_token` names a role, and so does each key of `extra_special_tokens`.
fn roles(file: &Config) -> Result<Vec<(String, AddedToken)>> {
    let mut values = Vec::new();
    for key in file.keys().filter(|key| key.ends_with("_token")) {
        values.extend(file.get::<Value>(key)?.map(|value| (key.to_owned(), value)));
    }
    if let Some(Value::Object(named)) = file.get("extra_special_tokens")? {
        values.extend(named);
    }
    // Switches such as `add_bos_token` have the same ending.
    let tokens = values.into_iter().filter_map(|(role, value)| {
        let token = Saved::deserialize(value).ok()?.into_special_token();
        (!token.content.is_empty()).then_some((role, token))
    });
    Ok(tokens.collect())
}

fn extras(file: &Config) -> Result<Vec<AddedToken>> {
    let is_list = |value: Value| value.as_array().is_some_and(|list| !list.is_empty());
    let newer = file.get("extra_special_tokens")?.is_some_and(is_list);
    let key = if newer { "extra_special_tokens" } else { "additional_special_tokens" };
    Ok(file.or(key, Vec::new())?.into_iter().map(Saved::into_token).collect())
}
