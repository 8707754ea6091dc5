//! The runs that answered the same items of a task in the same way. Only they share a ranking or a
//! chart.

use corvid_tasks::stats::Proportion;
use corvid_tasks::{
    Estimator, Info, Measure, Metric, Metrics, Options, Reference, Source, TaskSummary, Trial,
};
use itertools::Itertools;

use super::entrant::Entrant;
use super::plot::{Axis, Look, Point, Reading};
use crate::run::{SavedRun, TaskRecord};

pub const PEOPLE: &str = "people";

pub struct Cohort<'a> {
    pub record: &'a TaskRecord,
    /// Never empty.
    pub members: Vec<Member<'a>>,
}

pub struct Member<'a> {
    pub entrant: &'a Entrant<'a>,
    pub summary: &'a TaskSummary,
    pub trials: &'a [Trial],
}

/// What decides which item an id stands for.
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

impl<'a> Cohort<'a> {
    /// In the catalogue's order, with users' own tasks last.
    pub fn all(entrants: &'a [Entrant<'a>]) -> Vec<Self> {
        let mut cohorts = Vec::<Self>::new();
        for entrant in entrants {
            let SavedRun { manifest, trials, .. } = entrant.run;
            for (task, summary) in &entrant.summary.tasks.0 {
                let Some((record, trials)) = manifest.tasks.get(task).zip(trials.get(task)) else {
                    continue;
                };
                let member = Member { entrant, summary, trials };
                match cohorts.iter_mut().find(|cohort| cohort.admits(&member, &record.options)) {
                    Some(cohort) => cohort.members.push(member),
                    None => cohorts.push(Self { record, members: vec![member] }),
                }
            }
        }
        let order = Vec::from_iter(corvid_tasks::catalogue().iter().map(|task| task.info().name));
        cohorts.sort_by_cached_key(|cohort| {
            let place = order.iter().position(|name| Some(name.as_str()) == cohort.built_in());
            (place.unwrap_or(usize::MAX), cohort.info().name.clone())
        });
        cohorts
    }

    fn admits(&self, other: &Member, options: &Options) -> bool {
        let (first, task) = (&self.members[0], &self.info().name);
        *task == other.summary.info.name
            && self.record.options == *options
            && Materials::of(first.entrant.run, task) == Materials::of(other.entrant.run, task)
            && first.ids() == other.ids()
    }

    pub fn info(&self) -> &'a Info {
        &self.members[0].summary.info
    }

    /// The task's name, unless it is a user's own, which may take any.
    pub fn built_in(&self) -> Option<&'a str> {
        self.record.own.is_none().then_some(&self.info().name)
    }

    pub fn measure(&self, name: &str) -> Option<&'a Measure> {
        self.info().measures.iter().find(|measure| measure.name == name)
    }

    /// The items, and how they were asked.
    pub fn describe(&self) -> String {
        let Member { entrant, summary, trials } = &self.members[0];
        let Options { n, forced_choice, temperature, .. } = &self.record.options;
        let plural = if trials.len() == 1 { "" } else { "s" };
        let count = indicatif::HumanCount(trials.len() as u64);
        let mut parts = vec![format!("{count} {} item{plural}", summary.source.name())];
        let seed = entrant.run.manifest.seed;
        let is_seeded = seed != 0 || summary.source == Source::Generated;
        parts.extend(is_seeded.then(|| format!("seed {seed}")));
        let hash = Materials::of(entrant.run, &summary.info.name).and_then(|own| own.sha256);
        parts.extend(
            hash.filter(|_| summary.source == Source::Supplied)
                .map(|hash| format!("hash {hash:.8}")),
        );
        parts.push(if summary.prompting == "raw" { "raw text" } else { "chat" }.into());
        let values = Vec::from_iter(n.iter().map(usize::to_string)).join(", ");
        parts.extend((!n.is_empty()).then(|| format!("n = {values}")));
        parts.extend(forced_choice.then(|| "forced choice".into()));
        parts.extend((*temperature > 0.0).then(|| format!("temperature {temperature}")));
        parts.join(" · ")
    }

    /// The runs' scores, and then the published ones, wherever `select` finds them in a summary.
    pub fn points(
        &self,
        measure: &Measure,
        select: impl Fn(&'a TaskSummary) -> Option<&'a Metrics>,
    ) -> Vec<Point> {
        let metrics =
            Vec::from_iter(self.members.iter().filter_map(|member| {
                Some((member.entrant, select(member.summary)?.get(measure)?))
            }));
        let own = metrics.iter().map(|(entrant, metric)| entrant.point(reading(metric)));
        let references = metrics.iter().take(1).flat_map(|(_, metric)| &metric.references);
        own.chain(references.map(|reference| self.published(measure, reference))).collect()
    }

    pub fn published(&self, measure: &Measure, reference: &Reference) -> Point {
        let &Reference { who, value, n, sem } = reference;
        let interval = match (sem, measure.estimator) {
            (Some(sem), _) => Some([-1.96, 1.96].map(|z| (value + z * sem).clamp(0.0, 1.0))),
            (None, Estimator::Share(_)) if n > 0 => Some(proportion(value, n).wilson()),
            _ => None,
        };
        Point { who: who.into(), look: self.look_of(who), reading: Reading { value, interval } }
    }

    fn look_of(&self, who: &str) -> Look {
        let metrics = self.members.iter().flat_map(|member| &member.summary.metrics.0);
        let references = metrics.flat_map(|(_, metric)| &metric.references);
        let models =
            Vec::from_iter(references.map(|own| own.who).filter(|&own| own != PEOPLE).unique());
        match models.iter().position(|&own| own == who) {
            _ if who == PEOPLE => Look::PEOPLE,
            place => Look::published(place.unwrap_or(models.len())),
        }
    }
}

impl Member<'_> {
    fn ids(&self) -> Vec<&str> {
        let mut ids = Vec::from_iter(self.trials.iter().map(|trial| trial.id.as_str()));
        ids.sort_unstable();
        ids
    }

    pub fn analysis(&self, name: &str) -> &serde_json::Value {
        let mut analyses = self.summary.findings.analyses.0.iter();
        analyses.find(|(own, _)| own == name).map_or(&serde_json::Value::Null, |(_, value)| value)
    }
}

/// A factor's levels, each with its scores.
pub fn levels<'a>(summary: &'a TaskSummary, factor: &str) -> &'a [(String, Metrics)] {
    summary.by.0.iter().find(|(own, _)| own == factor).map_or(&[], |(_, levels)| &levels.0)
}

pub fn reading(metric: &Metric) -> Reading {
    Reading { value: metric.value, interval: metric.ci95 }
}

pub fn proportion(share: f64, trials: usize) -> Proportion {
    Proportion::new((share * trials as f64).round() as usize, trials)
}

/// It holds the readings, as far as the measure can go, and the range that it usually has.
pub fn axis_for(measure: &Measure, readings: impl Iterator<Item = Reading>) -> Axis {
    let reach = readings.flat_map(Reading::reach);
    match (measure.estimator, measure.name) {
        (Estimator::Share(_), _) => Axis::percent("Accuracy"),
        (_, "mean_rank") => rank_axis(reach.fold(5.0, f64::max)),
        (_, "d_prime") => {
            Axis::spanning("d′", reach.map(|end| end.clamp(-5.0, 5.0)).chain([-1.0, 4.0]))
        }
        (_, name) if name == "auc" || name.ends_with("_rate") => {
            Axis::new(measure.label, [0.0, 1.0], 0.25)
        }
        _ => Axis::spanning(measure.label, reach.chain([0.0, 1.0])),
    }
}

pub const WORST_RANK: f64 = 8.0;

pub fn rank_axis(up_to: f64) -> Axis {
    Axis::new("Rank of the answer (1 is best)", [1.0, up_to.ceil().min(WORST_RANK)], 1.0)
}
