//! The keys of a task's TOML file, and the checks that need no data.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail, ensure};
use serde::Deserialize;

use super::matching::{Extraction, Normalization};
use super::metrics::{Kind, MetricName, Outline};
use crate::own::AnswerType;

/// `docs/definitions.md` says what each key means.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Definition {
    #[serde(default)]
    pub summary: String,
    #[serde(default)]
    pub credit: String,
    /// The number of rows, which is listed before any is fetched.
    #[serde(default)]
    pub rows: usize,

    pub data: Option<OneOrMore>,
    pub dataset: Option<String>,
    pub revision: Option<String>,
    pub config: Option<OneOrMore>,
    pub split: Option<String>,

    pub id: Option<String>,
    pub system: Option<String>,
    pub description: Option<String>,
    pub prompt: Option<String>,
    pub separator: Option<String>,
    pub choices: Option<OneOrMore>,
    pub continuation: Option<String>,
    pub answer: Option<OneOrMore>,
    pub answer_type: Option<AnswerType>,
    pub text: Option<String>,
    pub original_text: Option<String>,
    pub conditions: Option<Conditions>,
    #[serde(default)]
    pub examples: Examples,
    /// Each is a Jinja filter that makes these replacements in turn.
    #[serde(default)]
    pub filters: BTreeMap<String, Vec<[String; 2]>>,

    pub metrics: Option<Vec<MetricName>>,
    #[serde(default)]
    pub partial_credit: bool,
    pub chance: Option<f64>,
    pub stop: Option<OneOrMore>,
    pub max_tokens: Option<usize>,
    #[serde(default)]
    pub extract: BTreeMap<MetricName, Extraction>,
    pub normalize: Option<Normalization>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(untagged, expecting = "expected a string, or a list of strings")]
pub enum OneOrMore {
    One(String),
    More(Vec<String>),
}

impl OneOrMore {
    pub fn all(&self) -> &[String] {
        match self {
            Self::One(one) => std::slice::from_ref(one),
            Self::More(more) => more,
        }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(untagged, expecting = "expected a list of columns, or a table of templates")]
pub enum Conditions {
    Columns(Vec<String>),
    Templates(BTreeMap<String, String>),
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Examples {
    #[serde(default)]
    pub count: usize,
    pub data: Option<OneOrMore>,
    pub split: Option<String>,
    #[serde(default)]
    pub draw: Draw,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Draw {
    /// Every item gets the same examples, which are then computed once.
    #[default]
    First,
    Random,
    /// One more is drawn, so that the item itself can be left out.
    RandomOther,
    /// The task takes no examples, whatever `--shots` says.
    Never,
}

impl Definition {
    pub fn parse(text: &str) -> Result<Self> {
        let definition: Self = toml::from_str(text).map_err(|error| {
            let start = error.span().map_or(0, |span| span.start);
            let number = text[..start].matches('\n').count();
            let line = text.lines().nth(number).unwrap_or_default().trim();
            anyhow!("line {} ({line:.60}): {}", number + 1, error.message().trim())
        })?;
        definition.check_source()?;
        definition.check_keys_act()?;
        Ok(definition)
    }

    pub fn outline(&self) -> Outline {
        let asks_likelihood =
            self.metrics.iter().flatten().any(|name| Kind::Likelihood.metrics().contains(name));
        let kind = match (&self.text, &self.choices) {
            (Some(_), _) => Kind::Text,
            (_, Some(_)) if self.partial_credit => Kind::SharedChoice,
            (_, Some(_)) => Kind::Choice,
            _ if asks_likelihood => Kind::Likelihood,
            _ => Kind::Generation,
        };
        let usual = match kind {
            Kind::Generation if self.extract.is_empty() => vec![MetricName::ExactMatch],
            Kind::Generation => self.extract.keys().copied().collect(),
            Kind::Choice if self.continuation.is_some() => vec![MetricName::Acc],
            _ => kind.metrics().into(),
        };
        Outline { kind, metrics: self.metrics.clone().unwrap_or(usual) }
    }

    pub fn separator(&self) -> &str {
        self.separator.as_deref().unwrap_or(" ")
    }

    pub fn stop(&self) -> Vec<String> {
        self.stop.as_ref().map_or_else(|| vec!["\n".into()], |stop| stop.all().into())
    }

    /// Returns each config, or else one that has no name.
    pub fn configs(&self) -> Vec<Option<&str>> {
        match &self.config {
            Some(configs) => configs.all().iter().map(|name| Some(name.as_str())).collect(),
            None => vec![None],
        }
    }

    fn check_source(&self) -> Result<()> {
        let of_a_dataset = [
            ("revision", self.revision.is_some()),
            ("config", self.config.is_some()),
            ("split", self.split.is_some()),
            ("examples.split", self.examples.split.is_some()),
        ];
        match (&self.dataset, &self.data, &self.split) {
            (None, None, _) => {
                bail!("it names no rows; set 'data' to a file, or 'dataset' and 'split'")
            }
            (None, ..) => idle(&of_a_dataset, "'dataset'")?,
            (_, None, None) => bail!("'dataset' needs a 'split', such as test"),
            (_, Some(_), _) => idle(&of_a_dataset[1..3], "'dataset' without 'data'")?,
            _ => {}
        }
        ensure!(
            self.examples.data.is_none() || self.examples.split.is_none(),
            "'examples' has both 'data' and 'split'; keep one"
        );
        let lists = [
            ("data", &self.data),
            ("config", &self.config),
            ("choices", &self.choices),
            ("answer", &self.answer),
            ("examples.data", &self.examples.data),
        ];
        for (key, list) in lists {
            ensure!(
                list.as_ref().is_none_or(|own| !own.all().is_empty()),
                "'{key}' is empty; fill it in"
            );
        }
        Ok(())
    }

    /// Refuses each key that this kind of task would pass over.
    fn check_keys_act(&self) -> Result<()> {
        let Outline { kind, metrics } = self.outline();
        if kind == Kind::Text {
            let Examples { count, data, split, .. } = &self.examples;
            let of_questions = [
                ("system", self.system.is_some()),
                ("description", self.description.is_some()),
                ("prompt", self.prompt.is_some()),
                ("separator", self.separator.is_some()),
                ("choices", self.choices.is_some()),
                ("answer", self.answer.is_some()),
                ("examples", *count > 0 || data.is_some() || split.is_some()),
            ];
            idle(&of_questions, "a task without 'text'")?;
        } else {
            idle(&[("original_text", self.original_text.is_some())], "'text'")?;
        }
        if !matches!(kind, Kind::Choice | Kind::SharedChoice) {
            let of_choices = [
                ("continuation", self.continuation.is_some()),
                ("answer_type", self.answer_type.is_some()),
                ("partial_credit", self.partial_credit),
            ];
            idle(&of_choices, "'choices'")?;
        }
        if kind != Kind::Generation {
            let of_replies = [
                ("stop", self.stop.is_some()),
                ("max_tokens", self.max_tokens.is_some()),
                ("extract", !self.extract.is_empty()),
                ("normalize", self.normalize.is_some()),
            ];
            idle(&of_replies, "a free answer, with no 'choices'")?;
        }
        let names =
            |names: &[MetricName]| Vec::from_iter(names.iter().map(|name| name.key())).join(", ");
        let is_possible = |name| kind.metrics().contains(name);
        let is_each_once =
            metrics.iter().enumerate().all(|(place, name)| !metrics[..place].contains(name));
        ensure!(
            !metrics.is_empty() && metrics.iter().all(is_possible) && is_each_once,
            "'metrics' cannot be [{}] for this kind of task; choose from {}, each once",
            names(&metrics),
            names(kind.metrics())
        );
        if let Some(name) = self.extract.keys().find(|name| !metrics.contains(name)) {
            bail!("'extract.{}' is not among the 'metrics'; add it there", name.key());
        }
        ensure!(self.max_tokens != Some(0), "'max_tokens' is 0; allow at least one token");
        ensure!(!self.stop().contains(&String::new()), "'stop' has an empty string; remove it");
        ensure!(
            self.chance.is_none_or(|chance| (0.0..=1.0).contains(&chance)),
            "'chance' is no fraction; write 0.25 for 25%"
        );
        ensure!(
            self.examples.draw != Draw::Never || self.examples.count == 0,
            "'examples' has a count, but is never drawn; keep one"
        );
        Ok(())
    }
}

fn idle(keys: &[(&str, bool)], needs: &str) -> Result<()> {
    match keys.iter().find(|(_, is_set)| *is_set) {
        Some((key, _)) => bail!("'{key}' only goes with {needs}; remove it"),
        None => Ok(()),
    }
}
