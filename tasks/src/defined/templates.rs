//! A definition's Jinja templates. Whatever a row lacks is an error, and never empty text.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow, ensure};
use minijinja::value::{Value as Jinja, ValueKind, from_args};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, UndefinedBehavior};
use serde_json::Value;

use super::definition::{Conditions, Definition, OneOrMore};
use super::matching::compile;
use crate::files::json::Object;
use crate::notices::quoted;

/// No template for one row needs more steps.
const FUEL: u64 = 1_000_000;

/// These are variables beside a row's columns: the whole row, and the data set's config.
const ROW: &str = "row";
const CONFIG: &str = "config";

/// Each template is named after its key, and each of a list after its place too.
pub struct Templates {
    environment: Environment<'static>,
    /// The templates that are one expression, and so may give a list or a number.
    expressions: BTreeSet<String>,
    variables: BTreeSet<String>,
    /// The variables of the prompt alone.
    in_prompt: BTreeSet<String>,
    pub conditions: Vec<String>,
}

/// One row, ready to be rendered.
pub struct Scope<'a> {
    templates: &'a Templates,
    variables: Jinja,
}

impl Templates {
    pub fn new(definition: &Definition) -> Result<Self> {
        let (expressions, variables, in_prompt, conditions) = Default::default();
        let mut templates = Self {
            environment: environment(definition)?,
            expressions,
            variables,
            in_prompt,
            conditions,
        };
        let asks = definition.text.is_none();
        let (question, answer) =
            ("{{ question }}".to_owned(), OneOrMore::One("{{ answer }}".into()));
        for (key, source) in [
            ("id", definition.id.as_ref()),
            ("system", definition.system.as_ref()),
            ("description", definition.description.as_ref()),
            ("prompt", definition.prompt.as_ref().or(asks.then_some(&question))),
            ("continuation", definition.continuation.as_ref()),
            ("text", definition.text.as_ref()),
            ("original_text", definition.original_text.as_ref()),
        ] {
            source.into_iter().try_for_each(|source| templates.add(key, source))?;
        }
        for (key, sources) in [
            ("choices", definition.choices.as_ref()),
            ("answer", definition.answer.as_ref().or(asks.then_some(&answer))),
        ] {
            match sources {
                Some(OneOrMore::One(source)) => templates.add_expression(key, source)?,
                Some(OneOrMore::More(sources)) => {
                    (1..).zip(sources).try_for_each(|(number, source)| {
                        templates.add(&format!("{key} {number}"), source)
                    })?;
                }
                None => {}
            }
        }
        let conditions = match definition.conditions.clone() {
            Some(Conditions::Templates(sources)) => sources.into_iter().collect(),
            Some(Conditions::Columns(names)) => Vec::from_iter(names.into_iter().map(|name| {
                let is_a_variable = name.chars().all(|own| own.is_ascii_alphabetic() || own == '_');
                let value = if is_a_variable {
                    name.clone()
                } else {
                    format!("{ROW}[{}]", Value::from(&*name))
                };
                (name, format!("{{{{ {value} }}}}"))
            })),
            None => Vec::new(),
        };
        for (name, source) in conditions {
            templates.add(&format!("conditions.{name}"), &source)?;
            templates.conditions.push(name);
        }
        let varying =
            [("id", &definition.id), ("prompt", &definition.prompt), ("text", &definition.text)];
        for (key, source) in varying {
            source.iter().try_for_each(|source| check_varies(key, source))?;
        }
        templates.in_prompt = templates.variables_of("prompt");
        Ok(templates)
    }

    /// Returns the columns that the templates name.
    pub fn columns(&self) -> Vec<&str> {
        self.variables
            .iter()
            .map(String::as_str)
            .filter(|name| ![ROW, CONFIG].contains(name))
            .collect()
    }

    pub fn scope(&self, mut fields: Object, config: Option<&str>) -> Scope<'_> {
        fields.retain(|_, value| !value.is_null());
        if self.variables.contains(ROW) && !fields.contains_key(ROW) {
            fields.insert(ROW.into(), fields.clone().into());
        }
        if let Some(config) = config {
            fields.entry(CONFIG).or_insert(config.into());
        }
        Scope { templates: self, variables: Jinja::from_serialize(fields) }
    }

    fn add(&mut self, key: &str, source: &str) -> Result<()> {
        (self.environment.add_template_owned(key.to_owned(), source.to_owned())).map_err(
            |error| anyhow!("'{key}' is no Jinja template ({}); mend it", cause(&error)),
        )?;
        self.variables.extend(self.variables_of(key));
        // minijinja does not list a variable that is only sliced.
        self.variables.extend(source.contains(&format!("{ROW}[")).then(|| ROW.into()));
        Ok(())
    }

    /// The value of a lone expression comes out as JSON, and so keeps its type.
    fn add_expression(&mut self, key: &str, source: &str) -> Result<()> {
        self.add(key, source)?;
        check_varies(key, source)?;
        let inside = source.trim().strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}"));
        if let Some(expression) =
            inside.filter(|inside| !inside.contains("{{") && !inside.contains("{%"))
        {
            self.expressions.insert(key.into());
            self.add(key, &format!("{{{{ ({expression}) | tojson }}}}"))?;
        }
        Ok(())
    }

    fn variables_of(&self, key: &str) -> BTreeSet<String> {
        let template = self.environment.get_template(key).into_iter();
        let is_global =
            |name: &String| self.environment.globals().any(|(global, _)| global == name);
        template
            .flat_map(|own| own.undeclared_variables(false))
            .filter(|name| !is_global(name))
            .collect()
    }
}

impl Scope<'_> {
    /// Returns `None` if the definition lacks the key.
    pub fn text(&self, key: &str) -> Result<Option<String>> {
        let Ok(template) = self.templates.environment.get_template(key) else { return Ok(None) };
        template.render(&self.variables).map(Some).map_err(|error| self.error(key, &cause(&error)))
    }

    /// Returns the texts of a list of templates, or of the list that one template gives.
    pub fn list(&self, key: &str) -> Result<Vec<String>> {
        let Some(text) = self.text(key)? else {
            let each = (1..).map_while(|number| self.text(&format!("{key} {number}")).transpose());
            let mut texts = each.collect::<Result<Vec<_>>>()?;
            // A table has as many columns as its longest list.
            while texts.pop_if(|last| last.is_empty()).is_some() {}
            return Ok(texts);
        };
        let value = if self.templates.expressions.contains(key) {
            serde_json::from_str(&text)?
        } else {
            Value::from(text)
        };
        let as_text = |value| match value {
            Value::String(text) => Ok(text),
            Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
            Value::Null => Err(self.error(key, "it gives nothing")),
            _ => Err(self.error(key, "it gives a table, or a list of lists")),
        };
        match value {
            Value::Array(values) => values.into_iter().map(as_text).collect(),
            value => Ok(vec![as_text(value)?]),
        }
    }

    /// Tells whether a column that the prompt shows is empty.
    pub fn has_a_gap(&self) -> bool {
        let is_empty = |name: &String| {
            self.variables
                .get_attr(name)
                .is_ok_and(|own| own.as_str().is_some_and(|text| text.trim().is_empty()))
        };
        self.templates.in_prompt.iter().any(is_empty)
    }

    fn error(&self, key: &str, cause: &str) -> anyhow::Error {
        let is_missing =
            |name: &String| self.variables.get_attr(name).is_ok_and(|own| own.is_undefined());
        let columns = self.variables.try_iter().into_iter().flatten().map(|name| name.to_string());
        match quoted(self.templates.variables_of(key).into_iter().filter(is_missing)) {
            Some(missing) => anyhow!(
                "'{key}' needs {missing}, which the row lacks; fill it in, or use one of {}",
                quoted(columns).unwrap_or_default()
            ),
            None => {
                anyhow!("'{key}' cannot be rendered, since {cause}; mend the template or the row")
            }
        }
    }
}

fn check_varies(key: &str, source: &str) -> Result<()> {
    ensure!(
        source.contains("{{") || source.contains("{%"),
        "'{key}' is the same for every row; write a column as {{{{ name }}}}, in double braces"
    );
    Ok(())
}

fn environment(definition: &Definition) -> Result<Environment<'static>> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_keep_trailing_newline(true);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_fuel(Some(FUEL));
    environment.set_formatter(|output, state, value| match value.kind() {
        ValueKind::String | ValueKind::Number | ValueKind::Bool => {
            minijinja::escape_formatter(output, state, value)
        }
        // An `if` without an `else` gives this, and any other undefined value has been refused.
        ValueKind::Undefined => Ok(()),
        kind => Err(Error::new(
            ErrorKind::InvalidOperation,
            format!("it prints a value of the type {kind}, not text"),
        )),
    });
    environment.set_unknown_method_callback(|state, value, method, arguments| {
        if (method, value.kind()) != ("index", ValueKind::Seq) {
            return minijinja_contrib::pycompat::unknown_method_callback(
                state, value, method, arguments,
            );
        }
        let (wanted,): (Jinja,) = from_args(arguments)?;
        let place = value.try_iter()?.position(|own| own == wanted);
        place.map(Jinja::from).ok_or_else(|| {
            Error::new(ErrorKind::InvalidOperation, format!("{wanted} is not in the list"))
        })
    });
    for (name, replacements) in &definition.filters {
        let compiled =
            replacements.iter().map(|[pattern, with]| Ok((compile(pattern)?, with.clone())));
        let compiled = compiled
            .collect::<Result<Vec<_>, String>>()
            .map_err(|cause| anyhow!("in 'filters.{name}', {cause}"))?;
        environment.add_filter(name.clone(), move |text: &str| {
            compiled.iter().fold(text.to_owned(), |text, (pattern, with)| {
                pattern.replace_all(&text, with).into()
            })
        });
    }
    Ok(environment)
}

fn cause(error: &Error) -> String {
    error.detail().map_or_else(|| error.kind().to_string(), String::from)
}
