//! Jinja as transformers sets it up, with bounds on the work and the output.
//!
//! minijinja parses and runs a template. The modules here replace what it does otherwise than
//! Python's Jinja.

mod arguments;
mod functions;
mod json;
mod methods;
mod predicates;
mod print;
mod rewrite;
mod scalar_filters;
mod sequence_filters;
#[cfg(test)]
mod tests;

use std::{fmt, io};

use minijinja::{Environment, Error, ErrorKind, Value, context};

use super::Turn;
use crate::tokenizer::{Roles, guarded};

/// The instructions that one rendering may take, which ends a template that loops.
const FUEL: u64 = 5_000_000;

/// A template may write its messages twice over, and this many bytes more.
const MAX_ADDED_BYTES: usize = 1 << 20;

pub struct Jinja(Environment<'static>);

pub enum RenderError {
    OutOfFuel,
    OutputTooLong,
    Other(Error),
}

impl fmt::Display for RenderError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::OutOfFuel => write!(formatter, "it does not end within {FUEL} steps"),
            Self::OutputTooLong => formatter.write_str("it writes far more text than it is given"),
            Self::Other(error) => error.fmt(formatter),
        }
    }
}

/// The variables that say what a template is to write after the messages.
#[derive(Clone, Copy)]
pub struct Switches {
    pub add_generation_prompt: bool,
    pub enable_thinking: bool,
}

impl Switches {
    /// The assistant's turn is opened.
    pub const PROMPT: Self = Self { add_generation_prompt: true, enable_thinking: false };
    pub const THINKING: Self = Self { enable_thinking: true, ..Self::PROMPT };
    /// The conversation is over.
    pub const FINISHED: Self = Self { add_generation_prompt: false, ..Self::PROMPT };
}

impl Jinja {
    pub fn compile(source: &str, roles: &Roles) -> Result<Self, Error> {
        let mut environment = Environment::new();
        environment.set_trim_blocks(true);
        environment.set_lstrip_blocks(true);
        environment.set_fuel(Some(FUEL));
        environment.set_formatter(|out, _, value| Ok(out.write_str(&print::text(value)?)?));
        environment.set_unknown_method_callback(methods::call);
        functions::add_to(&mut environment);
        predicates::add_to(&mut environment);
        sequence_filters::add_to(&mut environment);
        scalar_filters::add_to(&mut environment);
        for (name, token) in roles {
            environment.add_global(name.clone(), token.as_str());
        }
        environment.add_template_owned("chat", rewrite::for_minijinja(source)?)?;
        Ok(Self(environment))
    }

    /// Compiles a template to try it without a model.
    pub fn compile_alone(source: &str) -> Result<Self, Error> {
        let roles = [("bos_token", "<s>"), ("eos_token", "</s>")];
        Self::compile(source, &roles.map(|(role, text)| (role.into(), text.into())).into())
    }

    pub fn render(&self, messages: &[Turn], switches: Switches) -> Result<String, RenderError> {
        let given: usize = messages.iter().map(|(role, content)| role.len() + content.len()).sum();
        let mut prompt = Bounded { bytes: Vec::new(), max_bytes: 2 * given + MAX_ADDED_BYTES };
        let messages =
            Value::from_iter(messages.iter().map(|(role, content)| context! { role, content }));
        let Switches { add_generation_prompt, enable_thinking } = switches;
        let variables = context! {
            messages, add_generation_prompt, enable_thinking, tools => (), documents => (),
        };
        let template = self.0.get_template("chat").map_err(RenderError::Other)?;
        let rendered =
            guarded(|| Ok(template.render_captured_to(variables, &mut prompt).map(drop)));
        match rendered.unwrap_or_else(|_| Err(invalid("minijinja panics on it"))) {
            Ok(()) => Ok(String::from_utf8_lossy(&prompt.bytes).into_owned()),
            Err(error) => Err(match error.kind() {
                ErrorKind::OutOfFuel => RenderError::OutOfFuel,
                ErrorKind::WriteFailure => RenderError::OutputTooLong,
                _ => RenderError::Other(error),
            }),
        }
    }
}

/// Makes the error for what Python would raise an exception at.
fn invalid(cause: impl fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidOperation, cause.to_string())
}

struct Bounded {
    bytes: Vec<u8>,
    max_bytes: usize,
}

impl io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.bytes.len() + bytes.len() > self.max_bytes {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
