//! Chat messages to the text that a model was trained on.

use anyhow::{Result, anyhow, bail};
use minijinja::{Environment, Error, ErrorKind, Value, context};

use crate::config::Config;
use crate::files::Files;
use crate::{Tokenizer, notice};

/// Templates that ask for today's date get this one, so that a prompt is the same on every day.
const DATE: jiff::civil::DateTime = jiff::civil::datetime(2024, 7, 26, 0, 0, 0, 0);

/// The instructions that one rendering may take, which ends a template that loops.
const FUEL: u64 = 5_000_000;

const TRANSCRIPT: &str = "{% for message in messages %}\
    {{ message.role | capitalize }}: {{ message.content }}\n{% endfor %}Assistant:";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ChatOrigin {
    /// The model's own template.
    Model,
    /// The model has none, so turns are simply labelled.
    Transcript,
}

impl ChatOrigin {
    pub fn name(self) -> &'static str {
        match self {
            Self::Model => "model",
            Self::Transcript => "transcript",
        }
    }
}

pub struct ChatFormat {
    origin: ChatOrigin,
    source: String,
    /// A template that does not compile is an error only for those who chat.
    environment: Result<Environment<'static>, String>,
    warned: std::sync::Once,
}

impl ChatFormat {
    /// The template that the transformers layout holds, if any.
    pub(crate) fn find(files: &Files, settings: &Config) -> Result<Option<String>> {
        #[derive(serde::Deserialize)]
        #[serde(untagged)]
        enum Templates {
            One(String),
            Named(Vec<std::collections::HashMap<String, String>>),
        }
        let inline = match settings.get("chat_template")? {
            Some(Templates::One(template)) => Some(template),
            Some(Templates::Named(templates)) => (templates.into_iter())
                .find(|entry| entry.get("name").is_some_and(|name| name == "default"))
                .and_then(|mut entry| entry.remove("template")),
            None => None,
        };
        Ok(files.text("chat_template.jinja")?.or(inline))
    }

    pub(crate) fn new(template: Option<String>, tokenizer: &Tokenizer) -> Self {
        let (origin, source) = match template {
            Some(source) => (ChatOrigin::Model, source),
            None => (ChatOrigin::Transcript, TRANSCRIPT.into()),
        };
        Self {
            environment: environment(&source, tokenizer).map_err(|error| error.to_string()),
            origin,
            source,
            warned: std::sync::Once::new(),
        }
    }

    pub fn origin(&self) -> ChatOrigin {
        self.origin
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    /// Takes roles with their contents, and ends where the assistant's answer begins.
    pub fn render(&self, messages: &[(&str, &str)]) -> Result<String> {
        if messages.is_empty() {
            bail!("'messages' is empty; give at least one");
        }
        if self.origin == ChatOrigin::Transcript {
            self.warned.call_once(|| {
                notice("note: the model has no chat template, so it gets a plain transcript; pass --chat-template to set one");
            });
        }
        let keeps_system_text = |prompt: &String| {
            let mut system = messages.iter().filter(|(role, _)| *role == "system");
            system.all(|(_, content)| prompt.contains(content.trim()))
        };
        match (self.apply(messages), messages) {
            (Ok(prompt), _) if keeps_system_text(&prompt) => Ok(prompt),
            // Where a template refuses or drops a system turn, its text opens the user's.
            (_, [("system", system), ("user", user), rest @ ..]) => {
                self.render(&[&[("user", &*format!("{system}\n\n{user}"))], rest].concat())
            }
            (Ok(_), _) => {
                bail!("the chat template drops a system message; put its text in a user message")
            }
            (Err(error), _) => Err(error),
        }
    }

    fn apply(&self, messages: &[(&str, &str)]) -> Result<String> {
        let failure = |cause: &dyn std::fmt::Display| {
            anyhow!(
                "the chat template failed: {cause}; change the messages, or pass --chat-template"
            )
        };
        let environment = self.environment.as_ref().map_err(|cause| failure(cause))?;
        let messages =
            Value::from_iter(messages.iter().map(|(role, content)| context! { role, content }));
        let variables = context! { messages, add_generation_prompt => true, enable_thinking => false, tools => () };
        environment.get_template("chat")?.render(variables).map_err(|cause| failure(&cause))
    }
}

/// Jinja as transformers sets it up.
fn environment(source: &str, tokenizer: &Tokenizer) -> Result<Environment<'static>, Error> {
    let mut environment = Environment::new();
    environment.set_trim_blocks(true);
    environment.set_lstrip_blocks(true);
    environment.set_fuel(Some(FUEL));
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_function("raise_exception", |message: String| {
        Err::<(), _>(Error::new(ErrorKind::InvalidOperation, message))
    });
    environment.add_function("strftime_now", |format: String| {
        jiff::fmt::strtime::format(format, DATE)
            .map_err(|cause| Error::new(ErrorKind::InvalidOperation, cause.to_string()))
    });
    let [bos, eos] = tokenizer.bos_and_eos();
    environment.add_global("bos_token", bos);
    environment.add_global("eos_token", eos);
    // transformers' own tag marks the assistant's text for training, and prints it unchanged.
    let tags = [(" generation ", " if true "), (" endgeneration ", " endif ")];
    let mut source = source.replace("\r\n", "\n");
    for (opener, (tag, plain)) in
        ["{%", "{%-"].into_iter().flat_map(|opener| tags.map(|tag| (opener, tag)))
    {
        source = source.replace(&format!("{opener}{tag}"), &format!("{opener}{plain}"));
    }
    environment.add_template_owned("chat", source)?;
    Ok(environment)
}
