//! The options that choose a task's items.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use corvid_diagnostics::{OrRefuse, refuse};
use corvid_tasks::{
    Info, Options, OwnTask, Published, Setup, Source, Task, catalogue, check_options_are_used,
    option_labels, select,
};
use sha2::{Digest, Sha256};

use super::data::{published, user_error};
use super::task_options::TaskOptions;
use crate::run::{Assignment, TaskRecord};

#[derive(Args)]
pub struct ItemOptions {
    /// Decides which items are drawn
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    /// Where the items come from; published ones are fetched on first use [default: the task's own]
    #[arg(long, value_parser = PossibleValuesParser::new(["generated", "published", "bundled"]).try_map(source))]
    pub source: Option<Source>,
    /// Give a built-in task a file of your own items, such as one from `corvid forge`
    #[arg(long, value_name = "FILE", conflicts_with = "source")]
    materials: Option<PathBuf>,
    /// Send plain-text prompts as a user's message, in the model's chat template
    #[arg(long)]
    chat: bool,
    #[command(flatten)]
    task_options: TaskOptions,
}

#[derive(Args)]
pub struct Limit {
    /// Take N episodes (items, runs or blocks) of each task, spread evenly over its conditions
    /// [default: the size that `corvid tasks` lists, or less in the short suite]
    #[arg(long = "limit", value_name = "N")]
    pub episodes: Option<NonZeroUsize>,
}

fn source(name: String) -> serde_json::Result<Source> {
    serde_json::from_value(name.into())
}

/// At least one task. A name that is not built in may be a file.
pub fn tasks_named(name: &str) -> Result<Vec<Box<dyn Task>>> {
    let (tasks, path) = (select(name), Path::new(name));
    if tasks.is_empty() && (path.is_file() || path.extension().is_some()) {
        return Ok(vec![Box::new(OwnTask::open(path).map_err(user_error)?)]);
    } else if tasks.is_empty() {
        let family = name.split('/').next().unwrap_or_default();
        let near = Some(select(&format!("{family}/all"))).filter(|tasks| !tasks.is_empty());
        let near = near.unwrap_or_else(|| select("all"));
        let near = Vec::from_iter(near.iter().map(|task| task.info().name));
        refuse!(
            "there is no task '{name}'; choose from {}, all (see `corvid tasks`)",
            near.join(", ")
        );
    }
    Ok(tasks)
}

impl ItemOptions {
    /// With no names, the short suite.
    pub fn assignments(&self, names: &[String], limit: &Limit) -> Result<Vec<Assignment>> {
        let mut tasks = Vec::new();
        for name in names {
            tasks.extend(self.offering_the_source(tasks_named(name)?)?);
        }
        if names.is_empty() {
            let suite = catalogue().into_iter().filter(|task| task.info().suite_size > 0);
            tasks = self.offering_the_source(suite.collect())?;
        }
        let infos = Vec::from_iter(tasks.iter().map(|task| task.info()));
        let (published, mut assignments) = (published(), Vec::<Assignment>::new());
        for task in tasks {
            let info = task.info();
            match assignments.iter().find(|earlier| earlier.task == info.name) {
                Some(earlier) if earlier.record.own == task.own_record() => continue,
                Some(_) => refuse!("two of the tasks are named '{}'; rename a file", info.name),
                None => {}
            }
            let setup = self.setup(&info, &published)?;
            let episodes = setup.episodes(&*task).map_err(user_error)?;
            let usual = if names.is_empty() { info.suite_size } else { episodes.default_size };
            let limit = limit.episodes.map_or(usual, NonZeroUsize::get);
            assignments.push(Assignment {
                record: record(&*task, &setup, limit)?,
                task: info.name,
                episodes: Box::new(episodes.all.take(limit)),
            });
        }
        check_options_are_used(&self.task_options.0, &infos).map_err(user_error)?;
        Ok(assignments)
    }

    /// A group such as `all` means those of its tasks that have the source asked for.
    fn offering_the_source(&self, mut tasks: Vec<Box<dyn Task>>) -> Result<Vec<Box<dyn Task>>> {
        if let Some(first) = tasks.first().map(|task| task.info()) {
            tasks.retain(|task| self.source(&task.info()).is_ok());
            if tasks.is_empty() {
                self.source(&first)?;
            }
        }
        Ok(tasks)
    }

    pub fn setup<'a>(&'a self, info: &Info, published: &'a Published) -> Result<Setup<'a>> {
        Ok(Setup {
            seed: self.seed,
            source: self.source(info)?,
            options: Options::resolve(info, self.chat, &self.task_options.0).map_err(user_error)?,
            materials: self.materials.as_deref(),
            published,
            python: std::sync::Arc::new(crate::python::run),
        })
    }

    fn source(&self, Info { name, sources, .. }: &Info) -> Result<Source> {
        match self.materials.as_ref().map(|_| Source::Supplied).or(self.source) {
            _ if sources[..] == [Source::Supplied] => Ok(Source::Supplied),
            None => Ok(sources[0]),
            Some(source) if sources.contains(&source) => Ok(source),
            Some(Source::Supplied) => {
                refuse!("{name} takes no file of items; leave out --materials")
            }
            Some(source) => refuse!(
                "{name} has no {} items; pass --source {}",
                source.name(),
                sources[0].name()
            ),
        }
    }

    /// What sets these items apart from the usual ones, for the name of a run folder.
    pub fn labels(&self) -> Vec<String> {
        let materials = self.materials.iter().flat_map(|path| path.file_stem());
        let mut labels = Vec::from_iter(materials.map(|stem| stem.to_string_lossy().into_owned()));
        labels.extend(self.source.map(|source| source.name().into()));
        labels.extend(self.chat.then(|| "chat".into()));
        labels.extend(option_labels(&self.task_options.0));
        labels.push(format!("seed{}", self.seed));
        labels
    }
}

pub fn record(task: &dyn Task, setup: &Setup, limit: usize) -> Result<TaskRecord> {
    let own = task.own_record();
    let materials_sha256 = match (&own, setup.materials) {
        (Some(own), _) => Some(own.sha256.clone()),
        (None, Some(path)) => {
            let unreadable =
                |cause| format!("cannot read {}: {cause}; pass a file", path.display());
            Some(format!("{:x}", Sha256::digest(std::fs::read(path).or_refuse(unreadable)?)))
        }
        (None, None) => None,
    };
    let (version, options) = (task.info().version, setup.options.clone());
    Ok(TaskRecord { version, source: setup.source, materials_sha256, own, options, limit })
}
