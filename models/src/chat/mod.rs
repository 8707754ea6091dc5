//! Rendering chat messages as the text that a model was trained on.

mod check;
mod jinja;
mod prompt;
mod stored;
mod template;
mod thinking;
mod trace;

use std::sync::{Once, OnceLock};

use anyhow::{Result, anyhow, bail};
use corvid_diagnostics::{Monitor, OrRefuse, abridged, refuse};

pub use self::check::TemplateCheck;
use self::jinja::{Jinja, Switches};
pub use self::prompt::Prompt;
pub use self::stored::Stored;
use self::template::Template;
pub use self::thinking::{TraceFormat, TraceMarks};
use self::trace::Mark;
use crate::model::OpenOptions;
use crate::tokenizer::{Roles, Tokenizer};

/// A role and its message.
type Turn<'a> = (&'a str, &'a str);

/// These texts show where a template puts a message, and a reply. No change of case or spacing
/// alters them.
const TRACER: &str = "80419372651";
const REPLY: &str = "57206148393";

/// A template shows its habits on this conversation.
const SAMPLE: [Turn; 1] = [("user", TRACER)];

pub struct ChatFormat {
    template: Template,
    roles: Roles,
    /// The spelling of the tokens that open a plain text.
    bos: String,
    /// The template is compiled on first use, since a bad one is an error only for a task that
    /// chats.
    jinja: OnceLock<Result<Jinja, String>>,
    check: Option<TemplateCheck>,
    /// These tell what the model's files hold that is not used.
    notes: Vec<String>,
    /// What the template makes of the sample conversation, if anything.
    sample: OnceLock<Option<String>>,
    /// It is found when the model first thinks.
    trace_format: OnceLock<TraceFormat>,
    /// The first chat sends the notices about the template.
    noticed: Once,
    monitor: Monitor,
}

impl ChatFormat {
    pub(crate) fn new(
        Stored { templates, notes }: Stored,
        is_vicuna: bool,
        tokenizer: &Tokenizer,
        options: &OpenOptions,
    ) -> Result<Self> {
        let (template, notes) = match &options.chat_template {
            Some(name) => (Template::chosen(name, templates)?, Vec::new()),
            None => (Template::usual(templates, is_vicuna), notes),
        };
        let roles =
            if template.is_built_in() { tokenizer.bos_and_eos() } else { tokenizer.roles.clone() };
        Ok(Self {
            template,
            roles,
            bos: tokenizer.bos_tokens().iter().filter_map(|&id| tokenizer.spelling(id)).collect(),
            jinja: OnceLock::new(),
            check: options.template_check.clone(),
            notes,
            sample: OnceLock::new(),
            trace_format: OnceLock::new(),
            noticed: Once::new(),
            monitor: options.monitor.clone(),
        })
    }

    /// Says where the template comes from, for the manifest.
    pub fn origin(&self) -> &'static str {
        match self.template {
            Template::Model(_) | Template::Unchosen(_) => "model",
            Template::File(_) => "file",
            Template::Vicuna => "vicuna",
            Template::Transcript => "transcript",
        }
    }

    pub fn source(&self) -> &str {
        self.template.source()
    }

    /// Tells whether a chat's prompt keeps the model from thinking: it ends with an empty trace, the
    /// template heeds its switch, or answers begin on the final channel.
    pub fn switches_thinking_off(&self) -> bool {
        let Some(text) = self.sample() else { return false };
        match trace::last_mark(text) {
            Some(mark) => matches!(mark, Mark::Closing),
            None => {
                self.apply(&SAMPLE, Switches::THINKING).is_ok_and(|other| other != text)
                    || self.render_quietly(&SAMPLE).is_ok_and(|own| own.leaves_channel_open())
            }
        }
    }

    /// Renders the messages as a prompt that ends where the assistant's turn begins.
    pub fn render(&self, messages: &[Turn]) -> Result<Prompt> {
        let prompt = self.render_with_notices(messages, None)?;
        if self.sample().is_some_and(trace::is_closed) && !trace::is_closed(&prompt.text) {
            self.monitor.warn("the chat template switches thinking off, but not for some of these messages; remove what asks for it there, such as /think");
        }
        Ok(prompt)
    }

    /// Renders the messages as a prompt that ends inside a reasoning trace.
    pub fn render_thinking(&self, messages: &[Turn]) -> Result<Prompt> {
        self.render_with_notices(messages, Some(self.trace_format()?))
    }

    /// Returns how the model writes a trace, and refuses a template that lets it write none.
    pub fn trace_format(&self) -> Result<&TraceFormat> {
        if let Some(format) = self.trace_format.get() {
            return Ok(format);
        }
        let Some(marks) = TraceMarks::named_in(self.source()) else {
            refuse!(
                "the chat template knows no reasoning trace, such as <think> or an analysis channel, so the model cannot think; leave out --thinking on, or pass a --chat-template that has one"
            );
        };
        let format = self.render_quietly(&SAMPLE).and_then(|unthinking| {
            let format = TraceFormat::new(marks, &unthinking);
            self.render_fitted(&SAMPLE, Some(&format), &|_| {}).map(|_| format)
        });
        let format = format.or_refuse(|cause| cause)?;
        let is_open = self.sample().is_some_and(|text| text.trim_end().ends_with(marks.opening));
        if !is_open && !self.switches_thinking_off() {
            self.monitor.note(format!(
                "the chat template only names {}, and has no switch for thinking; each trace is opened with it all the same, so check that the model was trained to think",
                marks.opening
            ));
        }
        Ok(self.trace_format.get_or_init(|| format))
    }

    fn render_with_notices(
        &self,
        messages: &[Turn],
        trace: Option<&TraceFormat>,
    ) -> Result<Prompt> {
        if messages.is_empty() {
            bail!("'messages' is empty; give at least one");
        }
        self.noticed.call_once(|| self.send_notices(trace.is_some()));
        self.render_fitted(messages, trace, &|change| self.monitor.note(change))
    }

    /// Tells whether this system message reaches the model, but in other words or spacing.
    pub(crate) fn rewrites_system_text(&self, text: &str) -> bool {
        let prompt = self.render_quietly(&[("system", text), SAMPLE[0]]);
        prompt.is_ok_and(|prompt| !prompt.text.contains(text.trim()))
    }

    fn sample(&self) -> Option<&str> {
        self.sample.get_or_init(|| Some(self.render_quietly(&SAMPLE).ok()?.text)).as_deref()
    }

    pub(crate) fn render_quietly(&self, messages: &[Turn]) -> Result<Prompt> {
        self.render_fitted(messages, None, &|_| {})
    }

    fn send_notices(&self, thinks: bool) {
        self.notes.iter().for_each(|note| self.monitor.note(note));
        if matches!(self.template, Template::Transcript) {
            self.monitor.note("the model has no chat template, so it gets a plain transcript; pass --chat-template to set one");
        }
        let Some(sample) = self.sample() else { return };
        if !self.template.is_built_in() && !sample.contains(&self.bos) {
            self.monitor.note(format!(
                "the chat template writes no {}, so a chat has none, though plain text does; if the model needs it, pass a --chat-template that writes it",
                abridged(&self.bos)
            ));
        }
        if !sample.contains(TRACER) {
            self.monitor.warn("the chat template leaves the user's text out of the prompt; pass a Jinja template for plain text with --chat-template");
        }
        if !thinks && trace::is_named_in(self.source()) && !self.switches_thinking_off() {
            self.monitor.note("the chat template names a reasoning trace, but thinking is not switched off; if the model thinks first, pass a --chat-template that ends with an empty trace");
        }
    }

    /// Changes the messages where the template cannot take them as they are, and tells how. With a
    /// format, the prompt opens a `trace`.
    fn render_fitted(
        &self,
        messages: &[Turn],
        trace: Option<&TraceFormat>,
        tell: &dyn Fn(&str),
    ) -> Result<Prompt> {
        let switches = if trace.is_some() { Switches::THINKING } else { Switches::PROMPT };
        match (self.apply(messages, switches), messages) {
            (Ok(text), _) if self.keeps_system_text(messages, switches, &text) => Ok(match trace {
                Some(format) => self.chat_prompt(format.open(text)?, ""),
                None => self.prompt(messages, text),
            }),
            (_, [("system", system), ("user", user), rest @ ..]) => {
                let first = format!("{system}\n\n{user}");
                let prompt =
                    self.render_fitted(&[&[("user", &*first)], rest].concat(), trace, tell)?;
                tell(
                    "the chat template takes no system message there, so its text opens the user's",
                );
                Ok(prompt)
            }
            (Ok(_), _) => {
                bail!("the chat template drops a system message; put its text in a user message")
            }
            (Err(error), _) => {
                let runs = messages.chunk_by(|a, b| a.0 == "user" && b.0 == "user");
                let joined = Vec::from_iter(runs.map(|run| {
                    (run[0].0, Vec::from_iter(run.iter().map(|turn| turn.1)).join("\n\n"))
                }));
                if joined.len() == messages.len() {
                    return Err(error);
                }
                let joined = Vec::from_iter(joined.iter().map(|(role, text)| (*role, &**text)));
                let prompt = self.render_fitted(&joined, trace, tell)?;
                tell(
                    "the chat template wants turns to alternate, so a user's messages in a row are joined",
                );
                Ok(prompt)
            }
        }
    }

    /// A template may rewrite a system message, so the tracer tells whether it has dropped one.
    fn keeps_system_text(&self, messages: &[Turn], switches: Switches, prompt: &str) -> bool {
        let keeps_tracer = |place: usize| {
            let mut traced = messages.to_vec();
            traced[place].1 = TRACER;
            self.apply(&traced, switches).is_ok_and(|text| text.contains(TRACER))
        };
        messages.iter().enumerate().all(|(place, (role, content))| {
            *role != "system" || prompt.contains(content.trim()) || keeps_tracer(place)
        })
    }

    /// Completes the template's text with what the template writes before a reply to it.
    fn prompt(&self, messages: &[Turn], mut text: String) -> Prompt {
        let replied = self.apply(&[messages, &[("assistant", REPLY)]].concat(), Switches::FINISHED);
        let before_reply =
            replied.as_deref().ok().and_then(|text| Some(text.rsplit_once(REPLY)?.0));
        trace::close(&mut text, before_reply, self.source());
        let opening = before_reply.map_or("", |before| prompt::reply_opening(&text, before));
        self.chat_prompt(text, opening)
    }

    fn chat_prompt(&self, text: String, reply_opening: &str) -> Prompt {
        // The built-in formats are plain text to their models, which were trained with BOS.
        let gets_bos = self.template.is_built_in();
        Prompt { text, reply_opening: reply_opening.into(), gets_bos, earlier_ids: Vec::new() }
    }

    fn apply(&self, messages: &[Turn], switches: Switches) -> Result<String> {
        let failure =
            |cause: &str, fix| anyhow!("the chat template failed: {}; {fix}", abridged(cause));
        let jinja = self.jinja.get_or_init(|| self.compile()).as_ref();
        let jinja = jinja.map_err(|cause| failure(cause, "pass another with --chat-template"))?;
        let fix = "change the messages, or pass --chat-template";
        jinja.render(messages, switches).map_err(|fault| failure(&fault.to_string(), fix))
    }

    fn compile(&self) -> Result<Jinja, String> {
        if let Template::Unchosen(names) = &self.template {
            return Err(format!("the model has no default one, but only {names}"));
        }
        if let Some(check) = self.check.as_ref().filter(|_| !self.template.is_built_in()) {
            check.find_fault(self.source()).map_or(Ok(()), Err)?;
        }
        // ChatGLM 3 spells its second BOS token as a plain word, and our tokenizer spells it as
        // GLM-4 does.
        let spelling = if self.bos.ends_with("<sop>") { "[gMASK]<sop>" } else { "[gMASK]sop" };
        Jinja::compile(&self.source().replace("[gMASK]sop", spelling), &self.roles)
            .map_err(|error| error.to_string())
    }
}
