//! A task's part of `summary.json`: its scores, overall and by condition, beside the published ones.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Serialize, Serializer};
use serde_json::json;

use crate::stats::{self, Mean, Proportion};
use crate::{
    Estimator, Evidence, Factor, Findings, Info, Level, Measure, Named, Options, Outcome,
    Reference, Source, Task, Trial,
};

#[derive(Serialize)]
pub struct TaskSummary {
    #[serde(skip)]
    pub info: Info,
    pub source: Source,
    /// `raw` text, or `chat` in the model's template.
    pub prompting: &'static str,
    pub trials: usize,
    pub metrics: Metrics,
    pub outcomes: Outcomes,
    /// How many trials carry each flag.
    pub flags: BTreeMap<String, usize>,
    /// By factor, then by level.
    pub by: Named<Named<Metrics>>,
    #[serde(flatten)]
    pub findings: Findings,
    /// The trials with a request that failed, and the first one's cause.
    #[serde(skip)]
    pub failures: Option<(usize, String)>,
}

/// Those of the task's measures that some trial counts towards.
pub type Metrics = Named<Metric>;

#[derive(Serialize)]
pub struct Metric {
    pub value: f64,
    pub n: usize,
    /// A count has none, nor has the mean of one value.
    pub ci95: Option<[f64; 2]>,
    #[serde(flatten)]
    basis: Basis,
    pub chance: Option<f64>,
    #[serde(serialize_with = "by_name")]
    pub references: Vec<Reference>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Basis {
    Share { correct: usize, wald95: [f64; 2] },
    Mean { sem: Option<f64> },
    Count {},
}

/// How the free answers fared.
#[derive(Default, PartialEq, Serialize)]
pub struct Outcomes {
    pub correct: usize,
    pub wrong: usize,
    pub unparsed: usize,
    pub cut_off: usize,
    pub failed: usize,
}

impl TaskSummary {
    pub fn new(task: &dyn Task, options: &Options, evidence: &Evidence) -> Self {
        let (info, source, trials) = (task.info(), evidence.source, evidence.trials);
        let comparable = task.has_the_papers_items(evidence);
        let metrics = |trials: &[&Trial], level: Option<Level>| {
            Named(Vec::from_iter(info.measures.iter().filter_map(|measure| {
                let mut metric = Metric::new(measure, trials)?;
                if comparable {
                    metric.references = task.references(measure.name, level);
                }
                Some((measure.name.into(), metric))
            })))
        };
        let by = factors(&info.factors, trials).into_iter().map(|(factor, order)| {
            let levels = levels(trials, factor, order).into_iter().map(|(name, trials)| {
                let metrics = metrics(&trials, Some(Level { factor, name: &name }));
                (name, metrics)
            });
            (factor.into(), Named(levels.collect()))
        });

        let mut flags = BTreeMap::<String, usize>::new();
        for flag in trials.iter().flat_map(|trial| &trial.flags) {
            *flags.entry(flag.clone()).or_default() += 1;
        }
        let mut findings = Findings::default();
        if source == Source::Bundled {
            findings.note("These items are model-written, so the published figures for people do not apply to them.");
        }
        if flags.contains_key(Trial::NO_LOGPROBS) {
            findings.note("The server gives no log-probabilities for a prompt, so the metrics that need them are unavailable.");
        }
        let is_raw = info.completion && !options.chat;
        let silent = trials
            .iter()
            .filter(|trial| trial.response.as_deref() == Some("") && trial.correct != Some(true));
        if is_raw && 2 * silent.count() > trials.len() {
            findings.note("Most replies were empty, as a chat model's often are after plain text; try --chat.");
        }
        compare_with_originals(&info.measures, trials, &mut findings);
        task.analyse(evidence, &mut findings);

        Self {
            source,
            prompting: if is_raw { "raw" } else { "chat" },
            trials: trials.len(),
            metrics: metrics(&Vec::from_iter(trials), None),
            outcomes: Outcomes::count(trials),
            flags,
            by: Named(by.collect()),
            findings,
            failures: Self::count_failures(trials),
            info,
        }
    }

    /// How many of the trials had a request fail, and the first one's id and cause.
    pub fn count_failures<'a>(
        trials: impl IntoIterator<Item = &'a Trial>,
    ) -> Option<(usize, String)> {
        let mut failed =
            trials.into_iter().filter_map(|trial| Some((&trial.id, trial.error.as_ref()?)));
        failed.next().map(|(id, cause)| (1 + failed.count(), format!("{id}: {cause}")))
    }
}

impl Metrics {
    pub fn get(&self, measure: &Measure) -> Option<&Metric> {
        self.0.iter().find(|(name, _)| name == measure.name).map(|(_, metric)| metric)
    }
}

impl Metric {
    fn new(measure: &Measure, trials: &[&Trial]) -> Option<Self> {
        let marks = |mark: fn(&Trial) -> _| Proportion::of(trials.iter().copied().filter_map(mark));
        let mean = |values: Vec<f64>| {
            let Mean { value, n, sem, ci95 } = Mean::of(&values)?;
            Some((value, n, ci95, Basis::Mean { sem }))
        };
        let (value, n, ci95, basis) = match measure.estimator {
            Estimator::Share(mark) => {
                let share = marks(mark);
                let basis = Basis::Share { correct: share.successes, wald95: share.wald() };
                (share.value(), share.trials, (share.trials > 0).then(|| share.wilson()), basis)
            }
            Estimator::Count(mark) => {
                let Proportion { successes, trials } = marks(mark);
                (successes as f64, trials, None, Basis::Count {})
            }
            Estimator::Mean(value) => mean(trials.iter().copied().filter_map(value).collect())?,
            Estimator::EpisodeMean(value) => {
                mean(trials.chunk_by(|a, b| a.episode == b.episode).filter_map(value).collect())?
            }
        };
        (n > 0).then_some(Self {
            value,
            n,
            ci95,
            basis,
            chance: measure.chance,
            references: Vec::new(),
        })
    }
}

impl Outcomes {
    fn count(trials: &[Trial]) -> Self {
        let count = |outcome| trials.iter().filter(|trial| trial.outcome == Some(outcome)).count();
        Self {
            correct: count(Outcome::Correct),
            wrong: count(Outcome::Wrong),
            unparsed: count(Outcome::Unparsed),
            cut_off: count(Outcome::CutOff),
            failed: count(Outcome::Failed),
        }
    }
}

/// Each factor's name, with the order of its levels.
fn factors<'a>(listed: &'a [Factor], trials: &'a [Trial]) -> Vec<(&'a str, &'a [&'static str])> {
    if listed.is_empty() {
        let keys = BTreeSet::from_iter(trials.iter().flat_map(|trial| trial.condition.keys()));
        return keys.into_iter().map(|key| (key.as_str(), [].as_slice())).collect();
    }
    listed.iter().map(|factor| (factor.name, factor.levels.as_slice())).collect()
}

fn levels<'a>(trials: &'a [Trial], factor: &str, order: &[&str]) -> Vec<(String, Vec<&'a Trial>)> {
    let mut groups = Vec::from_iter(order.iter().map(|&name| (name.to_owned(), Vec::new())));
    let mut places = HashMap::<_, _>::from_iter(order.iter().map(|&name| name.to_owned()).zip(0..));
    for (trial, level) in trials.iter().filter_map(|trial| Some((trial, trial.level(factor)?))) {
        let place = *places.entry(level).or_insert_with_key(|level| {
            groups.push((level.clone(), Vec::new()));
            groups.len() - 1
        });
        groups[place].1.push(trial);
    }
    groups.retain(|(_, trials)| !trials.is_empty());
    groups
}

fn compare_with_originals(measures: &[Measure], trials: &[Trial], findings: &mut Findings) {
    for measure in measures.iter().filter(|measure| measure.headline) {
        let Estimator::Share(mark) = measure.estimator else { continue };
        let pair = |trial: &Trial| Some((mark(trial.original.as_ref()?)?, mark(trial)?));
        let Some(paired) = stats::Paired::of(trials.iter().filter_map(pair)) else { continue };
        let [original, delta, low, high] =
            [paired.base, paired.delta, paired.ci95[0], paired.ci95[1]].map(|share| 100.0 * share);
        findings.note(format!(
            "The {} scores {original:.1}% on the same items in their original form: a change of \
             {delta:+.1} points ({low:+.1} to {high:+.1}), with {} lost and {} gained.",
            measure.label, paired.lost, paired.gained
        ));
        let about = "This form (other) against the same items in their original form (base)";
        findings.add(&format!("{}_against_original", measure.name), about, Ok(paired));
    }
}

fn by_name<S: Serializer>(references: &[Reference], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(
        references.iter().map(|Reference { who, value, n, sem }| {
            (who, json!({"value": value, "n": n, "sem": sem}))
        }),
    )
}
