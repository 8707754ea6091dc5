//! How a task declares an option of its own, such as a flag of the command line.

use anyhow::{Result, anyhow, bail};
use serde_json::Value;

/// One option, which a task lists in its `Info`. Tasks that share a name share the declaration.
#[derive(Debug, Clone, Copy)]
pub struct TaskOption {
    /// The flag, without its leading dashes.
    pub name: &'static str,
    pub help: &'static str,
    pub kind: OptionKind,
    /// The text that stands in for the option where it is not given.
    pub default: Option<&'static str>,
    /// The names of the options that cannot be given with this one.
    pub conflicts_with: &'static [&'static str],
    /// Names one given value in a default folder name. It returns `None` only for a value that
    /// asks for nothing special, which any task therefore accepts.
    pub label: fn(&Value) -> Option<String>,
    /// Puts the stored value into words for the report, unless it is not worth a mention.
    pub describe: fn(&Value) -> Option<String>,
}

/// Reads one value. Its error says what to pass instead.
pub type ParseValue = fn(&str) -> Result<Value, &'static str>;

#[derive(Debug, Clone, Copy)]
pub enum OptionKind {
    /// The flag takes no value, and is stored as `true` where it is given.
    Switch,
    Single {
        value_name: &'static str,
        parse: ParseValue,
    },
    /// The flag takes values with commas between them, and may be repeated. They are stored in
    /// rising order, each once.
    Set {
        value_name: &'static str,
        parse: ParseValue,
    },
}

impl TaskOption {
    /// Returns the option's key in the manifest.
    pub(crate) fn key(&self) -> String {
        self.name.replace('-', "_")
    }

    /// Reads the values in the order that they were typed. A switch that is off has none.
    pub(crate) fn values(&self, text: &str) -> Result<Vec<Value>> {
        let name = self.name;
        let read = |parse: ParseValue, text: &str| {
            parse(text).map_err(|fix| anyhow!("--{name} cannot be '{text:.80}'; {fix}"))
        };
        match (self.kind, text) {
            (OptionKind::Switch, "true") => Ok(vec![true.into()]),
            (OptionKind::Switch, "false") => Ok(Vec::new()),
            (OptionKind::Switch, _) => bail!("--{name} cannot be '{text:.80}'; pass true or false"),
            (OptionKind::Single { parse, .. }, _) => Ok(vec![read(parse, text)?]),
            (OptionKind::Set { parse, .. }, _) => {
                text.split(',').map(|part| read(parse, part)).collect()
            }
        }
    }

    /// Returns what the manifest keeps for `text`, if it keeps anything.
    pub(crate) fn stored(&self, text: &str) -> Result<Option<Value>> {
        let mut values = self.values(text)?;
        if !matches!(self.kind, OptionKind::Set { .. }) {
            return Ok(values.pop());
        }
        let number = |value: &Value| value.as_f64().unwrap_or(f64::INFINITY);
        values.sort_by(|a, b| number(a).total_cmp(&number(b)).then(a.as_str().cmp(&b.as_str())));
        values.dedup();
        Ok(Some(values.into()))
    }
}
