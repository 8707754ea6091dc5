//! Chat messages to the text that a model was trained on.

use std::path::Path;

use anyhow::{Result, anyhow, bail};
use minijinja::{Environment, Error, ErrorKind, Value, context};

use crate::files::{Files, read_text};
use crate::{Tokenizer, notice, refuse};

/// Templates that ask for today's date get this one, so that a prompt is the same on every day.
const DATE: jiff::civil::DateTime = jiff::civil::datetime(2024, 7, 26, 0, 0, 0, 0);

/// The instructions that one rendering may take, which ends a template that loops.
const FUEL: u64 = 5_000_000;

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
    /// Turns are simply labelled.
    Transcript,
}

impl Template {
    /// What `--chat-template` names.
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

    /// The template that the transformers layout holds, if any.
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

    fn source(&self) -> &str {
        match self {
            Self::Model(source) | Self::File(source) => source,
            Self::Vicuna => VICUNA,
            Self::Transcript => TRANSCRIPT,
        }
    }
}

/// A reasoning model's trace, which is never part of its answer.
pub struct Thinking;

impl Thinking {
    const OPEN: &str = "<think>";
    const CLOSE: &str = "</think>";

    /// What follows a trace that opens the reply, or `None` while that is still open.
    pub fn strip(reply: &str) -> Option<&str> {
        match reply.trim_start().strip_prefix(Self::OPEN) {
            Some(trace) => Some(trace.split_once(Self::CLOSE)?.1.trim_start()),
            None => Some(reply),
        }
    }

    /// Ends the prompt with an empty trace where the template has no switch for that: where it
    /// opens one itself, or only knows how one closes, so that the model would open it.
    fn switch_off(prompt: &mut String, template: &str) {
        let opened = prompt.trim_end().ends_with(Self::OPEN);
        if opened || (template.contains(Self::CLOSE) && !template.contains(Self::OPEN)) {
            prompt.truncate(prompt.rfind(Self::OPEN).filter(|_| opened).unwrap_or(prompt.len()));
            *prompt += &format!("{}\n\n{}\n\n", Self::OPEN, Self::CLOSE);
        }
    }
}

pub struct ChatFormat {
    template: Template,
    /// A template that does not compile is an error only for those who chat.
    environment: Result<Environment<'static>, String>,
    warned: std::sync::Once,
}

impl ChatFormat {
    pub(crate) fn new(template: Template, tokenizer: &Tokenizer) -> Self {
        Self {
            environment: environment(template.source(), tokenizer)
                .map_err(|error| error.to_string()),
            template,
            warned: std::sync::Once::new(),
        }
    }

    /// Where the template comes from, for the run record.
    pub fn origin(&self) -> &'static str {
        match self.template {
            Template::Model(_) => "model",
            Template::File(_) => "file",
            Template::Vicuna => "vicuna",
            Template::Transcript => "transcript",
        }
    }

    pub fn source(&self) -> &str {
        self.template.source()
    }

    /// Whether the template is a reasoning model's, whose thinking is then switched off.
    pub fn knows_thinking(&self) -> bool {
        [Thinking::OPEN, Thinking::CLOSE, "enable_thinking"]
            .iter()
            .any(|mark| self.source().contains(mark))
    }

    /// Takes roles with their contents, and ends where the assistant's answer begins.
    pub fn render(&self, messages: &[(&str, &str)]) -> Result<String> {
        if messages.is_empty() {
            bail!("'messages' is empty; give at least one");
        }
        if matches!(self.template, Template::Transcript) {
            self.warned.call_once(|| {
                notice("note: the model has no chat template, so it gets a plain transcript; pass --chat-template to set one");
            });
        }
        self.render_quietly(messages)
    }

    pub(crate) fn render_quietly(&self, messages: &[(&str, &str)]) -> Result<String> {
        let keeps_system_text = |prompt: &String| {
            let mut system = messages.iter().filter(|(role, _)| *role == "system");
            system.all(|(_, content)| prompt.contains(content.trim()))
        };
        match (self.apply(messages), messages) {
            (Ok(mut prompt), _) if keeps_system_text(&prompt) => {
                Thinking::switch_off(&mut prompt, self.source());
                Ok(prompt)
            }
            // Where a template refuses or drops a system turn, its text opens the user's.
            (_, [("system", system), ("user", user), rest @ ..]) => {
                self.render(&[&[("user", &*format!("{system}\n\n{user}"))], rest].concat())
            }
            (Ok(_), _) => {
                bail!("the chat template drops a system message; put its text in a user message")
            }
            // Where it wants the turns to alternate, a user's turns in a row become one.
            (Err(error), _) => {
                let runs = messages.chunk_by(|a, b| a.0 == "user" && b.0 == "user");
                let joined = Vec::from_iter(runs.map(|run| {
                    (run[0].0, Vec::from_iter(run.iter().map(|turn| turn.1)).join("\n\n"))
                }));
                if joined.len() == messages.len() {
                    return Err(error);
                }
                self.render(&Vec::from_iter(joined.iter().map(|(role, text)| (*role, &**text))))
            }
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
    // ChatGLM 3 spells its second opening mark as a plain word; our tokenizer spells it as GLM-4 does.
    let mut source = source.replace("\r\n", "\n").replace("[gMASK]sop", "[gMASK]<sop>");
    for (opener, (tag, plain)) in
        ["{%", "{%-"].into_iter().flat_map(|opener| tags.map(|tag| (opener, tag)))
    {
        source = source.replace(&format!("{opener}{tag}"), &format!("{opener}{plain}"));
    }
    environment.add_template_owned("chat", source)?;
    Ok(environment)
}
