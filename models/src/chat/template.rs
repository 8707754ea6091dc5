//! Which chat template is used.

use std::path::Path;

use anyhow::Result;
use corvid_diagnostics::refuse;

use super::stored::{DEFAULT, Named, named_in};
use crate::config::Config;
use crate::files::read_text;

const TRANSCRIPT: &str = "{% for message in messages %}\
    {{ message.role | capitalize }}: {{ message.content }}\n{% endfor %}Assistant:";

/// FastChat's format for Vicuna 1.1 and later.
const VICUNA: &str = "{% if messages[0].role == 'system' %}{{ messages[0].content }}{% else %}\
    A chat between a curious user and an artificial intelligence assistant. The assistant gives \
    helpful, detailed, and polite answers to the user's questions.{% endif %}{{ ' ' }}\
    {% for message in messages %}\
    {% if message.role == 'user' %}USER: {{ message.content + ' ' }}\
    {% elif message.role == 'assistant' %}ASSISTANT: {{ message.content + eos_token }}\
    {% elif not loop.first or message.role != 'system' %}\
    {{ raise_exception('Vicuna takes one system message, and then user and assistant turns') }}\
    {% endif %}{% endfor %}ASSISTANT:";

pub enum Template {
    Model(String),
    File(String),
    Vicuna,
    /// Each turn is labelled with its role.
    Transcript,
    /// The model has templates of these names, but none for a plain chat.
    Unchosen(String),
}

impl Template {
    /// Picks the built-in format, the file or the model's template that the user named.
    pub(super) fn chosen(name: &str, mut stored: Named) -> Result<Self> {
        let own = String::from_iter(stored.keys().map(|name| format!(", {name}")));
        Ok(match (name, stored.remove(name)) {
            ("vicuna", _) => Self::Vicuna,
            ("transcript", _) => Self::Transcript,
            (path, _) if Path::new(path).is_file() => Self::File(read_file(path)?),
            (_, Some(template)) => Self::Model(template),
            (other, None) => refuse!(
                "there is no chat template '{other}'; pass a Jinja file{own}, vicuna or transcript"
            ),
        })
    }

    /// Picks the template for a user who named none.
    pub(super) fn usual(mut stored: Named, is_vicuna: bool) -> Self {
        match stored.remove(DEFAULT) {
            Some(template) => Self::Model(template),
            None if !stored.is_empty() => {
                Self::Unchosen(Vec::from_iter(stored.into_keys()).join(", "))
            }
            None if is_vicuna => Self::Vicuna,
            None => Self::Transcript,
        }
    }

    pub(super) fn source(&self) -> &str {
        match self {
            Self::Model(source) | Self::File(source) => source,
            Self::Vicuna => VICUNA,
            Self::Transcript => TRANSCRIPT,
            Self::Unchosen(_) => "",
        }
    }

    pub(super) fn is_built_in(&self) -> bool {
        matches!(self, Self::Vicuna | Self::Transcript)
    }
}

/// Reads a Jinja file, or the template in a file such as `tokenizer_config.json`.
fn read_file(path: &str) -> Result<String> {
    let text = read_text(Path::new(path))?;
    if !path.ends_with(".json") {
        return Ok(text);
    }
    match named_in(&Config::parse(path.into(), &text)?)?.remove(DEFAULT) {
        Some(template) => Ok(template),
        None => refuse!("{path} has no default 'chat_template'; pass a Jinja file"),
    }
}
