//! Tasks that a TOML file defines: a user's own, and the standard benchmarks.
//!
//! A `Definition` names the data. Its `templates` render each of the `rows`, and a `Question` asks one.

mod dataset;
mod definition;
mod draws;
mod matching;
mod metrics;
mod question;
mod rows;
pub mod standard;
mod templates;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

pub use self::dataset::{Datasets, Repository as DatasetRepository};
use self::definition::{Definition, Draw};
use self::metrics::Kind;
pub use self::metrics::Outline;
use self::question::{Loaded, Question};
use self::rows::Rows;
use crate::notices::{Doubts, RESPELLED, has_respellings};
use crate::{Episodes, Info, Item, OwnTaskRecord, Prompting, Setup, Source, Task, files, own};

pub struct DefinedTask {
    name: String,
    definition: Definition,
    origin: Origin,
}

enum Origin {
    Standard { summary: &'static str, credit: &'static str },
    File { path: PathBuf, sha256: String },
}

impl DefinedTask {
    pub fn open(path: &Path) -> Result<Self> {
        let shown = path.display().to_string();
        let text = files::decode(&shown, &files::read(path)?)?;
        let definition = Definition::parse(&text).with_context(|| format!("in {shown}"))?;
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into();
        let origin =
            Origin::File { path: path.into(), sha256: format!("{:x}", Sha256::digest(text)) };
        Ok(Self { name, definition, origin })
    }

    fn load(&self, setup: &Setup) -> Result<Loaded> {
        let (origin, folder) = match &self.origin {
            Origin::File { path, .. } => (path.display().to_string(), path.parent()),
            Origin::Standard { .. } => (self.name.clone(), None),
        };
        let data = Rows::read(&self.definition, folder.unwrap_or(Path::new("")), setup)
            .with_context(|| format!("in {origin}"))?;
        let (name, definition) = (self.name.clone(), self.definition.clone());
        Ok(Loaded {
            name,
            outline: definition.outline(),
            definition,
            options: setup.options.clone(),
            data,
        })
    }
}

impl Task for DefinedTask {
    fn info(&self) -> Info {
        let (definition, outline) = (&self.definition, self.definition.outline());
        let (summary, credit, source) = match self.origin {
            Origin::Standard { summary, credit } => (summary, credit, Source::Published),
            Origin::File { .. } => ("Your own definition", "", Source::Supplied),
        };
        let shots = (definition.examples.draw != Draw::Never).then_some(definition.examples.count);
        Info {
            name: self.name.clone(),
            summary,
            credit,
            version: 1,
            sources: vec![source],
            completion: true,
            default_size: definition.rows,
            measures: outline.measures(definition.chance),
            prompting: if outline.kind == Kind::Text {
                Prompting::RunningText
            } else {
                Prompting::Defined { shots }
            },
            ..Info::default()
        }
    }

    fn episodes(&self, setup: &Setup) -> Result<Episodes> {
        let task = Arc::new(self.load(setup)?);
        let Loaded { definition, outline, data, .. } = &*task;
        let mut hash = Sha256::new();
        let rules = (
            outline,
            definition.separator(),
            definition.stop(),
            definition.max_tokens,
            &definition.extract,
            &definition.normalize,
        );
        serde_json::to_writer(&mut hash, &(rules, data))?;
        match self.origin {
            Origin::File { .. } => doubts(&task).notices().for_each(&*setup.notify),
            Origin::Standard { .. } if ![0, data.rows.len()].contains(&definition.rows) => {
                (setup.notify)(format!(
                    "this copy of {} has {} rows, where the published one has {}, so its scores are not comparable",
                    self.name,
                    data.rows.len(),
                    definition.rows
                ))
            }
            Origin::Standard { .. } => {}
        }
        let order =
            own::spread_over_levels(data.rows.len(), data.conditions.len(), |row, factor| {
                &data.rows[row].levels[factor]
            });
        let (size, sha256) = (order.len(), Some(format!("{:x}", hash.finalize())));
        let questions = order.into_iter().map(move |index| Question::new(task.clone(), index));
        Ok(Episodes { sha256, ..Episodes::new(size, questions) })
    }

    fn own_record(&self) -> Option<OwnTaskRecord> {
        let Origin::File { sha256, .. } = &self.origin else { return None };
        Some(OwnTaskRecord {
            name: self.name.clone(),
            sha256: sha256.clone(),
            completion: true,
            has_messages: false,
            chance: self.definition.chance,
            labels: Vec::new(),
            outline: Some(self.definition.outline()),
        })
    }
}

/// A user's rows get the checks that those of a task file do.
fn doubts(task: &Arc<Loaded>) -> Doubts {
    const DOUBLE_SPACE: &str =
        "a choice starts with a space, and gets the separator's too; set separator to \"\"";
    const EMPTY_CHOICE: &str =
        "a choice is empty, and is scored as the separator alone; fill it in";
    const GAP: &str = "a column of the prompt is empty; fill it in, unless that is meant";
    const NO_LEVEL: &str = "a condition is empty, and is a level of its own; fill in every row";
    let Loaded { definition, outline, data, .. } = &**task;
    let mut doubts = Doubts::default();
    for (index, row) in data.rows.iter().enumerate().filter(|_| outline.kind != Kind::Text) {
        let item = Question::new(task.clone(), index).item();
        // A key that a rule shortens need not fit in a reply.
        let is_whole = definition.extract.is_empty() && definition.normalize.is_none();
        let item = Item { max_tokens: if is_whole { item.max_tokens } else { 0 }, ..item };
        let is_spaced = definition.separator().ends_with(' ') && row.continuation.is_none();
        let own = [
            (GAP, row.has_a_gap),
            (NO_LEVEL, row.levels.iter().any(String::is_empty)),
            (DOUBLE_SPACE, is_spaced && row.choices.iter().any(|choice| choice.starts_with(' '))),
            (EMPTY_CHOICE, row.choices.iter().any(|choice| choice.trim().is_empty())),
        ];
        let own = own.into_iter().filter_map(|(doubt, holds)| holds.then_some(doubt));
        let choices =
            if outline.kind == Kind::Likelihood { Vec::new() } else { item.choices.clone() };
        doubts.add(&row.place, own.chain(own::doubts_about(&Item { choices, ..item })));
    }
    for (index, name) in data.conditions.iter().enumerate() {
        let levels = BTreeSet::from_iter(data.rows.iter().map(|row| &row.levels[index]));
        doubts.add(
            &format!("the condition '{name}'"),
            has_respellings(levels.into_iter()).then_some(RESPELLED),
        );
    }
    doubts
}
