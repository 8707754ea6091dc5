//! Rendering chat messages as the text that a model was trained on.

mod check;
mod jinja;
mod template;
mod thinking;

use std::sync::OnceLock;

use anyhow::{Result, anyhow, bail};
use corvid_diagnostics::{Monitor, abridged};

pub use self::check::TemplateCheck;
use self::jinja::Jinja;
pub use self::template::Template;
pub use self::thinking::Thinking;
use crate::tokenizer::Tokenizer;

pub struct ChatFormat {
    template: Template,
    bos_and_eos: [String; 2],
    /// The template is compiled on first use, since a bad one is an error only for a task that
    /// chats.
    jinja: OnceLock<Result<Jinja, String>>,
    check: Option<TemplateCheck>,
    monitor: Monitor,
}

impl ChatFormat {
    pub(crate) fn new(
        template: Template,
        tokenizer: &Tokenizer,
        check: Option<TemplateCheck>,
        monitor: Monitor,
    ) -> Self {
        let bos_and_eos = tokenizer.bos_and_eos();
        Self { template, bos_and_eos, jinja: OnceLock::new(), check, monitor }
    }

    /// Says where the template comes from, for the manifest.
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

    /// Returns whether the template is a reasoning model's, whose thinking is then switched off.
    pub fn knows_thinking(&self) -> bool {
        Thinking::is_known_to(self.source())
    }

    /// Renders pairs of role and content as a prompt that ends where the assistant's answer begins.
    pub fn render(&self, messages: &[(&str, &str)]) -> Result<String> {
        if messages.is_empty() {
            bail!("'messages' is empty; give at least one");
        }
        if matches!(self.template, Template::Transcript) {
            self.monitor.note("the model has no chat template, so it gets a plain transcript; pass --chat-template to set one");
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
                self.render_quietly(&[&[("user", &*format!("{system}\n\n{user}"))], rest].concat())
            }
            (Ok(_), _) => {
                bail!("the chat template drops a system message; put its text in a user message")
            }
            // Where a template wants the turns to alternate, a user's turns in a row become one.
            (Err(error), _) => {
                let runs = messages.chunk_by(|a, b| a.0 == "user" && b.0 == "user");
                let joined = Vec::from_iter(runs.map(|run| {
                    (run[0].0, Vec::from_iter(run.iter().map(|turn| turn.1)).join("\n\n"))
                }));
                if joined.len() == messages.len() {
                    return Err(error);
                }
                self.render_quietly(&Vec::from_iter(
                    joined.iter().map(|(role, text)| (*role, &**text)),
                ))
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
        if let Template::Model(source) | Template::File(source) = &self.template
            && let Some(check) = &self.check
        {
            check.find_fault(source).map_or(Ok(()), Err)?;
        }
        Jinja::compile(self.source(), self.bos_and_eos.clone()).map_err(|error| error.to_string())
    }
}
