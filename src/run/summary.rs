//! `summary.json`: each task's scores, overall and by condition, beside the published ones.

use corvid_tasks::{Info, Level, Outcome, Reference, Source, Task, Trial};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::json;

use super::Manifest;
use crate::stats::Proportion;

/// Named values that keep their order, written as a JSON object.
pub struct Named<T>(pub Vec<(String, T)>);

#[derive(Serialize)]
pub struct Summary {
    format_version: u32,
    random_weights: bool,
    pub tasks: Named<TaskSummary>,
}

#[derive(Serialize)]
pub struct TaskSummary {
    #[serde(skip)]
    pub info: Info,
    pub source: Source,
    pub trials: usize,
    pub metrics: Metrics,
    pub outcomes: Outcomes,
    /// By factor, then by level.
    pub by: Named<Named<Metrics>>,
    /// The trials with a request that failed, and the first one's cause.
    #[serde(skip)]
    pub failures: Option<(usize, String)>,
}

/// In the order of the task's measures. One that no trial counts towards is not written.
pub struct Metrics(pub Vec<Metric>);

pub struct Metric {
    name: &'static str,
    pub share: Proportion,
    pub chance: Option<f64>,
    pub references: Vec<Reference>,
}

/// How the free answers fared.
#[derive(Default, Serialize)]
pub struct Outcomes {
    pub correct: usize,
    pub wrong: usize,
    pub unparsed: usize,
    pub cut_off: usize,
    pub failed: usize,
}

impl Summary {
    pub fn new(manifest: &Manifest) -> Self {
        let tasks = corvid_tasks::catalogue().into_iter().filter_map(|task| {
            let name = task.info().name;
            let source = manifest.tasks.get(&name)?.source;
            Some((name, TaskSummary::new(&*task, source)))
        });
        Self {
            format_version: Manifest::FORMAT_VERSION,
            random_weights: manifest.model.random_weights,
            tasks: Named(tasks.collect()),
        }
    }

    pub fn record(&mut self, trial: &Trial) {
        if let Some(task) = self.tasks.get_mut(&trial.task) {
            task.record(trial);
        }
    }
}

impl TaskSummary {
    fn new(task: &dyn Task, source: Source) -> Self {
        let info = task.info();
        let metrics = |level: Option<Level>| {
            Metrics(Vec::from_iter(info.measures.iter().map(|measure| Metric {
                name: measure.name,
                share: Proportion::default(),
                chance: measure.chance,
                references: task.references(measure.name, level),
            })))
        };
        let by = info.factors.iter().map(|factor| {
            let level =
                |&name: &&str| (name.into(), metrics(Some(Level { factor: factor.name, name })));
            (factor.name.into(), Named(factor.levels.iter().map(level).collect()))
        });
        Self {
            source,
            trials: 0,
            metrics: metrics(None),
            outcomes: Outcomes::default(),
            by: Named(by.collect()),
            failures: None,
            info,
        }
    }

    fn record(&mut self, trial: &Trial) {
        self.trials += 1;
        *match trial.outcome {
            Outcome::Correct => &mut self.outcomes.correct,
            Outcome::Wrong => &mut self.outcomes.wrong,
            Outcome::Unparsed => &mut self.outcomes.unparsed,
            Outcome::CutOff => &mut self.outcomes.cut_off,
            Outcome::Failed => &mut self.outcomes.failed,
        } += 1;
        if let Some(cause) = &trial.error {
            self.failures.get_or_insert_with(|| (0, format!("{}: {cause}", trial.id))).0 += 1;
        }
        let levels = (self.by.0.iter_mut())
            .filter_map(|(factor, levels)| levels.get_mut(trial.condition.get(factor)?.as_str()?));
        for metrics in levels.chain([&mut self.metrics]) {
            for (metric, measure) in metrics.0.iter_mut().zip(&self.info.measures) {
                if let Some(right) = (measure.mark)(trial) {
                    metric.share.record(right);
                }
            }
        }
    }
}

impl<T> Named<T> {
    fn get_mut(&mut self, name: &str) -> Option<&mut T> {
        self.0.iter_mut().find(|(key, _)| key == name).map(|(_, value)| value)
    }
}

impl<T: Serialize> Serialize for Named<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

impl Serialize for Metrics {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let measured = self.0.iter().filter(|metric| metric.share.trials > 0);
        serializer.collect_map(measured.map(|metric| (metric.name, metric)))
    }
}

impl Serialize for Metric {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let references = self.references.iter().map(|reference| {
            let Reference { who, total, standard_error, .. } = *reference;
            (who.into(), json!({"value": reference.value(), "n": total, "sem": standard_error}))
        });
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("value", &self.share.value())?;
        map.serialize_entry("n", &self.share.trials)?;
        map.serialize_entry("correct", &self.share.successes)?;
        map.serialize_entry("ci95", &self.share.wilson())?;
        map.serialize_entry("wald95", &self.share.wald())?;
        map.serialize_entry("chance", &self.chance)?;
        map.serialize_entry("references", &Named(references.collect()))?;
        map.end()
    }
}
