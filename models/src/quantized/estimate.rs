//! Which matrices a config says are quantized. This serves only to estimate memory before the
//! weights are fetched; afterwards the tensors themselves tell.

use anyhow::Result;
use fancy_regex::Regex;

use crate::adapter::bare;
use crate::architecture::{Part, Role};
use crate::config::Config;

pub struct Matrix {
    pub role: Role,
    /// The name of its module, as most checkpoints have it.
    pub module: String,
    pub columns: usize,
}

impl Matrix {
    pub fn new(role: Role, tensor: &str, columns: usize) -> Self {
        let prefix = if role == Role::Output { "" } else { "model." };
        let module = tensor.strip_suffix(".weight").unwrap_or(tensor).replace('*', "0");
        Self { role, module: format!("{prefix}{module}"), columns }
    }

    pub fn is_in_layer(&self) -> bool {
        matches!(self.role, Role::Layer(..))
    }

    pub fn is_of_experts(&self) -> bool {
        matches!(self.role, Role::Layer(_, Part::ExpertGate | Part::ExpertUp | Part::ExpertDown))
    }

    pub fn is_linear(&self) -> bool {
        self.is_in_layer() || self.role == Role::Output
    }
}

/// Modules, each by some parts of its name, by a name with `*`, or by an expression after `re:`.
#[derive(Default)]
pub struct Modules {
    names: Vec<String>,
    expressions: Vec<Regex>,
}

impl Modules {
    /// Reads the lists under all these keys.
    pub fn read(section: &Config, keys: &[&str]) -> Result<Self> {
        let mut modules = Self::default();
        for key in keys {
            for entry in section.or(key, Vec::<String>::new())? {
                let expression = match entry.strip_prefix("re:") {
                    Some(expression) => expression.to_owned(),
                    None if entry.contains('*') => entry.replace('.', r"\.").replace('*', ".*"),
                    None => {
                        modules.names.push(format!(".{}.", bare(&entry)));
                        continue;
                    }
                };
                modules.expressions.extend(Regex::new(&format!("^(?:{expression})")));
            }
        }
        Ok(modules)
    }

    /// A matrix may also be named by the class `Linear`.
    pub fn contain(&self, matrix: &Matrix) -> bool {
        let dotted = format!(".{}.", matrix.module);
        let names =
            |name: &String| dotted.contains(name) || name == ".Linear." && matrix.is_linear();
        self.names.iter().any(names)
            || self.expressions.iter().any(|own| own.is_match(&matrix.module).unwrap_or(false))
    }
}
