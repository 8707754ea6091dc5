//! Paired comparisons of runs against the first.

mod divergence;
mod pairing;
mod record;
mod shelf;
mod sides;
mod states;
mod table;
mod text;
mod transcripts;
mod verdict;

use std::collections::BTreeMap;

use anyhow::Result;
use corvid_diagnostics::refuse;

pub use self::divergence::Gaps;
use self::pairing::{Matched, Paired};
pub use self::record::{Comparison, Divergence, Pair, Side, Support, TextScore, Unit, Verdict};
pub use self::shelf::{Shelf, Stamp};
pub use self::states::States;
pub use self::text::Windows;
pub use self::transcripts::Transcripts;
pub use self::verdict::Look;
use self::verdict::Standard;
use crate::run::SavedRun;

pub struct Rules {
    /// In points.
    pub margin: f64,
    /// For each task that was drawn until it was decided.
    pub looks: BTreeMap<String, Look>,
}

impl Comparison {
    /// Of at least two runs. Divergence is over the choices, which is all that a run folder holds.
    pub fn new(runs: &[SavedRun], rules: &Rules) -> Result<Self> {
        let (sides, mut notes) = sides::describe(runs);
        let mut comparison = Self {
            format_version: Self::FORMAT_VERSION,
            sides,
            pairs: Vec::new(),
            notes: Vec::new(),
        };
        for side in 1..runs.len() {
            comparison.pair(side, &runs[0], &runs[side], rules)?;
        }
        notes.append(&mut comparison.notes);
        Ok(Self { notes, ..comparison })
    }

    fn pair(
        &mut self,
        side: usize,
        base: &SavedRun,
        other: &SavedRun,
        rules: &Rules,
    ) -> Result<()> {
        let [base_label, label] = [0, side].map(|side| self.sides[side].label.clone());
        let (mut tests, mut all_gaps, mut obstacles) = (Vec::new(), Gaps::default(), Vec::new());
        for task in base.manifest.known_tasks() {
            let info = task.info();
            let matched = match Matched::new(&*task, base, other) {
                Ok(matched) => matched,
                Err(obstacle) => {
                    obstacles.push(format!("{} is left out, since {obstacle}", info.name));
                    continue;
                }
            };
            let gaps = Gaps::over_choices(&matched.trials);
            let mut left_out = matched.unmatched;
            for measure in &info.measures {
                let Some((stake, paired)) = measure.criterion().zip(matched.paired(measure)) else {
                    continue;
                };
                left_out = left_out.max(matched.unmatched + paired.one_sided);
                tests.push((
                    info.name.clone(),
                    measure.name,
                    stake,
                    paired,
                    gaps.divergence(Support::Choices),
                ));
            }
            if left_out > 0 {
                self.notes.push(format!(
                    "{label}: {left_out} items of {} are left out, since only one side has a score for them.",
                    info.name
                ));
            }
            all_gaps.extend(gaps);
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
        self.notes.extend(obstacles.iter().map(|obstacle| format!("{label}: {obstacle}.")));
        self.sides[side].divergence = all_gaps.divergence(Support::Choices);

        let (count, twins) =
            (tests.len(), sides::are_twins(base, other) && self.sides[side].differences.is_empty());
        for (task, metric, stake, paired, divergence) in tests {
            let standard =
                Standard::new(stake, rules.margin, count, rules.looks.get(&task).copied());
            let Paired { unit, base_value, n, clusters, falls, rises, change, .. } = paired;
            let (lost, gained) = if stake.direction == corvid_tasks::Direction::HigherIsBetter {
                (falls, rises)
            } else {
                (rises, falls)
            };
            // One model that gives the same answers twice needs no statistics.
            let verdict =
                if twins && lost + gained == 0 { Verdict::Same } else { standard.verdict(&change) };
            let growth =
                (verdict == Verdict::Inconclusive).then(|| standard.growth_to_settle(&change));
            self.pairs.push(Pair {
                task,
                metric: metric.into(),
                unit,
                base: base_label.clone(),
                other: label.clone(),
                base_value,
                other_value: paired.other_value,
                n,
                clusters,
                delta: change.mean,
                ci95: change.interval(verdict::ALPHA),
                verdict_interval: change.interval(standard.alpha),
                lost,
                gained,
                kl: divergence.map(|divergence| divergence.kl),
                kl_over: divergence.map(|divergence| divergence.kl_over),
                margin: standard.margin,
                verdict,
                n_to_settle: growth.flatten().map(|factor| (factor * n as f64).ceil() as usize),
            });
        }
        Ok(())
    }

    /// Puts a side's divergence over the whole vocabulary in place of that over the choices.
    pub fn refine(&mut self, side: usize, by_task: BTreeMap<String, Gaps>) {
        let mut all = Gaps::default();
        for (task, gaps) in by_task {
            let Some(divergence) = gaps.divergence(Support::Vocabulary) else { continue };
            let is_own =
                |pair: &&mut Pair| pair.task == task && pair.other == self.sides[side].label;
            for pair in self.pairs.iter_mut().filter(is_own) {
                (pair.kl, pair.kl_over) = (Some(divergence.kl), Some(divergence.kl_over));
            }
            all.extend(gaps);
        }
        let Side { divergence, .. } = &mut self.sides[side];
        *divergence = all.divergence(Support::Vocabulary).or(*divergence);
    }

    pub fn is_decided(&self, task: &str) -> bool {
        self.pairs.iter().all(|pair| pair.task != task || pair.verdict != Verdict::Inconclusive)
    }
}
