//! What a task's analyses read, and what they write.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use crate::stats::Estimate;
use crate::{Named, Source, Trial};

/// A task's trials, in the order of their episodes. Their prompts may have been left out.
pub struct AnalysisInput<'a> {
    pub source: Source,
    pub trials: &'a [Trial],
    /// The trials of every task in the run folder.
    pub run: &'a BTreeMap<String, Vec<Trial>>,
}

impl AnalysisInput<'_> {
    /// Returns another task's trials, for an analysis that compares two.
    pub fn sibling(&self, task: &str) -> Estimate<&[Trial]> {
        let trials = self.run.get(task).filter(|trials| !trials.is_empty());
        trials.map(Vec::as_slice).ok_or_else(|| format!("it needs {task} in the same run folder"))
    }
}

#[derive(Default, Serialize)]
pub struct Findings {
    pub analyses: Named<Value>,
    /// Whole sentences, printed under the scores.
    pub notes: Vec<String>,
}

impl Findings {
    /// Saves an analysis as `about` and the result's fields, or as `about` and `unavailable`.
    pub(crate) fn add(&mut self, name: &str, about: &str, result: Estimate<impl Serialize>) {
        #[derive(Serialize)]
        struct Analysis<'a, T> {
            about: &'a str,
            #[serde(flatten)]
            result: T,
        }
        let analysis = match result {
            Ok(result) => json!(Analysis { about, result }),
            Err(reason) => json!({"about": about, "unavailable": reason}),
        };
        self.analyses.0.push((name.into(), analysis));
    }

    pub(crate) fn note(&mut self, sentence: impl Into<String>) {
        self.notes.push(sentence.into());
    }
}
