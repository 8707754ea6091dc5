//! Jinja as transformers sets it up, with bounds on the work and the output.

use std::{fmt, io};

use minijinja::{Environment, Error, ErrorKind, Value, context};

/// Templates that ask for today's date get this one, so that a prompt is the same on every day.
const DATE: jiff::civil::DateTime = jiff::civil::datetime(2024, 7, 26, 0, 0, 0, 0);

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

impl Jinja {
    pub fn compile(source: &str, [bos, eos]: [String; 2]) -> Result<Self, Error> {
        let mut environment = Environment::new();
        environment.set_trim_blocks(true);
        environment.set_lstrip_blocks(true);
        environment.set_fuel(Some(FUEL));
        environment
            .set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", |message: String| {
            Err::<(), _>(Error::new(ErrorKind::InvalidOperation, message))
        });
        environment.add_function("strftime_now", |format: String| {
            jiff::fmt::strtime::format(format, DATE)
                .map_err(|cause| Error::new(ErrorKind::InvalidOperation, cause.to_string()))
        });
        environment.add_global("bos_token", bos);
        environment.add_global("eos_token", eos);
        // transformers' own tag marks the assistant's text for training, and prints it unchanged.
        let tags = [(" generation ", " if true "), (" endgeneration ", " endif ")];
        // ChatGLM 3 spells its second BOS token as a plain word, and our tokenizer spells it as
        // GLM-4 does.
        let mut source = source.replace("\r\n", "\n").replace("[gMASK]sop", "[gMASK]<sop>");
        for (opener, (tag, plain)) in
            ["{%", "{%-"].into_iter().flat_map(|opener| tags.map(|tag| (opener, tag)))
        {
            source = source.replace(&format!("{opener}{tag}"), &format!("{opener}{plain}"));
        }
        environment.add_template_owned("chat", source)?;
        Ok(Self(environment))
    }

    pub fn render(&self, messages: &[(&str, &str)]) -> Result<String, RenderError> {
        let given: usize = messages.iter().map(|(role, content)| role.len() + content.len()).sum();
        let mut prompt = Bounded { bytes: Vec::new(), max_bytes: 2 * given + MAX_ADDED_BYTES };
        let messages =
            Value::from_iter(messages.iter().map(|(role, content)| context! { role, content }));
        let variables = context! { messages, add_generation_prompt => true, enable_thinking => false, tools => () };
        let template = self.0.get_template("chat").map_err(RenderError::Other)?;
        match template.render_captured_to(variables, &mut prompt) {
            Ok(_) => Ok(String::from_utf8_lossy(&prompt.bytes).into_owned()),
            Err(error) => Err(match error.kind() {
                ErrorKind::OutOfFuel => RenderError::OutOfFuel,
                ErrorKind::WriteFailure => RenderError::OutputTooLong,
                _ => RenderError::Other(error),
            }),
        }
    }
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
