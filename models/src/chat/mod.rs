//! Chat messages to the text that a model was trained on.

mod jinja;
mod template;
mod thinking;
mod trial;

use std::sync::{Once, OnceLock};

use anyhow::{Result, anyhow, bail};

use self::jinja::Jinja;
pub use self::template::Template;
pub use self::thinking::Thinking;
pub use self::trial::TemplateTrial;
use crate::error::abridged;
use crate::{Tokenizer, notice};

pub struct ChatFormat {
    template: Template,
    bos_and_eos: [String; 2],
    /// Compiled on first use, since a bad template is an error only for those who chat.
    jinja: OnceLock<Result<Jinja, String>>,
    warned: Once,
}

impl ChatFormat {
    pub(crate) fn new(template: Template, tokenizer: &Tokenizer) -> Self {
        let bos_and_eos = tokenizer.bos_and_eos();
        Self { template, bos_and_eos, jinja: OnceLock::new(), warned: Once::new() }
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
        Thinking::is_known_to(self.source())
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
        let failure =
            |cause: &str, fix| anyhow!("the chat template failed: {}; {fix}", abridged(cause));
        let jinja = self.jinja.get_or_init(|| self.compile()).as_ref();
        let jinja = jinja.map_err(|cause| failure(cause, "pass another with --chat-template"))?;
        let fix = "change the messages, or pass --chat-template";
        jinja.render(messages).map_err(|fault| failure(&fault.to_string(), fix))
    }

    fn compile(&self) -> Result<Jinja, String> {
        if let Template::Model(source) | Template::File(source) = &self.template {
            TemplateTrial::objection(source).map_or(Ok(()), Err)?;
        }
        Jinja::compile(self.source(), self.bos_and_eos.clone()).map_err(|error| error.to_string())
    }
}
