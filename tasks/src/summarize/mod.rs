//! Working out a task's summary from its trials.

mod cautions;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::summary::Outcomes;
use crate::{
    AnalysisInput, Estimator, Factor, Findings, Level, Measure, Metric, Named, Options, Source,
    Task, TaskSummary, TraceCounts, Trial, stats,
};

impl TaskSummary {
    pub fn new(task: &dyn Task, options: &Options, input: &AnalysisInput) -> Self {
        let (info, source, trials) = (task.info(), input.source, input.trials);
        let comparable = task.has_the_papers_items(input) && options.shots.is_none();
        let metrics = |trials: &[&Trial], level: Option<Level>| {
            Named(Vec::from_iter(info.measures.iter().filter_map(|measure| {
                let mut metric = Metric::new(measure, trials)?;
                if comparable {
                    metric.references = task.references(measure.name, level);
                }
                Some((measure.name.into(), metric))
            })))
        };
        let labels = task.own_record().map(|record| record.labels).unwrap_or_default();
        let by = factors(&info.factors, &labels, trials).into_iter().map(|(factor, order)| {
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
        if let Some(count) = flags.get(Trial::NOT_A_CHOICE) {
            findings.note(format!(
                "{count} recorded picks are none of their item's choices, and count as wrong. Record a \
                 choice's own text, never its letter or its index."
            ));
        }
        cautions::of_flags(&flags, &mut findings);
        flags.extend(cautions::one_answer(task, trials, &mut findings));
        compare_with_originals(&info.measures, trials, &mut findings);
        task.analyse(input, &mut findings);

        let mut summary = Self {
            source,
            prompting: if is_raw { "raw" } else { "chat" },
            shots: options.shots,
            trials: trials.len(),
            metrics: metrics(&Vec::from_iter(trials), None),
            outcomes: Outcomes::count(trials),
            thinking: TraceCounts::of(trials),
            flags,
            by: Named(by.collect()),
            findings,
            failures: Self::count_failures(trials),
            info,
        };
        cautions::missing_intervals(&mut summary);
        summary
    }
}

/// Returns each factor's name, with the order of its levels.
fn factors<'a>(
    listed: &'a [Factor],
    labels: &[String],
    trials: &'a [Trial],
) -> Vec<(&'a str, &'a [&'static str])> {
    if listed.is_empty() {
        let keys = BTreeSet::from_iter(trials.iter().flat_map(|trial| trial.condition.keys()));
        let keys = keys.into_iter().filter(|key| labels.binary_search(key).is_err());
        return keys.map(|key| (key.as_str(), [].as_slice())).collect();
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
