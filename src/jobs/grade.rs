//! Grades answers that were recorded elsewhere, into a run folder.

use std::path::PathBuf;
use std::slice::from_ref;

use anyhow::Result;
use corvid_diagnostics::refuse;
use corvid_tasks::{Prompting, Source};
use serde::{Deserialize, Serialize};

use super::data::{published, task_error};
use super::finished::FinishedRun;
use super::items::{ItemOptions, task_record, tasks_named};
use crate::context::JobContext;
use crate::records::run::{Manifest, ModelRecord, RunFolder};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct GradeSpec {
    pub task: String,
    pub items: ItemOptions,
    pub answers: PathBuf,
    /// The name of whoever answered.
    pub name: String,
    pub out: PathBuf,
}

pub fn grade(spec: &GradeSpec, context: &JobContext) -> Result<FinishedRun> {
    let [task] = &tasks_named(&spec.task)?[..] else {
        refuse!("'{}' is several tasks; pass the one that was answered", spec.task);
    };
    let (info, published) = (task.info(), published(&context.monitor));
    spec.items.check_are_used(from_ref(&info), &context.monitor)?;
    let mut setup = spec.items.setup(&info, &published, context)?;
    let graded = corvid_tasks::grade(&**task, &spec.answers, &mut setup).map_err(task_error)?;
    context.monitor.check()?;
    // The answers themselves may show that they are to the published items.
    if spec.items.materials.is_some() && setup.source != Source::Supplied {
        refuse!("the answers are to the published items; leave out --materials");
    } else if spec.items.source.is_some_and(|source| source != setup.source) {
        context.monitor.note("the answers are to the published items, so --source is not used");
    }

    let limit = graded.iter().map(|(episode, _)| episode + 1).max().unwrap_or(0);
    let sha256 = match info.prompting {
        Prompting::Wrapped => None,
        _ => setup.episodes(&**task).map_err(task_error)?.sha256,
    };
    let tasks = [(info.name.clone(), task_record(&**task, &setup, limit, sha256)?)].into();
    let model = ModelRecord::Recorded { name: spec.name.clone() };
    let manifest = Manifest::new(model, spec.items.seed, tasks);
    let (mut folder, _) = RunFolder::open(&spec.out, manifest, &context.monitor)?;
    folder.add_graded(&info.name, graded)?;
    FinishedRun::close(folder, None, spec.name.clone(), vec![info.name])
}
