//! Grouping the runs' results by task. Only runs that answered the same items in the same way share
//! a ranking or a chart.

use corvid_tasks::chart::{Cohort, RunResults};
use corvid_tasks::{OwnTask, Source, Task, Trial, standard};

use super::reported_run::ReportedRun;
use crate::records::run::{SavedRun, TaskRecord};
use crate::table;

/// A task, with the results of the runs that can be set beside each other.
pub struct TaskResults<'a> {
    pub task: Box<dyn Task>,
    /// The first run's record of the task. The other runs' records agree with it.
    pub record: &'a TaskRecord,
    first_run: &'a SavedRun,
    pub cohort: Cohort<'a>,
    /// The full name of each of the cohort's runs.
    pub models: Vec<String>,
}

/// Everything that decides which item an id stands for.
#[derive(PartialEq)]
pub struct Materials<'a> {
    version: u32,
    source: Source,
    sha256: Option<&'a str>,
    seed: Option<u64>,
}

impl<'a> Materials<'a> {
    pub fn of(run: &'a SavedRun, task: &str) -> Option<Self> {
        let TaskRecord { version, source, materials_sha256, own, .. } =
            run.manifest.tasks.get(task)?;
        Some(Self {
            version: *version,
            source: *source,
            sha256: own.as_ref().map(|own| &*own.sha256).or(materials_sha256.as_deref()),
            seed: (*source == Source::Generated).then_some(run.manifest.seed),
        })
    }
}

impl<'a> TaskResults<'a> {
    /// Groups all the runs' results, in the catalogue's order and with users' own tasks last.
    pub fn all(runs: &'a [ReportedRun<'a>]) -> Vec<Self> {
        let order = Vec::from_iter(corvid_tasks::catalogue().iter().map(|task| task.info().name));
        let place = |name: &str| order.iter().position(|own| own == name);
        let mut all = Vec::<Self>::new();
        for reported @ ReportedRun { run, summary, name, series, .. } in runs {
            for (task, summary) in &summary.tasks.0 {
                let Some((record, trials)) = run.manifest.tasks.get(task).zip(run.trials.get(task))
                else {
                    continue;
                };
                let results = RunResults { name, series: *series, summary, trials };
                if let Some(known) = all.iter_mut().find(|own| own.admits(run, record, &results)) {
                    known.cohort.runs.push(results);
                    known.models.push(reported.signature());
                    continue;
                }
                let task: Box<dyn Task> = match (&record.own, place(task)) {
                    (Some(own), _) => Box::new(OwnTask::from(own.clone())),
                    (None, Some(place)) => corvid_tasks::catalogue().swap_remove(place),
                    (None, None) => match standard::named(task) {
                        Some(benchmark) => benchmark,
                        None => continue,
                    },
                };
                all.push(Self {
                    task,
                    record,
                    first_run: run,
                    cohort: Cohort { runs: vec![results] },
                    models: vec![reported.signature()],
                });
            }
        }
        all.sort_by_cached_key(|Self { record, cohort, .. }| {
            // A user's own task may have the name of a built-in one.
            let name = &cohort.info().name;
            (place(name).filter(|_| record.own.is_none()).unwrap_or(usize::MAX), name.clone())
        });
        all
    }

    fn admits(&self, run: &SavedRun, record: &TaskRecord, results: &RunResults) -> bool {
        let task = &self.cohort.info().name;
        *task == results.summary.info.name
            && self.record.options == record.options
            && self.cohort.runs[0].summary.prompting == results.summary.prompting
            && Materials::of(self.first_run, task) == Materials::of(run, task)
            && sorted_ids(self.cohort.runs[0].trials) == sorted_ids(results.trials)
    }

    pub fn is_model_written(&self) -> bool {
        self.record.source == Source::Bundled
    }

    /// Says what the items are, and how they were asked.
    pub fn describe(&self) -> String {
        let RunResults { summary, trials, .. } = self.cohort.runs[0];
        let plural = if trials.len() == 1 { "" } else { "s" };
        let count = indicatif::HumanCount(trials.len() as u64);
        let mut parts = vec![format!("{count} {} item{plural}", summary.source.name())];
        let seed = self.first_run.manifest.seed;
        let is_seeded = seed != 0 || summary.source == Source::Generated;
        parts.extend(is_seeded.then(|| format!("seed {seed}")));
        let hash = Materials::of(self.first_run, &summary.info.name).and_then(|own| own.sha256);
        parts.extend(
            hash.filter(|_| summary.source == Source::Supplied)
                .map(|hash| format!("hash {hash:.8}")),
        );
        parts.push(table::prompt_format(summary.prompting).into());
        parts.extend(self.record.options.describe(&summary.info));
        parts.join(" · ")
    }
}

fn sorted_ids(trials: &[Trial]) -> Vec<&str> {
    let mut ids = Vec::from_iter(trials.iter().map(|trial| trial.id.as_str()));
    ids.sort_unstable();
    ids
}
