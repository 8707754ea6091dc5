//! Where a chat template comes from.

use std::path::Path;

use anyhow::Result;
use corvid_diagnostics::refuse;

use crate::files::{Files, read_text};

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
}

impl Template {
    /// Reads the Jinja file, or picks the built-in format, that the user named.
    pub(crate) fn chosen(name: &str) -> Result<Self> {
        Ok(match name {
            "vicuna" => Self::Vicuna,
            "transcript" => Self::Transcript,
            path if Path::new(path).is_file() => Self::File(read_text(Path::new(path))?),
            other => refuse!(
                "there is no chat template '{other}'; pass a Jinja file, vicuna or transcript"
            ),
        })
    }

    /// Returns the template that the transformers layout holds, if any.
    pub(crate) fn find(files: &Files) -> Result<Option<String>> {
        #[derive(serde::Deserialize)]
        #[serde(untagged)]
        enum Templates {
            One(String),
            Named(Vec<std::collections::HashMap<String, String>>),
        }
        let inline = match files.json("tokenizer_config.json")?.get("chat_template")? {
            Some(Templates::One(template)) => Some(template),
            Some(Templates::Named(templates)) => (templates.into_iter())
                .find(|entry| entry.get("name").is_some_and(|name| name == "default"))
                .and_then(|mut entry| entry.remove("template")),
            None => None,
        };
        Ok(files.text("chat_template.jinja")?.or(inline))
    }

    pub(super) fn source(&self) -> &str {
        match self {
            Self::Model(source) | Self::File(source) => source,
            Self::Vicuna => VICUNA,
            Self::Transcript => TRANSCRIPT,
        }
    }
}
