//! Chooses the tasks of a job, and their items.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use corvid_diagnostics::{Monitor, OrRefuse, refuse};
use corvid_tasks::{
    DefinedTask, Episode, GivenOptions, Info, Options, OwnTask, Prompting, Published, Setup,
    Source, Task, catalogue, check_options_are_used, select,
};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::data::{published, task_error};
use super::datasets::datasets;
use super::os_path;
use crate::backends::Thinking;
use crate::context::JobContext;
use crate::records::run::TaskRecord;
use crate::sandbox;

/// `compare` and `bench` use this task unless they are given another.
pub const DEFAULT_TASK: &str = "digit-matrices";

const MAX_SHOTS: usize = 1000;

/// The items that a job asks.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ItemSpec {
    /// Names, groups such as `all`, or paths of task files. An empty list is the short suite.
    pub tasks: Vec<String>,
    /// The number of episodes of each task, in place of its usual size.
    pub limit: Option<NonZeroUsize>,
    pub options: ItemOptions,
}

/// The options that decide a task's items. Each means what its flag does.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ItemOptions {
    pub seed: u64,
    pub source: Option<Source>,
    #[serde(with = "os_path::optional")]
    pub materials: Option<PathBuf>,
    pub chat: bool,
    pub shots: Option<usize>,
    pub truncate: bool,
    #[serde(with = "os_path::optional")]
    pub datasets: Option<PathBuf>,
    /// The options that tasks declare for themselves.
    pub task_options: GivenOptions,
}

/// A task with the episodes that a job takes of it.
pub struct SelectedTask {
    pub name: String,
    pub record: TaskRecord,
    pub has_chats: bool,
    pub episodes: Box<dyn Iterator<Item = Box<dyn Episode>> + Send>,
}

impl SelectedTask {
    pub fn first(self, limit: usize) -> Self {
        let (record, episodes) = (TaskRecord { limit, ..self.record }, self.episodes.take(limit));
        Self { name: self.name, record, has_chats: self.has_chats, episodes: Box::new(episodes) }
    }

    /// Only the episodes of a data set are asked in another order than its own.
    pub fn in_the_datas_order(self) -> Box<dyn Iterator<Item = Box<dyn Episode>>> {
        let mut episodes = self.episodes.peekable();
        match episodes.peek().and_then(|first| first.row()) {
            Some(_) => Box::new(episodes.sorted_by_key(|episode| episode.row())),
            None => Box::new(episodes),
        }
    }

    /// With thinking on, refuses tasks of which none has a chat to think in, and names any that has none.
    pub fn check_thinking(
        tasks: &[Self],
        thinking: Option<Thinking>,
        monitor: &Monitor,
    ) -> Result<()> {
        let raw = tasks.iter().filter(|task| !task.has_chats).map(|task| &task.name).join(", ");
        if thinking.is_none() || raw.is_empty() {
            return Ok(());
        } else if !tasks.iter().any(|task| task.has_chats) {
            refuse!(
                "a model can think only in a chat, and there is none in {raw}; pass --chat, which leaves only running text as it is, or leave out --thinking on"
            );
        }
        monitor.warn(format!("these tasks send plain text, and so run without thinking: {raw}"));
        Ok(())
    }

    /// Returns what a manifest records of each task.
    pub fn records(tasks: &[Self]) -> BTreeMap<String, TaskRecord> {
        tasks.iter().map(|task| (task.name.clone(), task.record.clone())).collect()
    }
}

impl ItemSpec {
    pub fn select(&self, context: &JobContext) -> Result<Vec<SelectedTask>> {
        if self.tasks.is_empty() {
            let suite = catalogue().into_iter().filter(|task| task.info().suite_size > 0);
            let suite = self.options.offering_the_source(suite.collect(), &context.monitor)?;
            return self.select_from(suite, |info| Some(info.suite_size), context);
        }
        let mut tasks = Vec::new();
        for name in &self.tasks {
            tasks.extend(self.options.offering_the_source(tasks_named(name)?, &context.monitor)?);
        }
        self.select_from(tasks, |_| None, context)
    }

    /// Takes `tasks` in place of those that the spec names. Without a limit, each has the `size`
    /// given, or else its own.
    pub fn select_from(
        &self,
        tasks: Vec<Box<dyn Task>>,
        size: fn(&Info) -> Option<usize>,
        context: &JobContext,
    ) -> Result<Vec<SelectedTask>> {
        let infos = Vec::from_iter(tasks.iter().map(|task| task.info()));
        self.options.check_are_used(&infos, &context.monitor)?;
        let (published, mut selected) = (published(&context.monitor), Vec::<SelectedTask>::new());
        for (task, info) in tasks.iter().zip(infos) {
            match selected.iter().find(|earlier| earlier.name == info.name) {
                Some(earlier) if earlier.record.own == task.own_record() => continue,
                Some(_) => refuse!("two of the tasks are named '{}'; rename a file", info.name),
                None => {}
            }
            let setup = self.options.setup(&info, &published, context)?;
            let episodes = setup.episodes(&**task).map_err(task_error)?;
            let limit =
                self.limit.map(usize::from).or(size(&info)).unwrap_or(episodes.default_size);
            let (_, available) = episodes.all.size_hint();
            let record = task_record(&**task, &setup, limit, episodes.sha256)?;
            selected.push(SelectedTask {
                has_chats: record.has_chats(&info),
                name: info.name,
                record: TaskRecord { available, ..record },
                episodes: Box::new(episodes.all.take(limit)),
            });
        }
        Ok(selected)
    }
}

impl ItemOptions {
    pub fn setup<'a>(
        &'a self,
        info: &Info,
        published: &'a Published,
        context: &JobContext,
    ) -> Result<Setup<'a>> {
        let monitor = context.monitor.clone();
        let options = Options::resolve(info, self.chat, &self.task_options).map_err(task_error)?;
        Ok(Setup {
            seed: self.seed,
            source: self.source_for(info)?,
            options: options.with_prompts(info, self.shots, self.truncate),
            materials: self.materials.as_deref(),
            published,
            datasets: datasets(self.datasets.clone(), monitor.clone()),
            python: sandbox::interpreter(context.launcher.clone()),
            notify: Arc::new(move |notice| monitor.note(notice)),
        })
    }

    /// Refuses or notes each option that none of `tasks` would act on.
    pub fn check_are_used(&self, tasks: &[Info], monitor: &Monitor) -> Result<()> {
        check_options_are_used(&self.task_options, tasks).map_err(task_error)?;
        let source = self.source.filter(|&source| source != Source::Supplied);
        if tasks.iter().all(|task| task.sources == [Source::Supplied]) {
            if let Some(flag) =
                self.materials.as_ref().map(|_| "--materials").or(source.map(|_| "--source"))
            {
                refuse!("a task file holds its own items; leave out {flag}");
            }
            if self.seed != 0 && tasks.iter().all(|task| task.prompting == Prompting::Wrapped) {
                monitor.note("--seed changes neither a task file's items nor their order");
            }
        }
        if self.materials.is_some() && source.is_some() {
            refuse!("--materials replaces the items that --source names; leave one of them out");
        }
        if self.chat && !tasks.iter().any(|task| task.completion) {
            monitor.note("--chat changes nothing, since every prompt is a chat already");
        }
        self.check_prompts(tasks, monitor)
    }

    fn check_prompts(&self, tasks: &[Info], monitor: &Monitor) -> Result<()> {
        let names = |keep: fn(&Info) -> bool| {
            tasks.iter().filter(|task| keep(task)).map(|task| &task.name).join(", ")
        };
        let has_definitions = tasks.iter().any(|task| task.prompting != Prompting::Wrapped);
        for (flag, is_given) in
            [("--truncate", self.truncate), ("--datasets", self.datasets.is_some())]
        {
            if is_given && !has_definitions {
                refuse!(
                    "{flag} is only for the standard benchmarks and other definitions; leave it out"
                );
            }
        }
        match (self.shots, names(|task| task.shots().is_none())) {
            (None | Some(0), _) => {}
            (Some(shots), _) if shots > MAX_SHOTS => {
                refuse!("--shots is {shots}, and {MAX_SHOTS} is the limit; lower it")
            }
            (_, without) if tasks.iter().all(|task| task.shots().is_none()) => {
                refuse!("there are no examples for {without}; leave out --shots")
            }
            (_, without) if !without.is_empty() => {
                monitor.note(format!("--shots leaves these tasks as they are: {without}"))
            }
            _ => {}
        }
        let texts = names(|task| task.prompting == Prompting::RunningText);
        if self.chat && !texts.is_empty() {
            monitor.note(format!("--chat leaves the running text of {texts} as it is"));
        }
        Ok(())
    }

    /// A group such as `all` means those of its tasks that have the source asked for.
    fn offering_the_source(
        &self,
        tasks: Vec<Box<dyn Task>>,
        monitor: &Monitor,
    ) -> Result<Vec<Box<dyn Task>>> {
        let (kept, others): (Vec<_>, Vec<_>) =
            tasks.into_iter().partition(|task| self.source_for(&task.info()).is_ok());
        if let Some(first) = others.first() {
            if kept.is_empty() {
                self.source_for(&first.info())?;
            }
            let flag = if self.materials.is_some() { "--materials" } else { "this --source" };
            let names = Vec::from_iter(others.iter().map(|task| task.info().name)).join(", ");
            monitor.note(format!("the tasks that do not take {flag} are left out: {names}"));
        }
        Ok(kept)
    }

    fn source_for(&self, Info { name, sources, .. }: &Info) -> Result<Source> {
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
}

/// Returns at least one task. A name that is not built in may be a file.
pub fn tasks_named(name: &str) -> Result<Vec<Box<dyn Task>>> {
    let (tasks, path) = (select(name), Path::new(name));
    if tasks.is_empty() && path.extension().is_some_and(|own| own.eq_ignore_ascii_case("toml")) {
        return Ok(vec![Box::new(DefinedTask::open(path).map_err(task_error)?)]);
    } else if tasks.is_empty() && (path.is_file() || path.extension().is_some()) {
        return Ok(vec![Box::new(OwnTask::open(path).map_err(task_error)?)]);
    } else if tasks.is_empty() {
        let family = name.split('/').next().unwrap_or_default();
        let near = Some(select(&format!("{family}/all"))).filter(|tasks| !tasks.is_empty());
        let near = near.unwrap_or_else(|| select("all"));
        let near = Vec::from_iter(near.iter().map(|task| task.info().name));
        refuse!(
            "there is no task '{name}'; choose from {}, all, standard (see `corvid tasks`)",
            near.join(", ")
        );
    }
    Ok(tasks)
}

/// `sha256` is that of the task's episodes, if they have one.
pub fn task_record(
    task: &dyn Task,
    setup: &Setup,
    limit: usize,
    sha256: Option<String>,
) -> Result<TaskRecord> {
    let own = task.own_record();
    let materials_sha256 = match (&own, setup.materials) {
        _ if sha256.is_some() => sha256,
        (Some(own), _) => Some(own.sha256.clone()),
        (None, Some(path)) => {
            let unreadable =
                |cause| format!("cannot read {}: {cause}; pass a file", path.display());
            Some(format!("{:x}", Sha256::digest(std::fs::read(path).or_refuse(unreadable)?)))
        }
        (None, None) => None,
    };
    let (version, options) = (task.info().version, setup.options.clone());
    let (source, available) = (setup.source, None);
    Ok(TaskRecord { version, source, materials_sha256, own, options, limit, available })
}
