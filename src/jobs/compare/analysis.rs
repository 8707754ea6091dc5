//! Makes a comparison out of run folders.

use std::collections::BTreeMap;

use anyhow::Result;
use corvid_diagnostics::refuse;
use corvid_tasks::{Criterion, Direction, Measure};

use super::divergence::KlSamples;
use super::pairing::{Matched, Paired};
use super::sides;
use super::verdict::{ALPHA, DecisionRule, Look};
use crate::records::comparison::{Comparison, Divergence, Pair, Side, Support, Verdict};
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
    divergence: Option<Divergence>,
}

/// Takes at least two runs. Divergence is over the choices, which is all that a run folder holds.
pub fn compare(runs: &[SavedRun], rules: &Rules) -> Result<Comparison> {
    let (sides, notes) = sides::describe(runs);
    let format_version = Comparison::FORMAT_VERSION;
    let mut comparison = Comparison { format_version, sides, pairs: Vec::new(), notes };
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
    for task in base.manifest.known_tasks() {
        let info = task.info();
        let matched = match Matched::new(&*task, base, other) {
            Ok(matched) => matched,
            Err(obstacle) => {
                obstacles.push(format!("{} is left out, since {obstacle}", info.name));
                continue;
            }
        };
        let samples = KlSamples::over_choices(&matched.trials);
        let (divergence, mut left_out) = (samples.divergence(Support::Choices), matched.unmatched);
        for measure in info.measures {
            let Some((criterion, paired)) = measure.criterion().zip(matched.paired(&measure))
            else {
                continue;
            };
            left_out = left_out.max(matched.unmatched + paired.one_sided);
            let task = info.name.clone();
            tests.push(PairedTest { task, measure, criterion, paired, divergence });
        }
        if left_out > 0 {
            notes.push(format!(
                "{}: {left_out} items of {} are left out, since only one side has a score for them.",
                side.label, info.name
            ));
        }
        all_samples.extend(samples);
    }
    if tests.is_empty() {
        if let Some(failures) = sides::failures(base).or_else(|| sides::failures(other)) {
            refuse!("nothing is left to compare, since {failures}");
        }
        let cause = obstacles.first().map_or("they share no scored task", String::as_str);
        refuse!(
            "{} cannot be paired with {}: {cause}; run both with the same --task, --seed and --source",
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
        // One model that gives the same answers twice needs no statistics.
        let verdict =
            if is_same_model && lost + gained == 0 { Verdict::Same } else { rule.verdict(&change) };
        let growth = (verdict == Verdict::Inconclusive).then(|| rule.growth_to_settle(&change));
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
            ci95: change.interval(ALPHA),
            verdict_interval: change.interval(rule.alpha),
            lost,
            gained,
            kl: self.divergence.map(|divergence| divergence.kl),
            kl_over: self.divergence.map(|divergence| divergence.kl_over),
            margin: rule.margin,
            verdict,
            n_to_settle: growth.flatten().map(|factor| (factor * n as f64).ceil() as usize),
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
