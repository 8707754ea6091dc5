//! Reads a definition's data, and renders each row into the parts of its question.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use serde::Serialize;

use super::dataset::Dataset;
use super::definition::{Definition, Draw, OneOrMore};
use super::draws::Sampler;
use super::templates::{Scope, Templates};
use crate::files::json::Record;
use crate::own::AnswerType;
use crate::{Setup, files};

/// A breakdown by more levels would outgrow the summary.
const MAX_LEVELS: usize = 1000;

#[derive(Debug, Default, Serialize)]
pub struct Row {
    #[serde(skip)]
    pub place: String,
    /// A column of its prompt is empty.
    #[serde(skip)]
    pub has_a_gap: bool,
    pub id: String,
    /// The level of each of the definition's conditions.
    pub levels: Vec<String>,
    pub system: String,
    pub description: String,
    /// The question, or the whole of a text whose perplexity is measured.
    pub prompt: String,
    pub choices: Vec<String>,
    pub continuation: Option<String>,
    /// The keys as the data gives them.
    pub answers: Vec<String>,
    /// The indices of the right choices.
    pub right: Vec<usize>,
    /// The words and the bytes of a text before it was cleaned.
    pub size: [usize; 2],
    /// The indices of its examples.
    pub examples: Vec<usize>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Example {
    pub prompt: String,
    pub answer: String,
}

#[derive(Default, Serialize)]
pub struct Rows {
    pub rows: Vec<Row>,
    pub examples: Vec<Example>,
    pub conditions: Vec<String>,
}

struct Reader<'a> {
    definition: &'a Definition,
    templates: Templates,
    dataset: Option<Dataset>,
    /// Files are named from the definition's own folder.
    folder: &'a Path,
    setup: &'a Setup<'a>,
}

impl Rows {
    pub fn read(definition: &Definition, folder: &Path, setup: &Setup) -> Result<Self> {
        let templates = Templates::new(definition)?;
        let open = |id: &String| Dataset::open(&setup.datasets, id, definition.revision.as_deref());
        let dataset = definition.dataset.as_ref().map(open).transpose()?;
        let mut all = Self { conditions: templates.conditions.clone(), ..Self::default() };
        let reader = Reader { definition, templates, dataset, folder, setup };
        for config in definition.configs() {
            let mut rows =
                reader.rows(config, definition.data.as_ref(), definition.split.as_deref())?;
            if let Some(count) = setup.options.shots {
                let source = &definition.examples;
                let is_apart = source.data.is_some() || source.split.is_some();
                let pool = is_apart
                    .then(|| reader.rows(config, source.data.as_ref(), source.split.as_deref()));
                let pool = pool
                    .transpose()
                    .map_err(|error| error.context("the examples cannot be read"))?;
                let pool = Vec::from_iter(
                    pool.as_ref().unwrap_or(&rows).iter().map(|row| row.as_example()),
                );
                let draw = if source.draw == Draw::Random && !is_apart {
                    Draw::RandomOther
                } else {
                    source.draw
                };
                all.draw_examples(&mut rows, pool, count, draw, setup.seed)?;
            }
            all.rows.append(&mut rows);
        }
        all.check()?;
        Ok(all)
    }

    /// The draws follow the data's order, so an item's examples do not depend on the limit.
    fn draw_examples(
        &mut self,
        rows: &mut [Row],
        pool: Vec<Example>,
        count: usize,
        draw: Draw,
        seed: u64,
    ) -> Result<()> {
        let (mut sampler, size) = (Sampler::new(seed), pool.len());
        for row in rows {
            let own = row.as_example();
            let is_other = |index: &usize| pool[*index] != own;
            let mut drawn = match draw {
                _ if count > size => Vec::new(),
                Draw::First | Draw::Never => (0..size).filter(is_other).take(count).collect(),
                Draw::Random => sampler.sample(size, count),
                Draw::RandomOther => {
                    let drawn = sampler.sample(size, size.min(count + 1));
                    drawn.into_iter().filter(is_other).take(count).collect()
                }
            };
            if drawn.len() < count && draw == Draw::RandomOther {
                let others = Vec::from_iter((0..size).filter(is_other));
                drawn = sampler
                    .sample(others.len(), count.min(others.len()))
                    .into_iter()
                    .map(|index| others[index])
                    .collect();
            }
            ensure!(
                drawn.len() == count,
                "there are too few other rows for {count} examples beside {}; lower --shots",
                row.place
            );
            row.examples = drawn.into_iter().map(|index| self.examples.len() + index).collect();
        }
        self.examples.extend(pool);
        Ok(())
    }

    fn check(&self) -> Result<()> {
        let mut ids = HashSet::new();
        if let Some(Row { place, id, .. }) = self.rows.iter().find(|row| !ids.insert(&row.id)) {
            bail!("{place}: the 'id' '{id:.80}' is used twice; give each row its own");
        }
        for (index, name) in self.conditions.iter().enumerate() {
            let levels =
                HashSet::<_>::from_iter(self.rows.iter().map(|row| &row.levels[index])).len();
            ensure!(
                levels <= MAX_LEVELS,
                "the condition '{name}' has {levels} levels, and {MAX_LEVELS} is the limit; remove it"
            );
        }
        Ok(())
    }
}

impl Reader<'_> {
    fn files(
        &self,
        config: Option<&str>,
        data: Option<&OneOrMore>,
        split: Option<&str>,
    ) -> Result<Vec<(String, PathBuf)>> {
        let names = data.map_or(&[][..], OneOrMore::all).iter();
        match (&self.dataset, split) {
            (Some(dataset), Some(split)) => dataset.split(config, split),
            (Some(dataset), None) => names.map(|name| dataset.fetch(name)).collect(),
            (None, _) => Ok(names.map(|name| (name.clone(), self.folder.join(name))).collect()),
        }
    }

    fn rows(
        &self,
        config: Option<&str>,
        data: Option<&OneOrMore>,
        split: Option<&str>,
    ) -> Result<Vec<Row>> {
        let (mut rows, columns) = (Vec::new(), self.templates.columns());
        let prefix = config
            .filter(|_| self.definition.configs().len() > 1)
            .map_or_else(String::new, |own| format!("{own}/"));
        for (name, path) in self.files(config, data, split)? {
            let before = rows.len();
            files::each_record(
                &name,
                &path,
                &columns,
                &*self.setup.notify,
                |Record { place, fields }| {
                    let row = self.render(&self.templates.scope(fields, config), rows.len());
                    let row = row.map_err(|error| anyhow!("{place}: {error}"))?;
                    let texts = [&row.system, &row.description, &row.prompt]
                        .into_iter()
                        .chain(&row.choices)
                        .chain(&row.answers);
                    files::check_record_size(&place, texts.map(String::len).sum())?;
                    rows.push(Row { place, id: format!("{prefix}{}", row.id), ..row });
                    Ok(())
                },
            )?;
            ensure!(rows.len() > before, "{name} holds no rows; add some");
        }
        if self.definition.choices.is_some() {
            self.find_right_choices(&mut rows)?;
        }
        Ok(rows)
    }

    fn render(&self, scope: &Scope, index: usize) -> Result<Row> {
        let text = |key: &str| Ok::<_, anyhow::Error>(scope.text(key)?.unwrap_or_default());
        let level = |name| text(&format!("conditions.{name}"));
        let mut row = Row {
            id: scope.text("id")?.unwrap_or_else(|| index.to_string()),
            levels: self.templates.conditions.iter().map(level).collect::<Result<_>>()?,
            has_a_gap: scope.has_a_gap(),
            system: text("system")?,
            description: text("description")?,
            prompt: text("prompt")?,
            choices: scope.list("choices")?,
            continuation: scope.text("continuation")?,
            answers: scope.list("answer")?,
            ..Row::default()
        };
        if let Some(text) = scope.text("text")? {
            let original = scope.text("original_text")?.unwrap_or_else(|| text.clone());
            ensure!(!text.is_empty(), "'text' is empty; remove the row");
            // The harness splits at white space, and counts the empty words at the ends too.
            let ends = [
                original.starts_with(char::is_whitespace),
                original.ends_with(char::is_whitespace),
            ];
            let words =
                original.split_whitespace().count() + ends.into_iter().filter(|&own| own).count();
            return Ok(Row { prompt: text, size: [words, original.len()], ..row });
        }
        ensure!(
            row.answers.iter().any(|answer| !answer.trim().is_empty()),
            "'answer' is empty; fill it in, or use a split that has its keys"
        );
        ensure!(
            self.definition.choices.is_none() || row.choices.len() > 1,
            "'choices' gives {} of them; make it give a list of at least two, or write a list of templates",
            row.choices.len()
        );
        row.choices.shrink_to_fit();
        Ok(row)
    }

    fn find_right_choices(&self, rows: &mut [Row]) -> Result<()> {
        let keys =
            rows.iter().flat_map(|row| row.answers.iter().map(|key| (&**key, &row.choices[..])));
        let answer_type = match self.definition.answer_type {
            Some(stated) => stated,
            None => AnswerType::infer(keys).map_err(|[one, other]| {
                anyhow!(
                    "each 'answer' could be {} or {}; set answer_type to \"{}\" or \"{}\"",
                    one.meaning(),
                    other.meaning(),
                    one.key(),
                    other.key()
                )
            })?,
        };
        for row in rows {
            row.right = answer_type
                .right_choices(&row.answers, &row.choices)
                .map_err(|error| anyhow!("{}: {error}", row.place))?;
        }
        Ok(())
    }
}

impl Row {
    fn as_example(&self) -> Example {
        let (prompt, answer) =
            match (self.right.first().map(|&index| &self.choices[index]), &self.continuation) {
                (Some(choice), Some(rest)) => (format!("{}{choice}", self.prompt), rest),
                (Some(choice), None) => (self.prompt.clone(), choice),
                (None, _) => (self.prompt.clone(), &self.answers[0]),
            };
        Example { prompt, answer: answer.clone() }
    }
}
