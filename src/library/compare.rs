//! Paired comparisons of precisions, models or run folders.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use corvid_diagnostics::refuse;

use super::request::strings;
use super::{Error, Options, Task};
use crate::jobs::compare::{CompareSpec, ModelSides, Sides, TextSpec, compare};
use crate::records::comparison as record;
use crate::table::Markup;

/// A comparison to make, as `corvid compare` does. The first side is the base.
#[must_use]
pub struct Compare {
    inputs: Inputs,
    margin: f64,
    text: Option<PathBuf>,
    text_window: usize,
    until_decided: bool,
    kl_tokens: Option<usize>,
    timing_rounds: Option<usize>,
}

enum Inputs {
    Models(Vec<String>, Box<Task>),
    Runs(Vec<PathBuf>),
}

impl Compare {
    /// Compares each model at each precision of the [`Options`], on a [named](Task::named) task.
    pub fn models(models: impl IntoIterator<Item: Into<String>>, task: Task) -> Self {
        Self::of(Inputs::Models(strings(models), Box::new(task)))
    }

    /// Compares finished runs, which may be of served models or of defined tasks.
    pub fn runs(folders: impl IntoIterator<Item: Into<PathBuf>>) -> Self {
        Self::of(Inputs::Runs(folders.into_iter().map(Into::into).collect()))
    }

    fn of(inputs: Inputs) -> Self {
        Self {
            inputs,
            margin: CompareSpec::DEFAULT_MARGIN,
            text: None,
            text_window: TextSpec::DEFAULT_WINDOW,
            until_decided: false,
            kl_tokens: None,
            timing_rounds: None,
        }
    }

    /// Sets the change that counts as none, in percentage points. The default is 2.
    pub fn margin(self, points: f64) -> Self {
        Self { margin: points, ..self }
    }

    /// Adds the models' perplexity and KL on a file of running text.
    pub fn text(self, path: impl Into<PathBuf>) -> Self {
        Self { text: Some(path.into()), ..self }
    }

    /// Sets the length of the windows that the [text](Self::text) is read in. The default is 512 tokens.
    pub fn text_window(self, tokens: usize) -> Self {
        Self { text_window: tokens, ..self }
    }

    /// Doubles the items until every verdict is settled, or they are 16 times as many.
    pub fn until_decided(self) -> Self {
        Self { until_decided: true, ..self }
    }

    /// Measures the models' KL on about so many tokens of each task. The default is 10,000.
    pub fn kl_tokens(self, tokens: usize) -> Self {
        Self { kl_tokens: Some(tokens), ..self }
    }

    /// Times the models alternately so often. With 0, the speed is that of their runs.
    pub fn timing_rounds(self, rounds: usize) -> Self {
        Self { timing_rounds: Some(rounds), ..self }
    }

    /// Makes the comparison and its report in a folder. The same call again resumes it.
    pub fn run(&self, folder: impl AsRef<Path>, options: &Options) -> Result<Comparison, Error> {
        self.run_in(Some(folder.as_ref()), options)
    }

    /// Does the same. Without a folder, it takes the one under `runs/` that `corvid compare` would.
    pub fn run_in(&self, folder: Option<&Path>, options: &Options) -> Result<Comparison, Error> {
        let (margin, out) = (self.margin, folder.map(PathBuf::from));
        let spec = CompareSpec {
            pair_by_id: false,
            sides: self.sides(options).map_err(Error)?,
            margin,
            out,
        };
        let finished = compare(&spec, &options.context()).map_err(Error)?;
        Ok(Comparison(finished.comparison, finished.folder))
    }

    fn sides(&self, options: &Options) -> Result<Sides> {
        Ok(match &self.inputs {
            Inputs::Runs(_) if self.text.is_some() || self.until_decided => {
                refuse!("finished runs cannot answer more; leave out text and until_decided")
            }
            Inputs::Runs(_) if self.kl_tokens.or(self.timing_rounds).is_some() => {
                refuse!("finished runs have no model to ask; leave out kl_tokens and timing_rounds")
            }
            Inputs::Runs(folders) => Sides::Runs(folders.clone()),
            Inputs::Models(models, task) => Sides::Models(Box::new(ModelSides {
                models: models.clone(),
                precisions: options.precisions()?,
                kv_precisions: options.kv_precisions()?,
                thinking: vec![options.thinking],
                load: options.load.clone(),
                runtime: options.runtime,
                items: task.spec()?,
                until_decided: self.until_decided,
                budget: None,
                text: self.text.clone().map(|path| TextSpec { path, window: self.text_window }),
                kl_tokens: self.kl_tokens.unwrap_or(ModelSides::DEFAULT_KL_TOKENS),
                noise_floor: false,
                timing_rounds: self.timing_rounds.unwrap_or(ModelSides::DEFAULT_TIMING_ROUNDS),
            })),
        })
    }
}

/// What a comparison found. It displays as the table that `corvid compare` prints.
#[derive(Debug, Clone)]
pub struct Comparison(record::Comparison, PathBuf);

/// The change in one measure of one task, from the base to another side.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Change<'a> {
    /// The label of the other side, with its precision.
    pub side: &'a str,
    /// The name of the task.
    pub task: &'a str,
    /// The measure's name in `summary.json`.
    pub measure: &'a str,
    /// The side's value minus the base's. An accuracy is a share, from 0 to 1.
    pub delta: f64,
    /// The 95% interval of the change, unless the sample is too small for one.
    pub ci95: Option<[f64; 2]>,
    /// What the change means, after allowing for the number of tests.
    pub verdict: Verdict,
}

/// How a side stands to the base.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The side is worse.
    Worse,
    /// The side is better.
    Better,
    /// The change is within the margin.
    Same,
    /// The sample is too small to tell.
    Inconclusive,
}

impl Comparison {
    /// Lists the change in each headline measure, for each side but the base.
    pub fn changes(&self) -> impl Iterator<Item = Change<'_>> {
        self.0.pairs.iter().map(|pair| Change {
            side: &pair.other,
            task: &pair.task,
            measure: &pair.metric,
            delta: pair.delta,
            ci95: pair.ci95,
            verdict: match pair.verdict {
                record::Verdict::Worse => Verdict::Worse,
                record::Verdict::Better => Verdict::Better,
                record::Verdict::Same => Verdict::Same,
                record::Verdict::Inconclusive => Verdict::Inconclusive,
            },
        })
    }

    /// Returns the folder that holds it and its report.
    pub fn folder(&self) -> &Path {
        &self.1
    }

    /// Returns all of it, as `corvid compare --json` prints it.
    pub fn json(&self) -> String {
        serde_json::to_string_pretty(&self.0).expect("it has been saved as JSON")
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0.text(Markup::Plain))
    }
}
