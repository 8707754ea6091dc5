//! Makes a comparison out of run folders.

use std::collections::BTreeMap;

use anyhow::Result;
use corvid_diagnostics::refuse;
use corvid_tasks::{Criterion, Direction, Measure};
use itertools::Itertools;

use super::divergence::KlSamples;
use super::pairing::{Matched, OneSided, Paired};
use super::sides;
use super::verdict::{ALPHA, DecisionRule, Evidence, Look};
use crate::records::comparison::{Comparison, Divergence, Missing, Pair, Side, Support, Verdict};
use crate::records::run::SavedRun;

pub struct Rules {
    /// A change within this many points counts as none.
    pub margin: f64,
    /// The present look at each task that is drawn until it is decided.
    pub looks: BTreeMap<String, Look>,
}

/// One measure of one task on two sides, before its verdict.
struct PairedTest {
    task: String,
    measure: Measure,
    criterion: Criterion,
    paired: Paired,
    one_sided: OneSided,
    episodes: usize,
    available: Option<usize>,
    divergence: Option<Divergence>,
}

/// Takes at least two runs. Divergence is over the choices, which is all that a run folder holds.
pub fn compare(runs: &[SavedRun], rules: &Rules) -> Result<Comparison> {
    compare_described(runs, sides::describe(runs), rules)
}

/// Takes the sides and the notes on them too.
pub fn compare_described(
    runs: &[SavedRun],
    (sides, notes): (Vec<Side>, Vec<String>),
    rules: &Rules,
) -> Result<Comparison> {
    let (format_version, pairs) = (Comparison::FORMAT_VERSION, Vec::new());
    let mut comparison = Comparison { format_version, sides, pairs, notes, recommendation: None };
    for (index, other) in runs.iter().enumerate().skip(1) {
        let (side, notes) = (&mut comparison.sides[index], &mut comparison.notes);
        let tests = paired_tests(&runs[0], other, side, notes)?;
        let is_same_model = sides::are_same_model(&runs[0], other) && side.differences.is_empty();
        let (count, labels) = (tests.len(), [0, index].map(|side| &*comparison.sides[side].label));
        for test in tests {
            let look = rules.looks.get(&test.task).copied();
            let rule = DecisionRule::new(test.criterion, rules.margin, count, look);
            comparison.pairs.push(test.decide(&rule, is_same_model, labels));
        }
    }
    Ok(comparison)
}

/// Pairs every measure that both runs have, sets the side's divergence, and notes what is left out.
fn paired_tests(
    base: &SavedRun,
    other: &SavedRun,
    side: &mut Side,
    notes: &mut Vec<String>,
) -> Result<Vec<PairedTest>> {
    let (mut tests, mut all_samples, mut obstacles) =
        (Vec::new(), KlSamples::default(), Vec::new());
    let tasks = [base, other].into_iter().flat_map(|run| run.manifest.known_tasks());
    for task in tasks.unique_by(|task| task.info().name) {
        let info = task.info();
        let matched = match Matched::new(&*task, base, other) {
            Ok(matched) => matched,
            Err(obstacle) => {
                obstacles.push(format!("{} is left out, since {obstacle}", info.name));
                side.missing.push(Missing { task: info.name, metric: None });
                continue;
            }
        };
        let samples = KlSamples::over_choices(&matched.trials);
        let (divergence, Matched { episodes, available, unmatched, .. }) =
            (samples.divergence(Support::Choices), &matched);
        if *unmatched > 0 {
            notes.push(format!(
                "{}: {unmatched} items of {} are left out, since only one side was asked them.",
                side.label, info.name
            ));
        }
        for measure in info.measures {
            let Some(criterion) = measure.criterion() else { continue };
            let (paired, one_sided) = (matched.paired(&measure), matched.one_sided(&measure));
            if paired.is_none() && (one_sided.count > 0 || matched.have_all_failed()) {
                let (task, metric) = (info.name.clone(), Some(measure.name.into()));
                side.missing.push(Missing { task, metric });
            }
            if one_sided.count > 0 {
                let (label, count) = (measure.label, one_sided.count);
                let effect = match paired {
                    Some(_) => "the change leaves them out, and the verdict allows for any score",
                    None => "that measure is left out",
                };
                notes.push(format!(
                    "{}: in {}, only one side has a score on {label} ({}) for {count} items, so {effect}.",
                    side.label, info.name, measure.name
                ));
            }
            let (task, episodes, available) = (info.name.clone(), *episodes, *available);
            tests.extend(paired.map(|paired| PairedTest {
                task,
                measure,
                criterion: Criterion { point: paired.point, ..criterion },
                paired,
                one_sided,
                episodes,
                available,
                divergence,
            }));
        }
        all_samples.extend(samples);
    }
    if tests.is_empty() {
        if let Some(failures) = sides::failures(base).or_else(|| sides::failures(other)) {
            refuse!("nothing is left to compare, since {failures}");
        }
        let cause = obstacles.first().map_or("they share no scored task", String::as_str);
        refuse!(
            "{} cannot be paired with {}: {cause}; run both with the same --task, --seed and --source, or pass --pair-by-id",
            other.path.display(),
            base.path.display()
        );
    }
    notes.extend(obstacles.iter().map(|obstacle| format!("{}: {obstacle}.", side.label)));
    side.divergence = all_samples.divergence(Support::Choices);
    Ok(tests)
}

impl PairedTest {
    fn decide(self, rule: &DecisionRule, is_same_model: bool, [base, other]: [&str; 2]) -> Pair {
        let Paired { unit, base_value, other_value, n, clusters, falls, rises, change, .. } =
            self.paired;
        let (lost, gained) = match self.criterion.direction {
            Direction::HigherIsBetter => (falls, rises),
            Direction::LowerIsBetter => (rises, falls),
        };
        let evidence = Evidence::new(change, n, self.one_sided, self.measure.range);
        // One model that gives the same answers twice needs no statistics.
        let is_twin = is_same_model && lost + gained + self.one_sided.count == 0;
        let verdict = if is_twin { Verdict::Same } else { rule.verdict(&evidence) };
        let unsettled = (verdict == Verdict::Inconclusive).then_some(&evidence);
        let growth = unsettled.and_then(|evidence| rule.growth_to_settle(evidence));
        Pair {
            task: self.task,
            metric: self.measure.name.into(),
            label: Some(self.measure.label.into()),
            unit,
            base: base.into(),
            other: other.into(),
            base_value,
            other_value,
            n,
            clusters,
            delta: change.mean,
            ci95: evidence.of_pairs().interval(ALPHA),
            verdict_interval: if is_twin { Some([0.0; 2]) } else { evidence.interval(rule.alpha) },
            exact_p: change.exact_p(),
            one_sided: self.one_sided.count,
            lost,
            gained,
            kl: self.divergence.map(|divergence| divergence.kl),
            kl_over: self.divergence.map(|divergence| divergence.kl_over),
            margin: rule.margin,
            verdict,
            n_to_settle: growth.map(|factor| (factor * n as f64).ceil() as usize),
            remedy: unsettled
                .and_then(|evidence| rule.remedy(evidence, self.episodes, self.available)),
        }
    }
}

/// Puts a side's divergence over the whole vocabulary in place of that over the choices.
pub fn use_vocabulary_kl(
    comparison: &mut Comparison,
    side: usize,
    by_task: BTreeMap<String, KlSamples>,
) {
    let (side, mut all) = (&mut comparison.sides[side], KlSamples::default());
    for (task, samples) in by_task {
        let Some(divergence) = samples.divergence(Support::Vocabulary) else { continue };
        let is_own = |pair: &&mut Pair| pair.task == task && pair.other == side.label;
        for pair in comparison.pairs.iter_mut().filter(is_own) {
            (pair.kl, pair.kl_over) = (Some(divergence.kl), Some(divergence.kl_over));
        }
        all.extend(samples);
    }
    side.divergence = all.divergence(Support::Vocabulary).or(side.divergence);
}
