//! `summary.json`.

use std::collections::BTreeMap;

use corvid_tasks::{AnalysisInput, Named, TaskSummary, Trial};
use serde::Serialize;

use super::{Manifest, ModelRecord};
use crate::backends::LaunchSettings;

#[derive(Serialize)]
pub struct Summary {
    format_version: u32,
    random_weights: bool,
    pub tasks: Named<TaskSummary>,
}

impl Summary {
    /// Takes the trials by task.
    pub fn new(manifest: &Manifest, run: &BTreeMap<String, Vec<Trial>>) -> Self {
        let is_templated = manifest.launches.iter().any(
            |launch| matches!(&launch.settings, LaunchSettings::Served(own) if own.templates_text),
        );
        let tasks = manifest.known_tasks().into_iter().filter_map(|task| {
            let name = task.info().name;
            let (record, trials) = manifest.tasks.get(&name).zip(run.get(&name))?;
            let input = AnalysisInput { source: record.source, trials, run };
            let mut summary = TaskSummary::new(&*task, &record.options, &input);
            if is_templated {
                summary.mark_templated();
            }
            Some((name, summary))
        });
        Self {
            format_version: Manifest::FORMAT_VERSION,
            random_weights: matches!(&manifest.model, ModelRecord::Local(model) if model.random_weights),
            tasks: Named(tasks.collect()),
        }
    }
}
