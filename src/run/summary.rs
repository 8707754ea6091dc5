//! `summary.json`.

use std::collections::BTreeMap;

use corvid_tasks::{Evidence, Named, OwnTask, Task, TaskSummary, Trial};
use serde::Serialize;

use super::{Manifest, Subject};

#[derive(Serialize)]
pub struct Summary {
    format_version: u32,
    random_weights: bool,
    pub tasks: Named<TaskSummary>,
}

impl Summary {
    /// Takes the trials by task.
    pub fn new(manifest: &Manifest, run: &BTreeMap<String, Vec<Trial>>) -> Self {
        let is_built_in = |task: &dyn Task| {
            manifest.tasks.get(&task.info().name).is_some_and(|record| record.own.is_none())
        };
        let built_in = corvid_tasks::catalogue().into_iter().filter(|task| is_built_in(&**task));
        let own = manifest.tasks.values().filter_map(|record| record.own.clone());
        let own = own.map(|outline| Box::new(OwnTask::from(outline)) as Box<dyn Task>);
        let tasks = built_in.chain(own).filter_map(|task| {
            let name = task.info().name;
            let (record, trials) = manifest.tasks.get(&name).zip(run.get(&name))?;
            let evidence = Evidence { source: record.source, trials, run };
            Some((name, TaskSummary::new(&*task, &record.options, &evidence)))
        });
        Self {
            format_version: Manifest::FORMAT_VERSION,
            random_weights: matches!(&manifest.model, Subject::Local(model) if model.random_weights),
            tasks: Named(tasks.collect()),
        }
    }
}
